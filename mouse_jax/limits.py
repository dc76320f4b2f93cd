"""The step and run limits: the card's up to 11x11, and beyond that in proportion to the floor."""

from typing import NamedTuple, Self, TypeVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from mouse_jax.board import Board
from mouse_jax.maze import LEVEL_3, SIZE
from policy_jax.grid import bitboard

T = TypeVar("T", int, Array)
CARD_STEPS, CARD_RUNS = 200, 20
CARD_FLOOR = int(LEVEL_3.floor.sum())


def _scaled(limit: int, floor: T) -> T:
    return (limit * floor + CARD_FLOOR - 1) // CARD_FLOOR


class Limits(NamedTuple):
    steps: Int[ArrayLike, "..."]
    runs: Int[ArrayLike, "..."]

    @classmethod
    def on(cls, board: Board, steps: int | None, runs: int | None) -> Self:
        """A limit of None follows the maze, whatever size it was padded to."""
        if steps and runs:
            return cls(int(steps), int(runs))
        is_beyond = np.maximum(*np.indices((board.size, board.size))) >= SIZE
        is_small = bitboard.is_empty(bitboard.both(board.floor, bitboard.pack(is_beyond)))
        floor = jnp.where(is_small, CARD_FLOOR, jnp.maximum(bitboard.count(board.floor), CARD_FLOOR))
        return cls(steps or _scaled(CARD_STEPS, floor), runs or _scaled(CARD_RUNS, floor))


def highest_limits(size: int, steps: int | None, runs: int | None) -> tuple[int, int]:
    """Those of a maze without walls."""
    return steps or _scaled(CARD_STEPS, size**2), runs or _scaled(CARD_RUNS, size**2)
