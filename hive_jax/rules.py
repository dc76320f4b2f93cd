"""Everything about the hive game that can be configured."""

from dataclasses import replace
from functools import cached_property
from typing import Annotated

from jaxtyping import Array, Key
from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

from hive_jax.maps import DEFAULT_MAP, Board, Cell, Map, Place, make_board, random_board

MAX_SWARM_WEIGHT = 1_000
Reach = Annotated[int, Field(ge=0, le=18)]
SwarmWeight = Annotated[float, Field(ge=-MAX_SWARM_WEIGHT, le=MAX_SWARM_WEIGHT)]


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Rules:
    """Change fields with `dataclasses.replace`.

    Attributes:
        map: None draws a random map for each game.
        monsters: their starting places, if not the map's own.
        range: how far the hero can fire.
        damage: what one monster's strike costs.
        swarm_weights: pursuit, separation and aggression.
    """

    map: Map | None = None
    monsters: tuple[Place, ...] | None = None
    hp: Annotated[int, Field(ge=1, le=10_000)] = 100
    ammo: Annotated[int, Field(ge=0, le=1_000)] = 5
    range: Reach = 3
    vision: Reach = 5
    damage: Annotated[int, Field(ge=0, le=1_000)] = 20
    monster_health: Annotated[int, Field(ge=1, le=100)] = 2
    monster_vision: Reach = 5
    max_turns: Annotated[int, Field(ge=1, le=250)] = 50
    swarm_weights: tuple[SwarmWeight, SwarmWeight, SwarmWeight] = (1.5, 0.8, 2.0)

    def __post_init__(self) -> None:
        _ = self.layout  # a map checks its own starting places

    @cached_property
    def layout(self) -> Map:
        """The map in play; for random maps, only its starting places count."""
        base = self.map or replace(DEFAULT_MAP, walls=())
        return base if self.monsters is None else replace(base, monsters=self.monsters)

    def board(self, key: Key[Array, ""]) -> Board:
        """The board of a new game."""
        layout = self.layout
        if self.map is None:
            return random_board(key, (layout.hero, *layout.monsters))
        return make_board(layout.floor, Cell.of(layout.gem), Cell.of(layout.exit))


RANDOM_MAPS = Rules()
FIXED_MAP = Rules(map=DEFAULT_MAP)
