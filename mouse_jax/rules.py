"""Everything about the mouse game that can be configured."""

from typing import Any

from pydantic import ConfigDict
from pydantic.dataclasses import dataclass

from mouse_jax.limits import CARD_RUNS, CARD_STEPS
from mouse_jax.maze import LEVEL_3, SIZE
from mouse_jax.maze_sources import read_mazes, with_settings
from mouse_jax.settings import DefaultLimit, MouseSettings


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
            if maze.size <= SIZE and getattr(self, name) in (None, default):
                object.__setattr__(self, name, DefaultLimit(default))


STANDARD = Rules()
ORIGINAL = Rules(repeats=(10, *range(1, 10)), program_bonus=10, cheese_moves_every_move=False)
RULE_SETS = {"standard": STANDARD, "original": ORIGINAL}
