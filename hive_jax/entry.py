"""The hive game's rows in the table of games: the hero's, and the swarm's."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hive_jax.game import HiveGame, swarm_game
from hive_jax.maps import Map
from hive_jax.policies.baselines import random_player, random_swarm, weighted_swarm
from hive_jax.policies.minimax import MAX_WEIGHT, HeroWeights, minimax
from hive_jax.policies.scripted import ambush, camper, guard
from hive_jax.render import HiveView, SwarmView
from hive_jax.rules import CONTEST, FIXED_MAP, RANDOM_MAPS
from hive_jax.state import HiveState
from hive_jax.swarm import hundredths
from policy_jax.entry import Entry, Target
from policy_jax.evaluation.episodes import EpisodeState
from policy_jax.evolution.fitness import Trial
from policy_jax.game import Game, Outcome, SearchConfig
from policy_jax.policy import Policy
from policy_jax.render.viewing import counted


def _with_swarm(game: HiveGame, weights: Any, **settings: Any) -> tuple[HiveGame, Policy]:
    changed = game.with_rules(replace(game.rules, swarm_weights=tuple(weights)))
    return changed, minimax(changed, **settings)


def _turns_to_defeat(game: Game, outcomes: Outcome) -> Int[Array, " games"]:
    return jnp.where(outcomes.ending == game.endings.index("defeat"), outcomes.turns, game.max_turns)


def _against_swarms(_: Game, episodes: EpisodeState, weights: Float[Array, "envs 3"]) -> HiveState:
    return episodes.state._replace(swarm_weights=hundredths(weights))


def _with_hero(game: HiveGame, weights: list[int], **settings: Any) -> tuple[HiveGame, Policy]:
    return game, minimax(game, HeroWeights(*weights), **settings)


def _fighting_rules(game: Game) -> list[str]:
    rules = game.rules
    ending = "the swarm wins" if rules.zero_sum else "neither side wins"
    return [
        "In each turn the hero moves, fires, takes the gem that it stands on, or waits. Then the monsters move.",
        f"The hero has {rules.hp} HP (health), and each monster that ends up beside it takes {rules.damage} of that.",
        f"It has {counted(rules.ammo, 'shot')}. One hits the nearest monster within {counted(rules.range, 'cell')}, "
        f"and a monster dies of {counted(rules.monster_health, 'hit')}.",
        f"The hero sees {counted(rules.vision, 'cell')} far. Monsters see {rules.monster_vision}, and share the news.",
        f"After {counted(rules.max_turns, 'turn')} the time is out, and {ending}. "
        + ("Every game is on the same map." if rules.map else "Each game has a new map."),
        f"The opponent is {game.opponent_name}.",
    ]


def _about_the_hero(game: Game) -> list[str]:
    return ["The hero must take the gem and carry it to the exit, while monsters hunt it.", *_fighting_rules(game)]


def _about_the_swarm(game: Game) -> list[str]:
    if game.rules.zero_sum:
        return ["The monsters must keep the hero from carrying the gem to the exit.", *_fighting_rules(game)]
    aim = "The monsters must defeat the hero before it carries the gem to the exit."
    return [aim, *_fighting_rules(game), "A victory scores the number of turns that are left."]


SWARM = Target(
    game=HiveGame.name,
    names=("pursuit", "separation", "aggression"),
    default=lambda game: game.rules.swarm_weights,
    bounds=((0.1, 5.0), (0.1, 3.0), (0.1, 5.0)),
    label="mean turns to defeat the hero",
    maximise=False,
    tidy=lambda weights: [value / 100 for value in hundredths(jnp.asarray(weights)).tolist()],
    setup=_with_swarm,
    trial=Trial(_turns_to_defeat, opening=_against_swarms),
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
    trial=Trial(params=lambda weights: HeroWeights(*jnp.round(weights).T)),
    settings={"games": 512, "population": 40, "mutation_sd": 4.0, "mutation_rate": 0.3},
    policy_settings=("depth",),
)

ENTRY = Entry(
    game=HiveGame,
    rule_sets={"random": RANDOM_MAPS, "fixed": FIXED_MAP, "contest": CONTEST},
    policies={"minimax": minimax, "random": random_player},
    view=HiveView,
    about=_about_the_hero,
    checkpoints={"random": "hive", "any swarm": "hive-robust", "contest": "contest-hero"},
    checkpoint_for=lambda game: "contest-hero" if game.rules.zero_sum else "hive",
    lookahead=SearchConfig(candidates=4, futures=1, simulations=16, prior_weight=0.01),
    rule_files={"map": Map.load},
    targets={"swarm": SWARM, "hero": HERO},
)
SWARM_ENTRY = Entry(
    game=swarm_game,
    rule_sets=ENTRY.rule_sets,
    policies={"weighted": weighted_swarm, "random": random_swarm, "camper": camper, "guard": guard, "ambush": ambush},
    view=SwarmView,
    about=_about_the_swarm,
    checkpoints={"random": "swarm", "contest": "contest-swarm"},
    checkpoint_for=lambda game: "contest-swarm" if game.rules.zero_sum else "swarm",
    lookahead=SearchConfig(candidates=4, futures=2, prior_weight=0.03),
    rule_files=ENTRY.rule_files,
)
