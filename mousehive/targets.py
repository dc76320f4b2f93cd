"""What `evolve` can evolve, and how evolved weights become a game and a policy again."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

import hive_jax
import mouse_jax
from hive_jax.policies.minimax import MAX_WEIGHT
from hive_jax.swarm import hundredths
from mouse_jax.policies.planner import BLIND_WEIGHTS, DEFAULT_WEIGHTS, HIGHEST_WEIGHTS, LOWEST_WEIGHTS
from mousehive.table import change_rules
from policy_jax import Outcome, Policy
from policy_jax.evolution.fitness import GameFitness


@dataclass(frozen=True)
class Target:
    """A vector of named weights. `setup` and `fitness` also take the policy's settings, such as `depth`.

    Attributes:
        tidy: weights as the game really uses them, which is how they are stored.
        setup: `(game, weights) -> (game, policy)`, to play with one set of weights.
        fitness: `(game, policy, games) -> GameFitness`, to play with a set for each lane.
        settings: search settings that suit it better than the GA's defaults.
    """

    game: str
    names: tuple[str, ...]
    default: Callable[[Any], tuple]
    bounds: tuple[tuple[float, float], ...]
    label: str
    maximise: bool
    tidy: Callable[[Float[np.ndarray, " weights"]], list]
    setup: Callable[..., tuple[Any, Policy]]
    fitness: Callable[[Any, Policy, int], GameFitness]
    settings: dict[str, Any] = field(default_factory=dict)


def wins(outcomes: Outcome) -> Bool[Array, " games"]:
    return outcomes.won


def _swarm_fitness(game: hive_jax.HiveGame, policy: Policy, games: int) -> GameFitness:
    def turns_to_defeat(outcomes: Outcome) -> Int[Array, " games"]:
        return jnp.where(outcomes.ending == game.endings.index("defeat"), outcomes.turns, game.max_turns)

    def against(states: hive_jax.HiveState, weights: Float[Array, "lanes 3"]) -> hive_jax.HiveState:
        return states._replace(swarm_weights=hundredths(weights))

    return GameFitness(game, policy, games, turns_to_defeat, lambda _: policy.params, against)


def _against_swarm(game: hive_jax.HiveGame, weights: list[float], **settings: Any) -> tuple[Any, Policy]:
    changed: Any = change_rules(game, swarm_weights=tuple(weights))
    return changed, hive_jax.minimax(changed, **settings)


def _planner_target(build: Callable[..., Policy], default: mouse_jax.PlannerWeights) -> Target:
    return Target(
        game="mouse",
        names=mouse_jax.PlannerWeights._fields,
        default=lambda _: default,
        bounds=tuple(zip(LOWEST_WEIGHTS, HIGHEST_WEIGHTS, strict=True)),  # type: ignore[arg-type]
        label="win rate",
        maximise=True,
        tidy=lambda weights: np.round(np.asarray(weights, float), 3).tolist(),
        setup=lambda game, weights: (game, build(game, mouse_jax.PlannerWeights(*weights))),
        fitness=lambda game, policy, games: GameFitness(
            game, policy, games, wins, lambda weights: mouse_jax.PlannerWeights(*weights.T)
        ),
        settings={"algorithm": "cma-es", "games": 256, "population": 32, "sigma": 0.08, "fresh_games": True},
    )


TARGETS = {
    "swarm": Target(
        game="hive",
        names=("pursuit", "separation", "aggression"),
        default=lambda game: game.rules.swarm_weights,
        bounds=((0.1, 5.0), (0.1, 3.0), (0.1, 5.0)),
        label="mean turns to defeat the hero",
        maximise=False,
        tidy=lambda weights: [value / 100 for value in hundredths(jnp.asarray(weights)).tolist()],
        setup=_against_swarm,
        fitness=_swarm_fitness,
    ),
    "hero": Target(
        game="hive",
        names=hive_jax.HeroWeights._fields,
        default=lambda _: hive_jax.HeroWeights(),
        bounds=((1, MAX_WEIGHT), (0, MAX_WEIGHT), (0, MAX_WEIGHT), (0, MAX_WEIGHT)),
        label="win rate",
        maximise=True,
        tidy=lambda weights: np.round(weights).astype(int).tolist(),
        setup=lambda game, weights, **settings: (
            game,
            hive_jax.minimax(game, hive_jax.HeroWeights(*weights), **settings),
        ),
        fitness=lambda game, policy, games: GameFitness(
            game, policy, games, wins, lambda weights: hive_jax.HeroWeights(*jnp.round(weights).T)
        ),
        settings={"games": 512, "population": 40, "mutation_sd": 4.0, "mutation_rate": 0.3},
    ),
    "planner": _planner_target(mouse_jax.planner, DEFAULT_WEIGHTS),
    "blind-planner": _planner_target(mouse_jax.blind_planner, BLIND_WEIGHTS),
}
