"""The flags of the commands that play games: `rollout`, `compare`, `play`, `explain`, `ui` and `generate-data`."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from mousehive.options.game import MazeOptions, PlayerOptions, PolicySettings
from mousehive.options.values import Cluster, GameName, Name, NamesOrPaths
from mousehive_core.config import LocalPath


class RolloutOptions(PlayerOptions):
    """Play many whole games, and report how they went."""

    needs: ClassVar = {"overwrite": "out"}

    batch: int = Field(default=8192, ge=1, le=100_000_000)
    """How many games."""
    out: LocalPath | None = None
    """Save a row for each game, as .csv, .json or .npz."""
    overwrite: bool = False
    """Replace an existing file."""
    cluster: Cluster | None = None


class CompareOptions(PolicySettings):
    """Play the same games with several policies, and report how each differs from the others."""

    needs: ClassVar = {"overwrite": "plot"}
    more_help = "Several of --swarm, --hero or --opponent give a table by opponent. " + PolicySettings.more_help

    policy: tuple[str, ...]
    """Two or more, named as for rollout. A setting such as --depth goes to each one that has it."""
    batch: int = Field(default=8192, ge=2, le=100_000_000)
    """How many games each plays."""
    plot: LocalPath | None = None
    """Save a plot, or for several opponents a heat map, as .png, .svg or .pdf."""
    overwrite: bool = False
    """Replace an existing file."""
    cluster: Cluster | None = None

    @model_validator(mode="after")
    def _has_rivals(self) -> Self:
        if len(self.policy) < 2 and len(self.opponent_names) < 2:
            raise ValueError("a comparison needs two or more policies, as in --policy A B")
        if len(set(self.policy)) < len(self.policy):
            raise ValueError("a policy is given twice")
        if len(set(self.opponent_names)) < len(self.opponent_names):
            raise ValueError("an opponent is given twice")
        return self


class PlayOptions(PlayerOptions):
    """Show one game of a rollout: in the terminal, in a window, or as a GIF."""

    needs: ClassVar = {"overwrite": "gif"}

    index: int = Field(default=0, ge=0, lt=100_000_000)
    """Which game of the seed's rollout."""
    window: bool = False
    """Animate it in a matplotlib window."""
    gif: LocalPath | None = None
    """Save it as a GIF."""
    fps: float | None = Field(default=None, ge=0.1, le=50)
    """Frames a second. Without this the terminal prints every turn at once."""
    overwrite: bool = False
    """Replace an existing file."""


class ExplainOptions(PlayerOptions):
    """Show why a policy chose its action in one turn: its likeliest actions, value, attention and saliency."""

    needs: ClassVar = {"overwrite": "out"}

    policy: str | None = None
    """Named as for rollout. [transformer, which is the game's shipped network]"""
    index: int = Field(default=0, ge=0, lt=100_000_000)
    """Which game of the seed's rollout."""
    turn: int = Field(default=0, ge=0)
    """How many turns are played before the decision."""
    top: int = Field(default=5, ge=1, le=16)
    """How many of the likeliest actions to show."""
    out: LocalPath | None = None
    """Save a picture, as .png, .svg or .pdf, or everything as .json."""
    overwrite: bool = False
    """Replace an existing file."""


class UiOptions(MazeOptions):
    """Open a local page to play the games, watch policies and draw mazes."""

    policy: NamesOrPaths | None = None
    """Policies to offer beside the built-in ones, named as for rollout. The page opens on the first."""
    game: GameName | None = None
    """The game that the page opens on, and that a module:function plays. [the first policy's, or mouse]"""
    rules: Name | None = None
    """The rule set that it opens on, such as contest. [each policy's own]"""
    opponent: str | None = None
    """The opponent that it opens on: any policy of the other side."""
    port: int = Field(default=8710, ge=0, le=65535)
    """The port on 127.0.0.1; 0 takes any that is free."""
    browser: bool = True
    """Open the page in the default browser."""


class GenerateDataOptions(PlayerOptions):
    """Play a policy, and save its states and actions as a dataset."""

    required_by_command = ("out",)
    needs: ClassVar = {"resume": "out"}

    out: LocalPath | None = None
    """The dataset's folder."""
    games: int = Field(default=10_000, ge=1, le=100_000_000)
    """How many games."""
    actions: int = Field(default=1, ge=1, le=32)
    """Keep this many of a search's best actions for each state."""
    winning_only: bool = False
    """Keep only the games that were won."""
    resume: bool = False
    """Finish a dataset that was cut short."""
