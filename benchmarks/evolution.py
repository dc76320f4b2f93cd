"""Evolution of the swarm's weights."""

import random
import time

import numpy as np

import hive_jax
from benchmarks.timing import Figures, peak_gigabytes
from mousehive.targets import TARGETS
from policy_jax import EvolutionSettings, Purpose, evolve
from policy_jax.evolution.fitness import GameFitness
from policy_jax.randomness import root_key
from tests.reference import genetic

SWARM, GAMES = TARGETS["swarm"], 32
LOWER, UPPER = np.array(SWARM.bounds).T


def _fitness(games: int = GAMES) -> GameFitness:
    game = hive_jax.HiveGame()
    return SWARM.fitness(game, hive_jax.minimax(game), games)


def genetic_algorithm() -> Figures:
    fitness = _fitness()
    result = evolve(fitness, LOWER, lower=LOWER, upper=UPPER, maximise=False)
    rng, began = random.Random(0), time.perf_counter()
    genetic.evolve(hive_jax.RANDOM_MAPS, rng, generations=3)
    python = (time.perf_counter() - began) * 25 / 3
    return {
        "seconds for 16,000 games": result.seconds,
        "seconds to compile": result.compile_seconds,
        "plain Python, scaled from 3 generations of 25": python,
        "ratio": python / result.seconds,
        "% of env-steps in live games": 100 * fitness.live_steps / fitness.env_steps,
    }


def generation(size: int, games: int = GAMES) -> Figures:
    fitness, settings = _fitness(games), EvolutionSettings(population=size, generations=1)
    seconds = evolve(fitness, LOWER, settings, lower=LOWER, upper=UPPER, maximise=False).seconds
    return {
        f"population {size:,}: microseconds a game": 1e6 * seconds / (size * games),
        f"population {size:,}: % live": 100 * fitness.live_steps / fitness.env_steps,
    }


def generation_on_one_core() -> Figures:
    return generation(2048)


def large_populations() -> Figures:
    return (
        generation(1000) | generation(2048) | generation(10_000) | generation(100_000) | {"peak GB": peak_gigabytes()}
    )


def algorithms() -> Figures:
    """The held-out gain over the default swarm, after 16,000 games, for five seeds."""
    fitness, judge = _fitness(), _fitness(8192)
    figures: Figures = {}
    default = np.array(SWARM.default(fitness.game))
    for algorithm in "ga", "cma-es", "openai-es", "random":
        settings, gains = EvolutionSettings(algorithm=algorithm), []
        for seed in range(5):
            best = evolve(fitness, default, settings, lower=LOWER, upper=UPPER, maximise=False, seed=seed).best
            before, after = judge(np.array([default, best], np.float32), root_key(seed, Purpose.EVALUATION))
            gains.append(100 * (1 - after / before))
        figures |= {f"{algorithm}: % gain, {pick.__name__}": float(pick(gains)) for pick in (np.median, min, max)}
    return figures
