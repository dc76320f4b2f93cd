"""The flags of `ui`."""

from pydantic import Field

from mousehive.options.game import MazeOptions
from mousehive.options.values import Name, NamesOrPaths


class UiOptions(MazeOptions):
    """Open a local page to play the games, watch policies and draw mazes."""

    policy: NamesOrPaths | None = None
    """Policies to offer beside the built-in ones, named as for rollout. The page opens on the first."""
    game: Name | None = None
    """The game that the page opens on, and that a module:function plays. [the first policy's, or mouse]"""
    port: int = Field(default=8710, ge=0, le=65535)
    """The port on 127.0.0.1; 0 takes any that is free."""
    browser: bool = True
    """Open the page in the default browser."""
