"""The flags of `explain`."""

from pydantic import Field

from mousehive.options.game import PlayerOptions
from mousehive_core.commands import refuse_unused
from mousehive_core.config import LocalPath


class ExplainOptions(PlayerOptions):
    """Show why a policy chose its action in one turn: its likeliest actions, value, attention and saliency."""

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

    def check_used(self, given: set[str], flags: set[str]) -> None:
        if self.overwrite and not self.out:
            refuse_unused(given, ["overwrite"], "without --out")
