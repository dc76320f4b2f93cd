"""The state of one mouse game."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float, Int, UInt

from mouse_jax.board import Board, fixed_board
from mouse_jax.maze import LEVEL_3
from mouse_jax.wanderers import Wanderer
from policy_jax.grid import bitboard
from policy_jax.grid.bitboard import Bitboard


class MouseState(NamedTuple):
    """Every leaf is a scalar, so that a batch of games is a set of flat vectors.

    Attributes:
        mouse: its cell, `row * size + column`.
        moving_cheese: an eaten one is on the cell `board.gone`.
        small_cheese: the cells that still hold one.
        step: the moves so far that did not hit a wall.
        run: the programs played so far.
        invalid: whether the last program broke the grammar.
        reward: the last program's change in score.
        board: the maze. Read it with `game.board(state)`, since the card's is a constant and takes no room here.
    """

    mouse: UInt[Array, ""]
    cats: tuple[Wanderer, ...]
    moving_cheese: tuple[Wanderer, ...]
    small_cheese: Bitboard
    score: Int[Array, ""]
    life: Int[Array, ""]
    step: Int[Array, ""]
    run: Int[Array, ""]
    won: Bool[Array, ""]
    invalid: Bool[Array, ""]
    reward: Float[Array, ""]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]
    board: Board | None = None

    @property
    def added_fields(self) -> tuple[str, ...]:
        """Release 0.1 stored games without these. Its runs had one maze each, so any new game of theirs has them."""
        return ("board",)

    @property
    def small_cheese_left(self) -> Int[Array, ""]:
        return bitboard.count(self.small_cheese)

    def still_cheese(self, board: Board) -> Bitboard:
        """A still cheese shares its cell with a small one, and the two are eaten together."""
        return bitboard.both(self.small_cheese, board.still_cheese)

    def big_cheese_left(self, board: Board) -> Int[Array, ""]:
        count = bitboard.count(self.still_cheese(board))
        for cheese in self.moving_cheese:
            count += cheese.cell != board.gone
        return count


def board_of(state: MouseState) -> Board:
    return state.board or fixed_board(LEVEL_3)
