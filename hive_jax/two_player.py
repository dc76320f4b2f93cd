"""The hive game with both sides open: the hero moves first, and the swarm, as one mind, second."""

from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key

from hive_jax import features, swarm_observation
from hive_jax.game import HiveGame
from hive_jax.policies.baselines import minimax
from hive_jax.policies.swarms import weighted_swarm
from hive_jax.rules import RANDOM_MAPS, Rules
from hive_jax.state import STAY, STEPS, HiveState, Memory
from hive_jax.swarm import swarm_obeys
from mousehive_core.grammar import Grammar
from policy_jax.checks import check_one_game
from policy_jax.game import Features, Game, Outcome
from policy_jax.policy import Act, Policy
from policy_jax.two_player import FIRST, SECOND, Side, TwoPlayerGame


@lru_cache
def _one_step_each(monsters: int) -> Grammar:
    return Grammar(np.zeros((1, len(STEPS)), np.int8), np.ones((monsters, len(STEPS)), bool))


@dataclass(frozen=True)
class SwarmSide:
    """An action is a step for each monster. The score is the turns left when the hero falls, which the GA maximises."""

    rules: Rules

    name: ClassVar[str] = "swarm"
    endings: ClassVar[tuple[str, ...]] = HiveGame.endings
    opponent_rules: ClassVar[tuple[str, ...]] = HiveGame.opponent_rules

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
        return HiveGame(self.rules).progress(state) | {"distance": total / jnp.maximum(living, 1)}

    def imagine(self, state: HiveState, key: Key[Array, ""]) -> HiveState:
        return swarm_observation.imagine(state, self.rules, key)


@dataclass(frozen=True)
class TwoPlayerHive(TwoPlayerGame):
    """Both sides read the same `HiveState`, whose `won` is the hero's."""

    rules: Rules = RANDOM_MAPS

    players: ClassVar[tuple[str, str]] = ("hero", "swarm")

    def side(self, side: int) -> Side:
        return HiveGame(self.rules) if side == FIRST else SwarmSide(self.rules)

    def one_player(self, side: int) -> Game:
        return HiveGame(self.rules) if side == FIRST else super().one_player(side)

    def default_player(self, side: int) -> Policy:
        game = self.one_player(side)
        return minimax(game) if side == FIRST else weighted_swarm(game)

    def start(self, key: Key[Array, ""]) -> HiveState:
        return HiveGame(self.rules).init(key)._replace(memory=Memory.blank())

    def draw(self, key: Key[Array, ""]) -> tuple[None, Key[Array, ""]]:
        """Only the players draw: a weighted swarm to break its ties."""
        return None, key

    def move(self, position: HiveState, side: int, action: Int[Array, " tokens"], dice: None) -> HiveState:
        game = HiveGame(self.rules)
        if side == FIRST:
            return game.hero_moves(position, action)
        after = game.end_turn(position, swarm_obeys(self.rules, position, action))
        return after._replace(invalid=((action < 0) | (action > STAY)).any())


def swarm_game(rules: Rules = RANDOM_MAPS, hero: Policy | Act | None = None) -> Game:
    """The swarm's one-player game, against minimax unless another hero is given."""
    game = TwoPlayerHive(rules)
    return game.one_player(SECOND) if hero is None else game.bind(SECOND, hero)
