"""The mouse game's row in the table of games."""

from collections.abc import Callable

import numpy as np

from mouse_jax.features import privileged_features
from mouse_jax.game import MouseGame
from mouse_jax.maze import LEVEL_3
from mouse_jax.original_data import read_shards
from mouse_jax.policies.baselines import random_player, running_max
from mouse_jax.policies.planner import (
    BLIND_WEIGHTS,
    DEFAULT_WEIGHTS,
    HIGHEST_WEIGHTS,
    LOWEST_WEIGHTS,
    PlannerWeights,
    blind_planner,
    planner,
)
from mouse_jax.render import MouseView
from mouse_jax.rules import ORIGINAL, RULE_SETS
from policy_jax.entry import Entry, Importer, Target
from policy_jax.evolution.fitness import Trial
from policy_jax.game import SearchConfig
from policy_jax.policy import Policy


def _planner_target(build: Callable[..., Policy], default: PlannerWeights) -> Target:
    return Target(
        game=MouseGame.name,
        names=PlannerWeights._fields,
        default=lambda _: default,
        bounds=tuple(zip(LOWEST_WEIGHTS, HIGHEST_WEIGHTS, strict=True)),  # type: ignore[arg-type]
        label="win rate",
        maximise=True,
        tidy=lambda weights: np.round(np.asarray(weights, float), 3).tolist(),
        setup=lambda game, weights: (game, build(game, PlannerWeights(*weights))),
        trial=Trial(params=lambda weights: PlannerWeights(*weights.T)),
        settings={"algorithm": "cma-es", "games": 256, "population": 32, "sigma": 0.08, "fresh_games": True},
    )


def _checkpoint_for(game: MouseGame) -> str:
    if game.rules.maze != LEVEL_3:
        return "mouse-any"
    return "mouse-original" if game.rules.repeats == ORIGINAL.repeats else "mouse"


ENTRY = Entry(
    game=MouseGame,
    rule_sets=RULE_SETS,
    policies={"planner": planner, "blind-planner": blind_planner, "running-max": running_max, "random": random_player},
    view=MouseView,
    checkpoints={"standard": "mouse", "original": "mouse-original", "any maze": "mouse-any", "plain": "mouse-plain"},
    checkpoint_for=_checkpoint_for,
    lookahead=SearchConfig(
        candidates=6,
        futures=64,
        blind=False,
        prior_weight=0.002,
        privileged_features=privileged_features,
        temperature=2.0,
    ),
    targets={
        "planner": _planner_target(planner, DEFAULT_WEIGHTS),
        "blind-planner": _planner_target(blind_planner, BLIND_WEIGHTS),
    },
    importers=(Importer("a .pt file", (".pt",), ORIGINAL, read_shards),),
)
