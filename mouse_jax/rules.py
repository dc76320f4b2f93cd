"""Everything about the mouse game that can be configured."""

from dataclasses import InitVar
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field
from pydantic.dataclasses import dataclass

from mouse_jax.limits import CARD_RUNS, CARD_STEPS, DefaultLimit
from mouse_jax.maze import LEVEL_3, SIZE
from mouse_jax.maze_sources import read_mazes, with_settings

Points = Annotated[int, Field(ge=0, le=10_000)]
Repeats = Annotated[int, Field(ge=1, le=10)]
UNLESS_DEFAULT = BeforeValidator(lambda limit: None if isinstance(limit, DefaultLimit) else limit)


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Rules:
    """Change fields with `dataclasses.replace`. The defaults are the `standard` rules.

    Attributes:
        maze: a `Maze`, a file, a folder, a list of those, a generator's name, or a `key -> Layout` function.
            It becomes one of the types in `maze_sources`.
        max_steps, max_runs: by default the card's. Beyond 11x11 the default is None: each maze's floor decides.
        maze_size, cats, moving_cheeses: change a generator's settings, and are kept in `maze`.
        repeats: how often a loop repeats for each of the tokens 100-109.
        program_bonus: a run starts by paying this times `moves - length + 2 * loops + 1`.
        cheese_moves_every_move: if not, moving cheese rests once a run has made `length` moves.
        win_points_per_run: a win pays this for each earlier run, plus a point for each step.
    """

    maze: Any = LEVEL_3
    repeats: Annotated[tuple[Repeats, ...], Field(min_length=10, max_length=10)] = tuple(range(1, 11))
    program_bonus: Annotated[int, Field(ge=0, le=1_000)] = 0
    cheese_moves_every_move: bool = True
    lives: Annotated[int, Field(ge=1, le=100)] = 3
    max_steps: Annotated[int | None, Field(ge=1, le=100_000), UNLESS_DEFAULT] = None
    max_runs: Annotated[int | None, Field(ge=1, le=1_000), UNLESS_DEFAULT] = None
    small_cheese_points: Points = 10
    big_cheese_points: Points = 500
    wall_penalty: Points = 10
    catch_penalty: Points = 500
    win_points_per_run: Points = 10
    maze_size: InitVar[int | None] = None
    cats: InitVar[int | None] = None
    moving_cheeses: InitVar[int | None] = None

    def __post_init__(self, maze_size: int | None, cats: int | None, moving_cheeses: int | None) -> None:
        maze = with_settings(read_mazes(self.maze), size=maze_size, cats=cats, moving_cheeses=moving_cheeses)
        object.__setattr__(self, "maze", maze)
        for name, default in ("max_steps", CARD_STEPS), ("max_runs", CARD_RUNS):
            if maze.size <= SIZE and getattr(self, name) in (None, default):
                object.__setattr__(self, name, DefaultLimit(default))


STANDARD = Rules()
ORIGINAL = Rules(repeats=(10, *range(1, 10)), program_bonus=10, cheese_moves_every_move=False)
RULE_SETS = {"standard": STANDARD, "original": ORIGINAL}
