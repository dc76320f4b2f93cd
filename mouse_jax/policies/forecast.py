"""Where the cats will be: their chances, spread over the maze move by move, as if no cat stopped another.

Chances are whole numbers, so every device gets the same ones. The cats are summed, so six cost no more than one.
"""

from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt16

from mouse_jax.board import Board, look_up
from mouse_jax.policies.cells import Cells
from mouse_jax.wanderers import ARRIVALS, TURNS, Wanderer
from policy_jax.devices import fusion_barrier
from policy_jax.loops import short_scan

CERTAIN = 2**7 * 3**4  # it can be halved and cut in three many times over, and six of it fit 16 bits
SHARE_BITS = 15

# The chance of each direction, by open sides and heading, and for a cat that may have come from any open side.
_FIRST_MOVES = CERTAIN * (TURNS[..., None] == np.arange(4)).sum(2) // TURNS.shape[-1]
_GUESSED_MOVES = _FIRST_MOVES[np.arange(16)[:, None], ARRIVALS].sum(1) // ARRIVALS.shape[-1]


class Forecast(NamedTuple):
    """The expected number of cats that, on a move, leave each cell by each side, and that arrive in it."""

    leaving: tuple[UInt16[Array, "*moves cells games"], ...]
    arriving: UInt16[Array, "*moves cells games"]


def _first_move(board: Board, cells: Cells, cats: tuple[Wanderer, ...], blind: bool) -> tuple[Array, ...]:
    leaving = [jnp.zeros((len(cells.numbers), *board.mouse_start.shape), jnp.uint16)] * 4
    for cat in cats:
        sides = board.open_sides(cat.cell).astype(jnp.int32)
        table, row = (_GUESSED_MOVES, sides) if blind else (_FIRST_MOVES, sides * 4 + cat.heading)
        chances = [look_up(table[..., side].astype(np.uint16), row) for side in range(4)]
        leaving = [total + cells.at(cat.cell) * chance[None] for total, chance in zip(leaving, chances, strict=True)]
    return tuple(leaving)


def forecast(board: Board, cells: Cells, cats: tuple[Wanderer, ...], blind: bool, moves: int) -> Forecast:
    """`blind` leaves the cats' headings unread."""
    up, down, left, right = cells.is_open
    # A cat that has come in by an open side turns back only at a bend or a dead end.
    never_back = (up & down) | (left & right)
    ways = cells.exits - never_back
    share = jnp.where(ways == 3, -(-(2**SHARE_BITS) // 3), 2**SHARE_BITS >> (ways == 2)).astype(jnp.uint16)
    shares = [is_open * share for is_open in cells.is_open]

    def move(leaving: tuple[Array, ...], _: Int[Array, ""]) -> tuple[tuple[Array, ...], Forecast]:
        entering = [is_open * cells.beside(leaving[side ^ 1])[side] for side, is_open in enumerate(cells.is_open)]
        arriving = fusion_barrier(reduce(jnp.add, entering))
        next_leaving = tuple(
            ((arriving - never_back * back).astype(jnp.uint32) * share >> SHARE_BITS).astype(jnp.uint16)
            for back, share in zip(entering, shares, strict=True)
        )
        return next_leaving, Forecast(leaving, arriving)

    return short_scan(move, _first_move(board, cells, cats, blind), np.arange(moves))[1]
