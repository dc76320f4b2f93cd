"""A maze as a game carries it: a few words of bits, and the ways to move over them."""

from dataclasses import dataclass, field
from functools import cache, reduce
from operator import or_
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, UInt, UInt8

from mouse_jax.layout import Layout
from mouse_jax.maze import OFFSETS, Maze, cell_type
from policy_jax.batching import with_rank
from policy_jax.devices import cpu_fusion_barrier
from policy_jax.grid import bitboard
from policy_jax.grid.bitboard import Bitboard

LEFT = 2  # it and RIGHT follow UP and DOWN


def look_up(table: ArrayLike, index: Int[Array, "..."]) -> Array:
    """`table.ravel()[index]` for an index known to be in range, without the cost of checking it."""
    return jnp.ravel(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def as_cell(number: Int[ArrayLike, "..."], size: int) -> UInt[Array, "..."]:
    """A negative number means nowhere."""
    number = jnp.asarray(number).astype(jnp.int32)
    return jnp.where(number < 0, size**2, number).astype(cell_type(size))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Board:
    """One maze, or a batch. A cell is `row * size + column`, and may have more leading axes than the board.

    Attributes:
        kind: an index into the game's `kinds`.
        fixed: the maze itself, if it is known when compiling. Moves are then looked up in its tables, which is faster.
    """

    floor: Bitboard
    still_cheese: Bitboard
    mouse_start: UInt[Array, "..."]
    cat_starts: tuple[UInt[Array, "..."], ...]
    kind: Int[Array, "..."]
    size: int = field(metadata={"static": True})
    fixed: Maze | None = field(default=None, metadata={"static": True})

    @classmethod
    def of(cls, layout: Layout) -> Self:
        size = layout.size
        return cls(
            floor=bitboard.pack(layout.floor),
            still_cheese=bitboard.pack(layout.still_cheese),
            mouse_start=as_cell(layout.mouse, size),
            cat_starts=tuple(as_cell(layout.cats, size)),
            kind=jnp.asarray(layout.kind, jnp.int32),
            size=size,
        )

    @property
    def gone(self) -> int:
        """Where an eaten cheese is, or a wanderer that the maze lacks: a cell that leads nowhere."""
        return self.size**2

    @property
    def floor_grid(self) -> Bool[Array, "... size size"]:
        cells = bitboard.unpack(self.floor, self.size**2)
        return cells.reshape(*cells.shape[:-1], self.size, self.size)

    @property
    def open_grid(self) -> Bool[Array, "... 4 size size"]:
        """For each direction, the floor cells that can be left that way."""
        floor, size = self.floor_grid, self.size
        padded = jnp.pad(floor, [(0, 0)] * (floor.ndim - 2) + [(1, 1)] * 2)
        beside = (padded[..., 1 + down : 1 + down + size, 1 + right : 1 + right + size] for down, right in OFFSETS)
        return jnp.stack([floor & other for other in beside], -3)

    def open_sides(self, cell: UInt[Array, "..."]) -> UInt8[Array, "..."]:
        """Bit `direction` is set if a step that way leads to floor."""
        if self.fixed:
            return look_up(self.fixed.open_sides, cell.astype(jnp.int32))
        size, floor = self.size, with_rank(self.floor, cell.ndim)
        near = bitboard.window(floor, cell, before=size)
        up, left, right = (near >> place & 1 == 1 for place in (0, size - 1, size + 1))
        if 2 * size < bitboard.WORD_BITS:
            down = near >> 2 * size & 1 == 1
        else:
            down = bitboard.bit(floor, cell + size) & (cell + size < self.gone)
        column = cell % size
        is_open = up & (cell != self.gone), down, left & (column > 0), right & (column < size - 1)
        return reduce(or_, (side.astype(jnp.uint8) << direction for direction, side in enumerate(is_open)))

    @jax.jit  # so that it is traced once, and not for each piece
    def neighbour(self, cell: UInt[Array, "..."], direction: UInt8[Array, "..."]) -> UInt[Array, "..."]:
        """Where a step leads: the same cell at a wall or the edge."""
        target = self.beside(cell, direction)
        if self.fixed:
            # A CPU does not vectorise a look-up, so it is kept apart from the arithmetic around it.
            return jnp.where(cpu_fusion_barrier(self.open_sides(cell)) >> direction & 1 == 1, target, cell)
        later = jnp.maximum(cell, target)
        is_outside = (later >= self.gone) | ((direction >= LEFT) & (later % self.size == 0))
        is_floor = bitboard.bit(with_rank(self.floor, target.ndim), target)
        return jnp.where(is_floor & ~is_outside, target, cell)

    def beside(self, cell: UInt[Array, "..."], direction: UInt8[Array, "..."]) -> UInt[Array, "..."]:
        """Where a step would lead if there were no walls. Above the first row it wraps round, past every cell."""
        stride = jnp.where(direction < LEFT, cell.dtype.type(self.size), cell.dtype.type(1))
        return jnp.where(direction & 1 == 1, cell + stride, cell - stride)


@cache
def fixed_board(maze: Maze) -> Board:
    """A board whose leaves are constants."""
    cell = maze.next_cell.dtype.type
    floor, still_cheese = zip(*bitboard.pack_table(np.stack([maze.floor.ravel(), maze.mask("C")])), strict=True)
    starts = cell(maze.mouse_start), tuple(map(cell, maze.cat_starts))
    return Board(floor, still_cheese, *starts, np.int32(0), maze.board_size, maze)  # type: ignore[arg-type]
