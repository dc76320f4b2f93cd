"""The fields of `Rules`, apart from JAX, so that `--help` can list them at once. Each becomes a flag."""

from dataclasses import InitVar
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field
from pydantic.dataclasses import dataclass


class DefaultLimit(int):
    """A limit that nobody chose, so that `replace(rules, maze=larger)` does not keep it."""


Points = Annotated[int, Field(ge=0, le=10_000)]
Repeats = Annotated[int, Field(ge=1, le=10)]
UNLESS_DEFAULT = BeforeValidator(lambda limit: None if isinstance(limit, DefaultLimit) else limit)


@dataclass(frozen=True, config=ConfigDict(extra="forbid", use_attribute_docstrings=True))
class MouseSettings:
    maze: Any = None
    """Maze files, a folder, a generator such as rooms or random, or FILE.py:FUNCTION. [the card's, or as saved]"""
    repeats: Annotated[tuple[Repeats, ...], Field(min_length=10, max_length=10)] = tuple(range(1, 11))
    """How often a loop repeats for each of the tokens 100-109. [1 to 10]"""
    program_bonus: Annotated[int, Field(ge=0, le=1_000)] = 0
    """Each valid program earns this many times (moves - tokens + 2 x loops + 1) points."""
    cheese_moves_every_move: bool = True
    """If false, a moving cheese makes only as many moves as the program has tokens."""
    lives: Annotated[int, Field(ge=1, le=100)] = 3
    """Lives at the start."""
    max_steps: Annotated[int | None, Field(ge=1, le=100_000), UNLESS_DEFAULT] = None
    """The most moves in a game, not counting those into a wall. [200, or more beyond 11x11]"""
    max_runs: Annotated[int | None, Field(ge=1, le=1_000), UNLESS_DEFAULT] = None
    """The most turns in a game. [20, or more beyond 11x11]"""
    small_cheese_points: Points = 10
    """What a small cheese pays."""
    big_cheese_points: Points = 500
    """What a big cheese pays."""
    wall_penalty: Points = 10
    """What walking into a wall costs."""
    catch_penalty: Points = 500
    """What being caught costs."""
    win_points_per_run: Points = 10
    """A win pays this for each earlier turn, plus a point for each move."""
    maze_size: InitVar[int | None] = None
    """A generated maze's side, 5 to 21. [11]"""
    cats: InitVar[int | None] = None
    """Cats in a generated maze, 0 to 6. [2]"""
    moving_cheeses: InitVar[int | None] = None
    """Moving cheeses in a generated maze, 0 to 5. [2]"""
