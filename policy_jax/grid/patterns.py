"""Random patterns of walls on a square grid. They need not be connected: `generators.connect` sees to that.

Each pattern first draws its own density and proportions, so that one name covers a wide family. Only integers are
used, so a key gives the same pattern on every device.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, Key, UInt32

from policy_jax.checks import one_key
from policy_jax.devices import cpu_fusion_barrier
from policy_jax.grid import rows
from policy_jax.randomness import stream

Grid: TypeAlias = Bool[Array, "size size"]


class Draws:
    """Cheap random numbers from one key. Every call is a new draw; in it, equal `ids` get equal numbers."""

    SEEDS = 4  # one word would allow only 2^32 grids, which a long training run would repeat

    def __init__(self, key: Key[Array, ""]) -> None:
        self._seeds, self._calls = jax.random.bits(one_key(key), (self.SEEDS,), jnp.uint32), 0

    def words(self, ids: Int[ArrayLike, "*shape"] = 0) -> UInt32[Array, "*shape"]:
        self._calls += 1
        return stream(stream(self._seeds[self._calls % self.SEEDS], self._calls), ids)

    def between(self, low: Array | int, high: Array | int, ids: Int[ArrayLike, "*shape"] = 0) -> Int[Array, "*shape"]:
        """From `low` to `high`, both included, for a span far below 2^16."""
        return low + ((self.words(ids) >> 16).astype(jnp.int32) * (high - low + 1) >> 16)

    def chance(self, percent: ArrayLike, ids: Int[ArrayLike, "*shape"] = 0) -> Bool[Array, "*shape"]:
        return self.between(0, 99, ids) < percent


class Pattern(NamedTuple):
    """A floor, and the `solid` walls in which no door should be opened."""

    floor: Grid
    solid: Grid


Drawing: TypeAlias = Callable[[Draws, int], Pattern]


def cell_numbers(size: int) -> Int[np.ndarray, "size size"]:
    return np.arange(size * size, dtype=np.int32).reshape(size, size)


def _of_walls(walls: Grid) -> Pattern:
    return Pattern(~walls, jnp.zeros_like(walls))


def _lines(
    draws: Draws, size: int, first: ArrayLike, least_gap: Array | int, most_gap: Array | int
) -> tuple[Bool[Array, " size"], Int[Array, " size"]]:
    """Along one axis: where lines lie, and a number for each line and for each stretch between two."""
    order = np.arange(-(-size // 2), dtype=np.int32)
    gaps = draws.between(least_gap, most_gap, order)
    places = first + jnp.where(order[None] < order[:, None], gaps[None], 0).sum(1, dtype=jnp.int32)
    along = np.arange(size, dtype=np.int32)[:, None]
    is_line = (places[None] == along).any(1)
    return is_line, 2 * (places[None] <= along).sum(1, dtype=jnp.int32) - is_line.astype(jnp.int32)


def corridors(draws: Draws, size: int) -> Pattern:
    """A lattice of corridors, evenly spaced or not, from nearly a tree to a full grid of pillars."""
    most_gap = 2 + draws.chance(35).astype(jnp.int32)
    (on_row, row), (on_column, column) = (
        _lines(draws, size, draws.chance(12).astype(jnp.int32), 2, most_gap) for _ in range(2)
    )
    on_row, on_column = on_row[:, None], on_column[None]
    is_open = draws.chance(draws.between(50, 100), row[:, None] * 2 * size + column[None])
    return Pattern((on_row & on_column) | ((on_row | on_column) & is_open), ~(on_row | on_column))


def bricks(draws: Draws, size: int) -> Pattern:
    """Long corridors joined by staggered short ones, as in an arcade maze."""
    on_row, row = _lines(draws, size, draws.chance(20).astype(jnp.int32), 2, draws.between(2, 3))
    column = np.arange(size, dtype=np.int32)[None]
    at_edge = (column == 0) | (column == size - 1)
    percent = jnp.where(at_edge, draws.between(30, 100), draws.between(30, 60))
    links = cpu_fusion_barrier(draws.chance(percent, row[:, None] * size + column))
    links &= at_edge | ~jnp.roll(links, 1, 1)
    breaks = draws.chance(draws.between(0, 18), cell_numbers(size))
    return _of_walls(jnp.where(on_row[:, None], breaks, ~links))


def scattered(draws: Draws, size: int) -> Pattern:
    """Single walls, from nearly none to so many that the floor barely holds together."""
    return _of_walls(draws.chance(draws.between(15, 55), cell_numbers(size)))


def blocks(draws: Draws, size: int) -> Pattern:
    """Rectangles or thin bars of wall, with open floor between them."""
    order, along = np.arange(size * size // 6, dtype=np.int32), np.arange(size, dtype=np.int32)[None]
    longest, are_bars, upright = draws.between(3, min(6, size - 2)), draws.chance(40), draws.chance(50, order)
    side = jnp.where(are_bars, longest, longest - 1)
    mean_area_x4 = (side + 1) * jnp.where(are_bars, 2, side + 1)
    is_used = order * mean_area_x4 * 25 < draws.between(25, 70) * size * size

    def span(is_thin: Bool[Array, " blocks"]) -> Bool[Array, "blocks size"]:
        length = jnp.where(are_bars & is_thin, 1, draws.between(1, side, order))
        first = draws.between(0, size - 1, order) - length // 2
        return (first[:, None] <= along) & ((first + length)[:, None] > along)

    in_row, columns = cpu_fusion_barrier(span(~upright) & is_used[:, None]), rows.pack(span(upright))
    return _of_walls(rows.unpack(jnp.bitwise_or.reduce(jnp.where(in_row, columns[:, None], 0))))


def rooms(draws: Draws, size: int) -> Pattern:
    """Rooms with doors, in line or staggered, and some with pillars."""
    most_gap = draws.between(4, 6)
    (on_row, row), (on_column, _), (on_other_column, _) = (
        _lines(draws, size, draws.between(1, min(4, size - 3)), 3, most_gap) for _ in range(3)
    )
    is_staggered = draws.chance(60) & (row // 2 % 2 == 1)
    across, down = on_row[:, None], jnp.where(is_staggered[:, None], on_other_column[None], on_column[None])
    doors = (across ^ down) & draws.chance(draws.between(12, 40), cell_numbers(size))
    pillars = draws.chance(draws.between(-8, 12), cell_numbers(size))
    return _of_walls(((across | down) & ~doors) | pillars)


def caves(draws: Draws, size: int) -> Pattern:
    """Rounded chambers: noise, smoothed twice by a majority vote of each 3x3 block."""
    walls = draws.chance(draws.between(38, 50), cell_numbers(size + 4))
    for inner in size + 2, size:
        votes = walls.astype(jnp.int8)
        around = sum(votes[down : down + inner, right : right + inner] for down, right in np.ndindex(3, 3))
        walls = jnp.greater_equal(around, 5)
    return _of_walls(walls)


def rings(draws: Draws, size: int) -> Pattern:
    """Nested square corridors, with gaps between them and a few barriers across."""
    row, column = np.indices((size, size), np.int32)
    middle_row, middle_column = (size // 2 + draws.between(-(size // 5), size // 5) for _ in range(2))
    down, right = abs(row - middle_row), abs(column - middle_column)
    is_wall = (jnp.maximum(down, right) + draws.between(0, 1)) % 2 == 1
    gaps = (down != right) & draws.chance(draws.between(10, 28), cell_numbers(size))
    barriers = draws.chance(draws.between(0, 6), cell_numbers(size))
    return Pattern(jnp.where(is_wall, gaps, ~barriers), is_wall & (down == right))


def diagonals(draws: Draws, size: int) -> Pattern:
    """Slanting or V-shaped walls with gaps, which make staircases of the corridors."""
    row, column = np.indices((size, size), np.int32)
    slant = row + abs(column - draws.between(0, size - 1)) + draws.between(0, 11)
    gaps = draws.chance(draws.between(8, 28), cell_numbers(size))
    return _of_walls((slant % draws.between(3, 4) == 0) & ~gaps)
