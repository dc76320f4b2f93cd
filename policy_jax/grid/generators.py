"""Connected random floors, made on the device. A mix of kinds shares every step but the drawing of its pattern."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from policy_jax.batching import select
from policy_jax.devices import cpu_fusion_barrier
from policy_jax.grid import patterns, rows
from policy_jax.grid.patterns import Drawing, Draws, Grid, Pattern, cell_numbers
from policy_jax.grid.rows import Rows
from policy_jax.loops import loop_while
from policy_jax.randomness import stream

PATTERNS: dict[str, Drawing] = {
    drawing.__name__: drawing
    for drawing in (
        *(patterns.corridors, patterns.bricks, patterns.scattered, patterns.blocks, patterns.rooms),
        *(patterns.caves, patterns.rings, patterns.diagonals),
    )
}
MIRRORED = "mirrored"
MIRRORED_PATTERNS = ("corridors",) * 3 + ("bricks",) * 2 + ("scattered", "blocks", "rooms")
LEAST_FLOOR_PERCENT = 45
STEPS_PER_ROUND = 3
MIRROR_AXES = (1,), (0,), (0, 1)


class Mirror(NamedTuple):
    """The symmetries that a grid is to have."""

    left_right: Bool[Array, ""]
    up_down: Bool[Array, ""]
    half_turn: Bool[Array, ""]

    def copy_half(self, grid: Grid) -> Grid:
        cells = cell_numbers(len(grid))
        for is_on, axes in zip(self, MIRROR_AXES, strict=True):
            grid = cpu_fusion_barrier(grid)
            grid = jnp.where(is_on & (cells > np.flip(cells, axes)), jnp.flip(grid, axes), grid)
        return grid

    def with_images(self, grid: Grid) -> Grid:
        for is_on, axes in zip(self, MIRROR_AXES, strict=True):
            grid |= is_on & jnp.flip(grid, axes)
        return grid


def connect(draws: Draws, floor: Rows, solid: Rows, start: Rows, least_floor: int) -> Rows:
    """A connected floor of at least `least_floor` cells that holds `start`.

    It floods from `start`, and opens a wall towards the rest of the floor whenever the flood stops. The result is what
    the flood has reached, so it is connected even if the rounds run out, and every round adds a cell to it.
    """
    size, seed = len(floor), draws.words()
    rounds = max(size * size // 4 + 4, least_floor)
    wanted = max(size * size * LEAST_FLOOR_PERCENT // 100, least_floor)

    def flood_or_dig(carry: tuple) -> tuple:
        index, reached, _ = carry
        reached = rows.spread(reached, floor, STEPS_PER_ROUND)
        edge = rows.beside(reached) & ~reached
        doors = rows.beside(floor & ~reached) & ~solid
        tunnels = rows.spread(doors, ~solid, 1)
        anywhere = jnp.where(rows.count(reached) < wanted, edge, 0)
        walls = rows.first_with_cells(edge & doors, edge & tunnels, anywhere & ~solid, anywhere)
        is_flooding = (edge & floor).any()
        opened = jnp.where(is_flooding, 0, rows.pick(stream(seed, index), walls))
        return index + 1, reached | opened, (is_flooding | walls.any()) & (index + 1 < rounds)

    carry = jnp.int32(0), start, jnp.bool_(True)
    return loop_while(lambda carry: carry[2], flood_or_dig, carry, rounds)[1]


def _braid(draws: Draws, floor: Rows, solid: Rows) -> Rows:
    """In some floors, turns dead ends into loops, as a person drawing a maze does."""
    up, down, left, right = rows.sides(floor)
    doors = rows.beside(rows.dead_ends(floor)) & (up & down | left & right) & ~solid
    return floor | doors & rows.pack(draws.chance(draws.between(-80, 80), cell_numbers(len(floor))))


def _turned(draws: Draws, pattern: Pattern) -> Pattern:
    """One of the eight symmetries of the square."""
    for turn in jnp.transpose, partial(jnp.flip, axis=0), partial(jnp.flip, axis=1):
        pattern = cpu_fusion_barrier(pattern)  # or each turn would double the work of drawing it
        pattern = select(draws.chance(50), jax.tree.map(turn, pattern), pattern)
    return pattern


def _is_among(names: Sequence[str], index: Int[Array, ""], name: str) -> Bool[Array, ""]:
    return ((np.array(names) == name) & (np.arange(len(names), dtype=np.int32) == index)).any()


def draw_floor(draws: Draws, mix: Sequence[str], size: int, least_floor: int) -> tuple[Rows, Int[Array, ""]]:
    """A connected floor, and the place in `mix` of its kind.

    Args:
        mix: equally likely kinds, each `MIRRORED` or one of `PATTERNS`.
    """
    choice, mirrored_choice = draws.between(0, len(mix) - 1), draws.between(0, len(MIRRORED_PATTERNS) - 1)
    is_mirrored = _is_among(mix, choice, MIRRORED)
    pattern = Pattern(*jnp.zeros((2, size, size), bool))
    for name, drawing in PATTERNS.items():
        if name in mix or (MIRRORED in mix and name in MIRRORED_PATTERNS):
            is_chosen = _is_among(mix, choice, name) | is_mirrored & _is_among(MIRRORED_PATTERNS, mirrored_choice, name)
            pattern = select(is_chosen, cpu_fusion_barrier(drawing(draws, size)), pattern)

    axes = jnp.where(is_mirrored, draws.between(0, 6), -1)  # 0-2 left-right, 3 both, 4-5 up-down, 6 a half turn
    mirror = Mirror((axes >= 0) & (axes <= 3), (axes >= 3) & (axes <= 5), axes == 6)
    floor, solid = (rows.pack(mirror.copy_half(grid)) for grid in _turned(draws, pattern))

    start = rows.pick(draws.words(), rows.first_with_cells(floor, ~floor & rows.whole_row(size)))
    floor = _braid(draws, connect(draws, floor, solid, start, least_floor), solid)
    # Spreading into the images of the new doors restores the symmetry, and cannot disconnect the floor.
    return rows.spread(floor, rows.pack(mirror.with_images(rows.unpack(floor))), STEPS_PER_ROUND), choice
