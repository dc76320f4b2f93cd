"""The duel's numbers, and what can be configured."""

from typing import Annotated

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

ATTACK, DEFEND, SPECIAL = range(3)
FULL, ROUNDS = 100, 20  # health and energy; the length of a duel
ATTACK_DAMAGE, SPECIAL_DAMAGE, LUCK = 11, 20, 4  # a hit is off by up to LUCK either way
SPECIAL_COST, DEFEND_ENERGY, ATTACK_ENERGY = 40, 25, 5
AFFLICTION_TURNS, BURN_DAMAGE, WEAKNESS = 2, 3, 3


@dataclass(frozen=True, config=ConfigDict(extra="forbid", use_attribute_docstrings=True))
class Rules:
    """Change fields with `dataclasses.replace`."""

    opponent_skill: Annotated[float, Field(ge=0, le=1)] = 0.6
    """How often the opponent plays the tactician's move, and not a random one, from 0 to 1."""
