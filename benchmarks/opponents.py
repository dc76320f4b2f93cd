"""What it costs to bind an opponent."""

from functools import partial

import jax

import hive_jax
from benchmarks.timing import Figures, seconds
from policy_jax.evaluation.rollouts import sample_turns

BATCH = 8192


def bound_opponents() -> Figures:
    plain, swarm = hive_jax.HiveGame(), hive_jax.swarm_game()
    games = {
        "the hero's plain game": (plain, hive_jax.minimax(plain)),
        "the same swarm, bound": (plain.against(plain.default_opponent), hive_jax.minimax(plain)),
        "the swarm's game against minimax": (swarm, hive_jax.weighted_swarm(swarm)),
    }
    keys, figures = jax.random.split(jax.random.key(0), BATCH), {}
    for name, (game, player) in games.items():
        inputs = jax.device_put(sample_turns(game, player, BATCH))
        figures[f"{name}, steps/s"] = BATCH / seconds(partial(jax.jit(jax.vmap(game.step)), *inputs, keys))
    return figures
