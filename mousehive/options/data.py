"""The flags of `generate-data`."""

from pydantic import Field

from mousehive.options.game import PlayerOptions
from mousehive_core.commands import refuse_unused
from mousehive_core.config import LocalPath


class GenerateDataOptions(PlayerOptions):
    """Play a policy, and save its states and actions as a dataset."""

    required_by_command = ("out",)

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

    def check_used(self, given: set[str], flags: set[str]) -> None:
        if self.resume and not self.out:
            refuse_unused(given, ["resume"], "without out")
