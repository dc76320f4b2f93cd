"""How a level weakens the AI's play, and how it follows a player's results."""

from collections.abc import Iterable
from typing import Any, Self

from pydantic import Field, model_validator

from mousehive_core.battle import DUEL
from mousehive_core.battle_schema import BattleSchema
from mousehive_core.config import Settings

EASIEST, HARDEST = 0.2, 0.95
TARGET_SELECTION = 0.6, 0.9  # at the easiest level, and at the hardest


class DifficultySettings(Settings):
    initial_level: float = Field(default=0.5, ge=EASIEST, le=HARDEST)
    """A new player's level."""
    adaptation_rate: float = Field(default=0.1, ge=0, le=1)
    """A battle moves the level by half of this."""
    min_level: float = Field(default=EASIEST, ge=EASIEST, le=HARDEST)
    """The easiest level."""
    max_level: float = Field(default=HARDEST, ge=EASIEST, le=HARDEST)
    """The hardest level."""

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.min_level > self.max_level:
            raise ValueError(f"min_level {self.min_level} is above max_level {self.max_level}")
        if "initial_level" in self.model_fields_set and self.bounded(self.initial_level) != self.initial_level:
            raise ValueError(f"initial_level {self.initial_level} is outside {self.min_level} to {self.max_level}")
        return self

    def bounded(self, level: float) -> float:
        return min(max(level, self.min_level), self.max_level)

    def adapted(self, level: float, player_score: float) -> float:
        """`player_score` is 1 for a win, 0.5 for a draw and 0 for a loss, so the level rests where half are won."""
        return self.bounded(level + self.adaptation_rate * (player_score - 0.5))


class Behaviour:
    """The AI at one level: each move is the network's with the chance `skill`, and otherwise a casual one.

    Attributes:
        casual: each action's chance in a casual move.
        weights: each action's casual odds, and `target_selection`: the chance that the network's move is its top
            choice, and not a sample.
    """

    def __init__(self, level: float, schema: BattleSchema = DUEL) -> None:
        self.level, self.skill = level, (level - EASIEST) / (HARDEST - EASIEST)
        ranges = *(action.odds for action in schema.actions), TARGET_SELECTION
        *odds, focus = (low + (high - low) * self.skill for low, high in ranges)
        names = (action.trait or action.name for action in schema.actions)
        self.weights = dict(zip(names, odds, strict=True)) | {"target_selection": focus}
        total = sum(odds)
        self.casual = [share / total for share in odds]
        self._casual = [(1 - self.skill) * share / total for share in odds]
        self._top, self._sampled = self.skill * focus, self.skill * (1 - focus)

    def chances(self, probabilities: Iterable[Any], top: Any) -> list[Any]:
        """Each action's chance, from the network's probabilities and its top choice: numbers, or arrays over games."""
        casual, sampled, bonus = self._casual, self._sampled, self._top
        return [casual[index] + sampled * p + bonus * (index == top) for index, p in enumerate(probabilities)]
