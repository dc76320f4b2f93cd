"""Random mazes and small changes to a maze, as pure functions of a key. docs/mazes.md shows each kind."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Key

from mouse_jax.layout import MAX_CATS, MAX_MOVING_CHEESES, MAX_SIZE, MIN_SIZE, Layout
from mousehive_core.errors import UserError
from policy_jax.devices import fusion_barrier
from policy_jax.grid import rows
from policy_jax.grid.generators import connect, draw_floor
from policy_jax.grid.patterns import Draws, cell_numbers
from policy_jax.grid.rows import Rows

MIX = ("corridors", "corridors", "bricks", "scattered", "blocks", "rooms", "mirrored", "mirrored")
HELD_OUT = ("caves", "rings", "diagonals")  # never in `random`, so that they test a policy on kinds it has not seen
GENERATORS = ("random", *dict.fromkeys(MIX), *HELD_OUT)
LIMITS = {"size": (MIN_SIZE, MAX_SIZE), "cats": (0, MAX_CATS), "moving_cheeses": (0, MAX_MOVING_CHEESES)}
STILL_CHEESES = 2


@dataclass(frozen=True)
class MazeGenerator:
    """Call it on a key for a `Layout`, under `jit` and `vmap` if you like."""

    name: str
    size: int = 11
    cats: int = 2
    moving_cheeses: int = 2

    def __post_init__(self) -> None:
        if self.name not in GENERATORS:
            raise UserError(f"there is no maze generator {self.name!r}; choose from {', '.join(GENERATORS)}")
        for field, (least, most) in LIMITS.items():
            value = getattr(self, field)
            if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
                raise UserError(f"a maze's {field} must be a whole number from {least} to {most}, not {value!r}")
            object.__setattr__(self, field, int(value))

    @property
    def kinds(self) -> tuple[str, ...]:
        """The names that `Layout.kind` indexes."""
        return tuple(dict.fromkeys(self._mix))

    @property
    def _mix(self) -> tuple[str, ...]:
        return MIX if self.name == "random" else (self.name,)

    @partial(jax.jit, static_argnums=0)
    def __call__(self, key: Key[Array, ""]) -> Layout:
        draws = Draws(key)
        floor, choice = draw_floor(draws, self._mix, self.size, _least_floor(self.size, self.cats, self.moving_cheeses))
        kind = jnp.array([self.kinds.index(name) for name in self._mix], jnp.int32)[choice]
        anywhere = Starts(floor, [floor] * self.cats, [floor] * self.moving_cheeses, [floor] * STILL_CHEESES)
        return _place(draws, floor, anywhere, kind)


def generator(name: str, size: int = 11, cats: int = 2, moving_cheeses: int = 2) -> MazeGenerator:
    """One of `GENERATORS`."""
    return MazeGenerator(name, size, cats, moving_cheeses)


@jax.jit
def mutate(key: Key[Array, ""], layout: Layout) -> Layout:
    """A nearby maze: about three cells change between wall and floor, and now and then a piece moves.

    Like a generated maze it is connected and fair, with two still cheeses and one start for each moving cheese.
    """
    draws, size = Draws(key), len(layout.floor)
    flips = rows.pack(draws.between(0, size * size - 1, cell_numbers(size)) < 3)
    mouse = rows.only(layout.mouse.astype(jnp.int32), size)
    least_floor = _least_floor(size, len(layout.cats), len(layout.moving_cheese))
    floor = connect(draws, rows.pack(layout.floor) ^ flips, jnp.zeros_like(flips), mouse, least_floor)

    def mostly(cells: Rows) -> Rows:
        return jnp.where(draws.chance(8), floor, cells)

    starts = Starts(
        mostly(mouse),
        [mostly(rows.only(cat.astype(jnp.int32), size)) for cat in layout.cats],
        [mostly(rows.pack(cells)) for cells in layout.moving_cheese],
        [mostly(rows.pack(layout.still_cheese)) for _ in range(STILL_CHEESES)],
    )
    return _place(draws, floor, starts, layout.kind)


def safe_radius(size: int) -> int:
    """No cat starts within this many steps of the mouse."""
    return min(3, size // 2 - 1)


def _least_floor(size: int, cats: int, moving_cheeses: int) -> int:
    """Enough for every piece, even if the mouse starts in the open."""
    radius = safe_radius(size)
    return max(2 * radius * (radius + 1) + 1 + cats, 1 + cats + moving_cheeses + STILL_CHEESES)


class Starts(NamedTuple):
    """For each piece, the cells on which it should start if any of them is fair."""

    mouse: Rows
    cats: list[Rows]
    moving_cheese: list[Rows]
    still_cheese: list[Rows]


def _mouse_starts(floor: Rows) -> Rows:
    """Cells with a junction inside the safe radius, so that no cat starts between the mouse and a choice of ways.

    A junction whose ways are short dead ends is used only if there is no other.
    """
    size, trimmed = len(floor), floor
    for _ in range(size // 2):
        trimmed = fusion_barrier(trimmed & ~rows.dead_ends(trimmed))
    exits = rows.first_with_cells(rows.junctions(trimmed), rows.junctions(floor), floor)
    return rows.spread(exits, floor, safe_radius(size))


def _place(draws: Draws, floor: Rows, wished: Starts, kind: Int[Array, ""] | int) -> Layout:
    size, free = len(floor), floor

    def take(wish: Rows, allowed: Rows) -> Rows:
        nonlocal free
        cell = rows.pick(draws.words(), rows.first_with_cells(free & allowed & wish, free & allowed, free))
        free &= ~cell
        return cell

    mouse = take(wished.mouse, _mouse_starts(floor))
    near_mouse = rows.spread(mouse, floor, safe_radius(size))
    # From beyond twice the radius, a cat cannot beat the mouse to its junction.
    far = floor & ~rows.spread(near_mouse, floor, safe_radius(size))
    cats = [take(wish, rows.first_with_cells(free & far, ~near_mouse)) for wish in wished.cats]
    moving, unused_rows = [], floor
    for wish in wished.moving_cheese:  # in different rows, as on the card's maze
        moving.append(take(wish, unused_rows))
        unused_rows = jnp.where(moving[-1] != 0, 0, unused_rows)
    still = jnp.bitwise_or(*(take(wish, floor) for wish in wished.still_cheese))
    return Layout(
        floor=rows.unpack(floor),
        mouse=rows.number(mouse),
        cats=jnp.array([rows.number(cat) for cat in cats], np.int32),
        still_cheese=rows.unpack(still),
        moving_cheese=jnp.array([rows.unpack(cell) for cell in moving], bool).reshape(-1, size, size),
        kind=jnp.asarray(kind, jnp.int32),
    )
