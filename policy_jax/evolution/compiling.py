"""Turns a search into the function that runs its generations."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.sharding import PartitionSpec as P

from policy_jax import devices, hosts
from policy_jax.evolution.coevolution import Coevolution
from policy_jax.evolution.fitness import GameFitness, Totals, on_mesh
from policy_jax.evolution.search import Search, SearchState

Generations: TypeAlias = Callable[[SearchState, Any], tuple[SearchState, Totals]]
MAX_JOBS_FROM_HOST = 2**15  # in a generation; a larger search takes far longer to play than to compile


def compile_generations(search: Search | Coevolution, state: SearchState) -> Generations:
    """`search.generations` or, for a small search by games on CPUs, the same with the host between its parts.

    Such a search is mostly compiling. In parts, its games are a program of their own, which then plays the held-out
    games too.
    """
    if isinstance(search, Search) and isinstance(search.fitness, GameFitness):
        is_small = search.settings.population * search.fitness.games <= MAX_JOBS_FROM_HOST
        if is_small and search.settings.algorithm != "eggroll" and devices.tuning(search.mesh) is devices.CPU:
            return _in_parts(search, search.fitness, state)
    return search.generations.lower(state, np.int32(0)).compile()


def _in_parts(search: Search, fitness: GameFitness, state: SearchState) -> Generations:
    mesh = search.mesh

    def placed(totals: np.ndarray) -> jax.Array:
        return hosts.put(totals, jax.NamedSharding(mesh, P()))

    ask = on_mesh(search.ask, mesh)
    no_totals = placed(np.zeros((search.settings.population, 3), np.int32))
    lowered = on_mesh(partial(search.tell, fitness=fitness), mesh).lower(state, no_totals)
    with ThreadPoolExecutor(1) as background:  # tracing the games leaves all cores but one idle
        compiling = background.submit(lowered.compile)
        population, key = ask(state)
        fitness.compile_rows(population, key, mesh)
        tell = compiling.result()

    def generations(state: SearchState, count: int) -> tuple[SearchState, Totals]:
        totals = []
        for _ in range(count):
            population, key = ask(state)
            totals.append(fitness.rows(population, key, fitness.games, mesh).sum(1, np.int32))
            state = tell(state, placed(totals[-1]))
        return state, np.stack(totals)

    return generations
