"""Everything about the hive game that can be configured."""

from dataclasses import replace
from functools import cached_property

from jaxtyping import Array, Key
from pydantic import ConfigDict
from pydantic.dataclasses import dataclass

from hive_jax.maps import DEFAULT_MAP, Board, Cell, Map, make_board, random_board
from hive_jax.settings import HiveSettings


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Rules(HiveSettings):
    """Change fields with `dataclasses.replace`.

    Attributes:
        map: None draws a random map for each game.
    """

    map: Map | None = None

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
CONTEST = Rules(hp=160, ammo=6, zero_sum=True)
