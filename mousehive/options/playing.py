"""The flags of `rollout`, `compare` and `play`."""

from typing import Self

from pydantic import Field, model_validator

from mousehive.options.cluster import Cluster
from mousehive.options.game import PlayerOptions, PolicySettings
from mousehive_core.commands import refuse_unused
from mousehive_core.config import LocalPath


class RolloutOptions(PlayerOptions):
    """Play many whole games, and report how they went."""

    batch: int = Field(default=8192, ge=1, le=100_000_000)
    """How many games."""
    out: LocalPath | None = None
    """Save a row a game, as .csv, .json or .npz."""
    overwrite: bool = False
    """Replace an existing file."""
    cluster: Cluster | None = None

    def check_used(self, given: set[str], flags: set[str]) -> None:
        if self.overwrite and not self.out:
            refuse_unused(given, ["overwrite"], "without --out")


class CompareOptions(PolicySettings):
    """Play the same games with several policies, and report how each differs from the others."""

    more_help = "Several of --swarm, or of --hero, give a table by opponent. " + PolicySettings.more_help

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

    def check_used(self, given: set[str], flags: set[str]) -> None:
        if self.overwrite and not self.plot:
            refuse_unused(given, ["overwrite"], "without --plot")


class PlayOptions(PlayerOptions):
    """Show one game of a rollout: in the terminal, in a window, or as a GIF."""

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

    def check_used(self, given: set[str], flags: set[str]) -> None:
        if self.overwrite and not self.gif:
            refuse_unused(given, ["overwrite"], "without --gif")
