"""A user's own turn-based game, known only by its battle schema. It is learned from logs, and never simulated."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, NoReturn

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Key

from mousehive_core.battle import CUSTOM_GAME
from mousehive_core.battle_schema import BattleSchema
from mousehive_core.errors import UserError
from mousehive_core.grammar import Grammar
from policy_jax.game import Game

NO_SIMULATOR = "only your own program can play the game of a battle schema: serve the model, and train on its log"


class CustomState(NamedTuple):
    observation: Float[Array, " features"]
    terminated: Bool[Array, ""]


@dataclass(frozen=True)
class CustomBattle(Game):
    """It has what a network needs of a game: the shape of an observation, and the actions."""

    rules: BattleSchema

    name: ClassVar[str] = CUSTOM_GAME
    endings: ClassVar[tuple[str, ...]] = ()
    token_rules: ClassVar[tuple[str, ...]] = ("features", "actions")
    max_turns: ClassVar[int] = 1

    @cached_property
    def grammar(self) -> Grammar:  # type: ignore[override]
        return Grammar.single_choice(len(self.rules.actions))

    def init(self, key: Key[Array, ""]) -> CustomState:
        return CustomState(jnp.zeros(self.rules.size, jnp.float32), jnp.bool(False))

    def observe(self, state: CustomState) -> Float[Array, " features"]:
        return state.observation

    def step(self, state: CustomState, action: ArrayLike, key: Key[Array, ""]) -> NoReturn:
        raise UserError(NO_SIMULATOR)

    def outcome(self, state: CustomState) -> NoReturn:
        raise UserError(NO_SIMULATOR)

    def random_observations(self, count: int, seed: int) -> Float[np.ndarray, "count features"]:
        """Even draws from the features' ranges, as far as the network reads those as -1 to 1."""
        ends = np.array([(feature.min, feature.max) for feature in self.rules.features])
        sizes = [feature.size for feature in self.rules.features]
        low, high = np.clip(self.rules.scaled(ends), -1, 1).repeat(sizes, 0).T
        return np.random.default_rng(seed).uniform(low, high, (count, self.rules.size)).astype(np.float32)
