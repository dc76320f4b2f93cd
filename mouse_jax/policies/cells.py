"""A batch of mazes as arrays indexed by cell and then by game, so that every operation is a plain vector one."""

from functools import reduce
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from mouse_jax.board import Board
from mouse_jax.maze import OFFSETS
from policy_jax.batching import with_rank
from policy_jax.devices import by_platform, fusion_barrier
from policy_jax.grid import bitboard
from policy_jax.grid.bitboard import Bitboard
from policy_jax.loops import loop_while


class Cells(NamedTuple):
    """The cells that may be floor: those of the whole grid, unless the maze is known when compiling.

    Attributes:
        numbers: `row * size + column` of each.
        neighbours: the index of the cell on each side, or of the cell itself where there is none.
        is_open: whether a step leads to that side. A wall has no open side.
        distances: the steps between any two cells, if the maze is known.
    """

    size: int
    numbers: Int[np.ndarray, "cells 1"]
    neighbours: Int[np.ndarray, "4 cells"]
    is_open: Bool[Array, "4 cells #games"]
    distances: Int[np.ndarray, "cells cells"] | None = None

    @classmethod
    def of(cls, board: Board) -> Self:
        size, maze = board.size, board.fixed
        listed = maze.floor if maze else np.ones((size, size), bool)
        rows, columns = np.nonzero(listed)
        own = np.arange(len(rows))
        index = np.full((size + 2, size + 2), -1)
        index[rows + 1, columns + 1] = own
        beside = np.stack([index[rows + 1 + down, columns + 1 + right] for down, right in OFFSETS])
        numbers, neighbours = (rows * size + columns)[:, None], np.where(beside < 0, own, beside).astype(np.int32)
        is_open = jnp.asarray(beside[..., None] >= 0)
        if maze:
            return cls(size, numbers, neighbours, is_open, maze.distances[np.ix_(*[numbers[:, 0]] * 2)])
        is_floor = _members(board.floor, numbers)
        return cls(size, numbers, neighbours, is_open & is_floor[None] & is_floor[neighbours])

    @property
    def exits(self) -> Int[Array, "cells #games"]:
        return reduce(jnp.add, self.is_open.astype(jnp.int32))

    def holding(self, things: Bitboard) -> Bool[Array, "cells games"]:
        return _members(things, self.numbers)

    def at(self, cell: Int[Array, " games"]) -> Bool[Array, "cells games"]:
        return self.numbers == cell[None].astype(jnp.int32)

    def beside(self, values: Array) -> list[Array]:
        """For each side, the value of the cell there."""
        return [values.at[to].get(mode="promise_in_bounds") for to in self.neighbours]

    def cheapest_way(
        self, costs: Int[Array, "cells games"], step_cost: Int[Array, "*games"]
    ) -> Int[Array, "cells games"]:
        """From each cell, the least of any cell's cost plus that of the steps to it, which must not be negative."""

        def relax(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            costs = carry[0]
            options = zip(self.is_open, self.beside(costs), strict=True)
            nearby = reduce(jnp.minimum, (jnp.where(is_open, cost, costs) for is_open, cost in options))
            cheaper = fusion_barrier(jnp.minimum(costs, nearby + step_cost))
            return cheaper, (cheaper != costs).any()

        def relaxed() -> Array:
            most = bitboard.longest_path(self.size)
            return loop_while(lambda carry: carry[1], relax, (costs, jnp.bool(True)), most, unroll=12)[0]

        def in_one_kernel() -> Array:
            return (costs[:, None] + np.asarray(self.distances, np.int32)[..., None] * with_rank(step_cost, 3)).min(0)

        return relaxed() if self.distances is None else by_platform(cpu=relaxed, accelerator=in_one_kernel)


def _members(things: Bitboard, numbers: Int[np.ndarray, "cells 1"]) -> Bool[Array, "cells games"]:
    word, bit = divmod(numbers, bitboard.WORD_BITS)
    return jnp.stack(things)[word[:, 0]] >> bit.astype(np.uint32) & 1 == 1
