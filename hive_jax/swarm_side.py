"""What the swarm, as one mind, sees, may do and plays for."""

from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Key

from hive_jax import features, swarm_observation
from hive_jax.rules import Rules
from hive_jax.state import STEPS, HiveState
from mousehive_core.grammar import Grammar
from policy_jax.checks import check_one_game
from policy_jax.game import Features, Game, Outcome


@lru_cache
def _one_step_each(monsters: int) -> Grammar:
    return Grammar(np.zeros((1, len(STEPS)), np.int8), np.ones((monsters, len(STEPS)), bool))


@dataclass(frozen=True)
class SwarmSide:
    """An action is a step for each monster. The score is the turns left when the hero falls, which the GA maximises."""

    hero_game: Game

    name: ClassVar[str] = "swarm"
    endings: ClassVar[tuple[str, ...]] = ("victory", "defeat", "timeout")
    opponent_rules: ClassVar[tuple[str, ...]] = ("swarm_weights",)

    @property
    def rules(self) -> Rules:
        return self.hero_game.rules

    @property
    def grammar(self) -> Grammar:
        return _one_step_each(len(self.rules.layout.monsters))

    @property
    def max_turns(self) -> int:
        return self.rules.max_turns

    def observe(self, state: HiveState) -> Float[Array, "10 10 channels"]:
        return swarm_observation.observe(state, self.rules)

    def observation_bounds(self) -> tuple[Float[np.ndarray, " channels"], Float[np.ndarray, " channels"]]:
        return swarm_observation.bounds(self.rules)

    def legal_actions(self, state: HiveState) -> Bool[Array, "*monsters 5"]:
        """Every step is legal, since a monster whose step is blocked stays."""
        check_one_game(state)
        return jnp.ones(self.grammar.allowed_at.squeeze().shape, bool)

    def outcome(self, state: HiveState) -> Outcome:
        won = state.fight.hp <= 0
        ending = jnp.select([won, state.won], [0, 1], 2).astype(jnp.int32)
        has_moved = state.terminated & ~state.won  # in this turn
        return Outcome(won, jnp.where(won, self.max_turns - state.turn, 0), state.turn - 1 + has_moved, ending)

    def features(self) -> Features:
        return features.swarm_features(self.rules)

    def progress(self, state: HiveState) -> dict[str, Array]:
        """The hero's measures, and the living monsters' mean distance to it."""
        fight = state.fight
        total = sum(monster.alive * monster.cell.distance(fight.hero) for monster in fight.monsters)
        living = sum(monster.alive.astype(jnp.float32) for monster in fight.monsters)
        return self.hero_game.progress(state) | {"distance": total / jnp.maximum(living, 1)}

    def imagine(self, state: HiveState, key: Key[Array, ""]) -> HiveState:
        return swarm_observation.imagine(state, self.rules, key)
