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
    """A run starts by paying this times `moves - length + 2 * loops + 1`."""
    cheese_moves_every_move: bool = True
    """If not, moving cheese rests once a run has made `length` moves."""
    lives: Annotated[int, Field(ge=1, le=100)] = 3
    """Lives at the start."""
    max_steps: Annotated[int | None, Field(ge=1, le=100_000), UNLESS_DEFAULT] = None
    """The step limit. [200; beyond 11x11, by the floor]"""
    max_runs: Annotated[int | None, Field(ge=1, le=1_000), UNLESS_DEFAULT] = None
    """The run limit. [20; beyond 11x11, by the floor]"""
    small_cheese_points: Points = 10
    """What a small cheese pays."""
    big_cheese_points: Points = 500
    """What a big cheese pays."""
    wall_penalty: Points = 10
    """What walking into a wall costs."""
    catch_penalty: Points = 500
    """What being caught costs."""
    win_points_per_run: Points = 10
    """A win pays this for each earlier run, plus a point for each step."""
    maze_size: InitVar[int | None] = None
    """A generated maze's side, 5 to 21. [11]"""
    cats: InitVar[int | None] = None
    """Cats in a generated maze, 0 to 6. [2]"""
    moving_cheeses: InitVar[int | None] = None
    """Moving cheeses in a generated maze, 0 to 5. [2]"""
