"""The state of one mouse game."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float, Int, UInt8

from mouse_jax.maze import GONE, Maze
from mouse_jax.wanderers import Wanderer
from policy_jax.grid import bitboard
from policy_jax.grid.bitboard import Bitboard


class MouseState(NamedTuple):
    """Every leaf is a scalar, so that a batch of games is a set of flat vectors.

    Attributes:
        mouse: its cell, `row * 11 + column`.
        cats: cat 0 and cat 1.
        moving_cheese: two wanderers; an eaten one is on the cell `GONE`.
        small_cheese: the cells that still hold one.
        step: the moves so far that did not hit a wall.
        run: the programs played so far.
        invalid: whether the last program broke the grammar.
        reward: the last program's change in score.
    """

    mouse: UInt8[Array, ""]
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

    @property
    def small_cheese_left(self) -> Int[Array, ""]:
        return bitboard.count(self.small_cheese)

    def still_cheese(self, maze: Maze) -> Bitboard:
        """A still cheese shares its cell with a small one, and the two are eaten together."""
        return bitboard.both(self.small_cheese, bitboard.pack(maze.mask("C")))

    def big_cheese_left(self, maze: Maze) -> Int[Array, ""]:
        first, second = self.moving_cheese
        return bitboard.count(self.still_cheese(maze)) + (first.cell != GONE) + (second.cell != GONE)
