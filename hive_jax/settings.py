"""The fields of `Rules`, apart from JAX, so that `--help` can list them at once. Each becomes a flag."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

MAX_SWARM_WEIGHT = 1_000
Reach = Annotated[int, Field(ge=0, le=18)]
SwarmWeight = Annotated[float, Field(ge=-MAX_SWARM_WEIGHT, le=MAX_SWARM_WEIGHT)]


@dataclass(frozen=True, config=ConfigDict(extra="forbid", use_attribute_docstrings=True))
class HiveSettings:
    map: Any = None
    """A map file."""
    monsters: tuple[tuple[int, int], ...] | None = None
    """1 to 6 starting places, such as 5,5 6,6 7,2. [the map's own]"""
    hp: Annotated[int, Field(ge=1, le=10_000)] = 100
    """The hero's HP."""
    ammo: Annotated[int, Field(ge=0, le=1_000)] = 5
    """The hero's ammo."""
    range: Reach = 3
    """How far the hero can fire."""
    vision: Reach = 5
    """How far the hero sees."""
    damage: Annotated[int, Field(ge=0, le=1_000)] = 20
    """What one monster's strike costs."""
    monster_health: Annotated[int, Field(ge=1, le=100)] = 2
    """The hits that kill a monster."""
    monster_vision: Reach = 5
    """How far a monster sees."""
    max_turns: Annotated[int, Field(ge=1, le=250)] = 50
    """The turn limit."""
    zero_sum: bool = False
    """A timeout is the swarm's win, and each side's reward is +1 for a win and -1 for a loss."""
    swarm_weights: tuple[SwarmWeight, SwarmWeight, SwarmWeight] = (1.5, 0.8, 2.0)
    """Pursuit, separation and aggression."""
