"""How a level weakens the AI's play, and how it follows a player's results."""

from typing import Any, Self

from pydantic import Field, model_validator

from mousehive_core.config import Settings

EASIEST, HARDEST = 0.2, 0.95
BEHAVIOUR_RANGES = {
    "aggression": (0.3, 0.8),
    "defense": (0.5, 0.9),
    "ability_usage": (0.4, 0.95),
    "target_selection": (0.6, 0.9),
}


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

    Aggression, defense and ability usage are the odds of ATTACK, DEFEND and SPECIAL in a casual move. Target
    selection is the chance that the network's move is its top choice, and not a sample.
    """

    def __init__(self, level: float) -> None:
        self.level, self.skill = level, (level - EASIEST) / (HARDEST - EASIEST)
        self.weights = {name: low + (high - low) * self.skill for name, (low, high) in BEHAVIOUR_RANGES.items()}
        *odds, focus = self.weights.values()
        self._casual = [(1 - self.skill) * share / sum(odds) for share in odds]
        self._top, self._sampled = self.skill * focus, self.skill * (1 - focus)

    def chances(self, attack: Any, defend: Any, special: Any) -> tuple[Any, Any, Any]:
        """The chance of each action, from the network's probabilities as numbers or as arrays over games."""
        casual, top, sampled = self._casual, self._top, self._sampled
        return (
            casual[0] + sampled * attack + top * ((attack >= defend) & (attack >= special)),
            casual[1] + sampled * defend + top * ((defend > attack) & (defend >= special)),
            casual[2] + sampled * special + top * ((special > attack) & (special > defend)),
        )
