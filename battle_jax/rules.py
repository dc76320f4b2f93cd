"""What can be configured in the duel, apart from JAX, so that `--help` can list it at once."""

from typing import Annotated

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass


@dataclass(frozen=True, config=ConfigDict(extra="forbid", use_attribute_docstrings=True))
class Rules:
    """Change fields with `dataclasses.replace`."""

    opponent_skill: Annotated[float, Field(ge=0, le=1)] = 0.6
    """How often the opponent plays the tactician's move, and not a random one, from 0 to 1."""
