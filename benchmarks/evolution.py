"""Evolution of the swarm's weights, and of a network's. On a GPU: python -m benchmarks.evolution"""

import json
import random
import time
from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from jaxtyping import PyTree

import hive_jax
import mousehive
from benchmarks.timing import Figures, peak_gigabytes, seconds
from mousehive.table import targets
from policy_jax import EvolutionSettings, Purpose, devices, evolve, rollout
from policy_jax.evolution.fitness import GameFitness, PopulationFitness
from policy_jax.evolution.networks import NetworkFitness
from policy_jax.evolution.search import WeightSearch
from policy_jax.randomness import root_key
from tests.reference import genetic

SWARM, GAMES = targets()["swarm"], 32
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
    taken = evolve(fitness, LOWER, settings, lower=LOWER, upper=UPPER, maximise=False).seconds
    return {
        f"population {size:,}: microseconds a game": 1e6 * taken / (size * games),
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


def _one_generation(fitness: PopulationFitness, start: PyTree, settings: EvolutionSettings) -> Callable[[], PyTree]:
    """Compiled, and with the update."""
    mesh = devices.job_mesh()
    search = WeightSearch(fitness, start, settings, mesh)
    search.generations_per_call = 1
    state = jax.device_put(search.init(), jax.NamedSharding(mesh, jax.P()))
    with devices.compiling_for(mesh, settings.generations * search.turns):
        return partial(search.lower(state, np.int32(1)).compile(), state, np.int32(1))


def swarm_games_per_second(population: int, games: int) -> float:
    fitness = _fitness(games)
    start = np.array(SWARM.default(fitness.game))
    return population * games / seconds(_one_generation(fitness, start, EvolutionSettings(population=population)), 0.3)


def eggroll(population: int = 65_536, precision: str = "float32") -> Figures:
    """One whole generation of the hive's network, update included, beside a rollout of as many games."""
    game = hive_jax.HiveGame()
    policy = mousehive.load_policy("transformer", game, precision=precision)
    fitness = NetworkFitness(game, policy, 1, lambda params: policy.params | {"params": params})
    settings = EvolutionSettings(algorithm="eggroll", population=population, sigma=0.01)
    generation = _one_generation(fitness, policy.params["params"], settings)
    if devices.is_cpu(devices.job_mesh()):  # one generation takes long enough to time
        began = time.perf_counter()
        jax.block_until_ready(generation())
        evolving, rollouts = time.perf_counter() - began, 1
    else:
        evolving, rollouts = seconds(generation), 3
    device_memory = jax.local_devices()[0].memory_stats()
    peak = device_memory["peak_bytes_in_use"] / 1e9 if device_memory else peak_gigabytes()
    playing = float(np.median([rollout(game, policy, population).seconds for _ in range(rollouts)]))
    return {
        "games/s in a generation": population / evolving,
        "games/s in a rollout": population / playing,
        "% of a rollout's speed": 100 * playing / evolving,
        "peak GB": peak,
    }


if __name__ == "__main__":
    for precision in "float32", "bfloat16":
        print(precision, json.dumps(eggroll(precision=precision)), flush=True)
