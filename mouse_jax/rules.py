"""The mouse game's rule sets, and the step and run limits that they give on a maze."""

from typing import Any, NamedTuple, Self, TypeVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int
from pydantic import ConfigDict
from pydantic.dataclasses import dataclass

from mouse_jax.board import Board
from mouse_jax.maze import LEVEL_3, SIZE
from mouse_jax.maze_sources import read_mazes, with_settings
from mouse_jax.settings import DefaultLimit, MouseSettings
from policy_jax.grid import bitboard

T = TypeVar("T", int, Array)
CARD_STEPS, CARD_RUNS = 200, 20
CARD_FLOOR = int(LEVEL_3.floor.sum())


def _scaled(limit: int, floor: T) -> T:
    return (limit * floor + CARD_FLOOR - 1) // CARD_FLOOR


class Limits(NamedTuple):
    """The card's up to 11x11, and beyond that in proportion to the floor."""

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


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Rules(MouseSettings):
    """Change fields with `dataclasses.replace`. The defaults are the `standard` rules.

    Attributes:
        maze: a `Maze`, a file, a folder, a list of those, a generator's name, or a `key -> Layout` function.
            It becomes one of the types in `maze_sources`.
        max_steps, max_runs: by default the card's. Beyond 11x11 the default is None: each maze's floor decides.
        maze_size, cats, moving_cheeses: change a generator's settings, and are kept in `maze`.
    """

    maze: Any = LEVEL_3

    def __post_init__(self, maze_size: int | None, cats: int | None, moving_cheeses: int | None) -> None:
        maze = with_settings(read_mazes(self.maze), size=maze_size, cats=cats, moving_cheeses=moving_cheeses)
        object.__setattr__(self, "maze", maze)
        for name, default in ("max_steps", CARD_STEPS), ("max_runs", CARD_RUNS):
            if isinstance(getattr(self, name), DefaultLimit):  # a subclass may be a plain dataclass, with no validators
                object.__setattr__(self, name, None)
            if maze.size <= SIZE and getattr(self, name) in (None, default):
                object.__setattr__(self, name, DefaultLimit(default))


STANDARD = Rules()
ORIGINAL = Rules(repeats=(10, *range(1, 10)), program_bonus=10, cheese_moves_every_move=False)
RULE_SETS = {"standard": STANDARD, "original": ORIGINAL}
