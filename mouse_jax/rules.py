"""Everything about the mouse game that can be configured."""

from typing import Annotated

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

from mouse_jax.maze import LEVEL_3, Maze

Points = Annotated[int, Field(ge=0, le=10_000)]
Repeats = Annotated[int, Field(ge=1, le=10)]


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Rules:
    """Change fields with `dataclasses.replace`. The defaults are the `standard` rules.

    Attributes:
        repeats: how often a loop repeats for each of the tokens 100-109.
        program_bonus: a run starts by paying this times `moves - length + 2 * loops + 1`.
        cheese_moves_every_move: if not, moving cheese rests once a run has made `length` moves.
        win_points_per_run: a win pays this for each earlier run, plus a point for each step.
    """

    maze: Maze = LEVEL_3
    repeats: Annotated[tuple[Repeats, ...], Field(min_length=10, max_length=10)] = tuple(range(1, 11))
    program_bonus: Annotated[int, Field(ge=0, le=1_000)] = 0
    cheese_moves_every_move: bool = True
    lives: Annotated[int, Field(ge=1, le=100)] = 3
    max_steps: Annotated[int, Field(ge=1, le=100_000)] = 200
    max_runs: Annotated[int, Field(ge=1, le=1_000)] = 20
    small_cheese_points: Points = 10
    big_cheese_points: Points = 500
    wall_penalty: Points = 10
    catch_penalty: Points = 500
    win_points_per_run: Points = 10


STANDARD = Rules()
ORIGINAL = Rules(repeats=(10, *range(1, 10)), program_bonus=10, cheese_moves_every_move=False)
RULE_SETS = {"standard": STANDARD, "original": ORIGINAL}
