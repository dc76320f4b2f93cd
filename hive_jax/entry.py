"""The hive game's rows in the table of games: the hero's, and the swarm's."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hive_jax.game import HiveGame, swarm_game
from hive_jax.maps import Map
from hive_jax.policies.baselines import minimax, random_player
from hive_jax.policies.minimax import MAX_WEIGHT, HeroWeights
from hive_jax.policies.swarms import random_swarm, weighted_swarm
from hive_jax.render import HiveView, SwarmView
from hive_jax.rules import FIXED_MAP, RANDOM_MAPS
from hive_jax.state import HiveState
from hive_jax.swarm import hundredths
from policy_jax.entry import Entry, Target, wins
from policy_jax.evolution.fitness import GameFitness
from policy_jax.game import Outcome, SearchConfig
from policy_jax.policy import Policy


def _with_swarm(game: HiveGame, weights: Any, **settings: Any) -> tuple[HiveGame, Policy]:
    changed = HiveGame(replace(game.rules, swarm_weights=tuple(weights)))
    return changed, minimax(changed, **settings)


def _swarm_fitness(game: HiveGame, policy: Policy, games: int) -> GameFitness:
    def turns_to_defeat(outcomes: Outcome) -> Int[Array, " games"]:
        return jnp.where(outcomes.ending == game.endings.index("defeat"), outcomes.turns, game.max_turns)

    def against(states: HiveState, weights: Float[Array, "envs 3"]) -> HiveState:
        return states._replace(swarm_weights=hundredths(weights))

    return GameFitness(game, policy, games, turns_to_defeat, lambda _: policy.params, against)


def _with_hero(game: HiveGame, weights: list[int], **settings: Any) -> tuple[HiveGame, Policy]:
    return game, minimax(game, HeroWeights(*weights), **settings)


def _hero_fitness(game: HiveGame, policy: Policy, games: int) -> GameFitness:
    return GameFitness(game, policy, games, wins, params=lambda weights: HeroWeights(*jnp.round(weights).T))


SWARM = Target(
    game=HiveGame.name,
    names=("pursuit", "separation", "aggression"),
    default=lambda game: game.rules.swarm_weights,
    bounds=((0.1, 5.0), (0.1, 3.0), (0.1, 5.0)),
    label="mean turns to defeat the hero",
    maximise=False,
    tidy=lambda weights: [value / 100 for value in hundredths(jnp.asarray(weights)).tolist()],
    setup=_with_swarm,
    fitness=_swarm_fitness,
    policy_settings=("depth",),
)
HERO = Target(
    game=HiveGame.name,
    names=HeroWeights._fields,
    default=lambda _: HeroWeights(),
    bounds=((1, MAX_WEIGHT), (0, MAX_WEIGHT), (0, MAX_WEIGHT), (0, MAX_WEIGHT)),
    label="win rate",
    maximise=True,
    tidy=lambda weights: np.round(weights).astype(int).tolist(),
    setup=_with_hero,
    fitness=_hero_fitness,
    settings={"games": 512, "population": 40, "mutation_sd": 4.0, "mutation_rate": 0.3},
    policy_settings=("depth",),
)

ENTRY = Entry(
    game=HiveGame,
    rule_sets={"random": RANDOM_MAPS, "fixed": FIXED_MAP},
    policies={"minimax": minimax, "random": random_player},
    view=HiveView,
    checkpoints={"random": "hive", "any swarm": "hive-robust"},
    lookahead=SearchConfig(candidates=4, futures=1, simulations=16, prior_weight=0.01),
    rule_files={"map": Map.load},
    targets={"swarm": SWARM, "hero": HERO},
)
SWARM_ENTRY = Entry(
    game=swarm_game,
    rule_sets=ENTRY.rule_sets,
    policies={"weighted": weighted_swarm, "random": random_swarm},
    view=SwarmView,
    checkpoints={"random": "swarm"},
    lookahead=SearchConfig(candidates=4, futures=2, prior_weight=0.03),
    rule_files=ENTRY.rule_files,
)
