"""The host's side of a search: it starts or resumes it, logs it, and saves it."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import PartitionSpec as P
from jaxtyping import PyTree

from mousehive_core.errors import UserError
from mousehive_core.files import local_path
from policy_jax import devices, hosts
from policy_jax.batching import take
from policy_jax.evolution import checkpoints
from policy_jax.evolution.algorithms import Stop
from policy_jax.evolution.checkpoints import History
from policy_jax.evolution.coevolution import Coevolution
from policy_jax.evolution.compiling import compile_generations
from policy_jax.evolution.search import Fitness, Search, SearchState
from policy_jax.evolution.settings import EvolutionSettings
from policy_jax.resuming import held

CHECKPOINT_SECONDS = 2
STOP_REASONS = {
    Stop.NO_SPREAD: "converged: its spread is negligible",
    Stop.ILL_CONDITIONED: "converged: its covariance is ill-conditioned",
    Stop.FLAT: "converged: its fitness is flat",
    Stop.OVERFLOW: "overflowed: its weights, spread or fitness grew too large, so try bounds or smaller steps",
}


@dataclass(frozen=True)
class Evolved:
    """The result of a search.

    Attributes:
        best: the last generation's best individual. For an evolution strategy it is the final mean or, if the
            search stopped by itself, the best individual that it met.
        history: each generation's best fitness, and the mean of those that are finite.
        seconds: time spent searching, without `compile_seconds`.
        converged: the search stopped because it could get no further.
        stopped: why the search stopped by itself, converged or overflowed; None if it could go on.
    """

    best: PyTree
    history: History
    seconds: float
    compile_seconds: float
    converged: bool = False
    stopped: str | None = None


def _resume(
    path: Path, run: dict[str, Any], first: SearchState, search: Search | Coevolution
) -> tuple[SearchState, History]:
    state, history = checkpoints.load(path, run, first, search.history_columns)
    generations = search.settings.generations
    if len(history) > generations:
        raise UserError(f"{path} has already run {len(history):,} generations, so it cannot end at {generations:,}")
    return state, history


def evolve(
    fitness: Fitness,
    start: PyTree,
    settings: EvolutionSettings | None = None,
    *,
    lower: PyTree = -np.inf,
    upper: PyTree = np.inf,
    maximise: bool = True,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    identity: dict[str, Any] | None = None,
    on_generation: Callable[[int, float, float], object] | None = None,
) -> Evolved:
    """Searches for the weights with the best fitness. In a job of several hosts, each must call this.

    Args:
        fitness: a JAX function of one individual and a key. Individuals are float32 pytrees like `start`.
            A NaN is worse than any other fitness.
        lower, upper: bounds, as one number or as a pytree like `start`.
        checkpoint: a file that the search keeps up to date, and resumes from if it exists. Only the first host
            reads or writes it.
        identity: anything else, as JSON data, that must be the same for a search to resume.
        on_generation: called with each generation's number, best fitness and mean fitness, a few at a time.
    """
    settings = settings or EvolutionSettings()
    search = Search(fitness, start, settings, devices.job_mesh(), lower=lower, upper=upper, maximise=maximise)
    return run_search(search, seed=seed, checkpoint=checkpoint, identity=identity, on_generation=on_generation)


def run_search(
    search: Search | Coevolution,
    *,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    identity: dict[str, Any] | None = None,
    on_generation: Callable[[int, float, float], object] | None = None,
) -> Evolved:
    """Runs a search to its end. The arguments are those of `evolve`."""
    began, settings, mesh = time.perf_counter(), search.settings, search.mesh
    state = jax.device_get(search.init(seed))
    history = np.zeros((0, search.history_columns))
    if not checkpoints.is_finite(state):
        raise UserError(f"the first generation overflows float32: use a smaller sigma than {settings.sigma:g}")
    run = search.identity() | (identity or {}) | {"seed": seed}

    with ExitStack() as locks:
        with hosts.first_host_first():
            path = local_path(checkpoint) if checkpoint and hosts.is_first() else None
            if path:
                locks.enter_context(held(path, is_file=True))
                if path.exists():
                    state, history = _resume(path, run, state, search)
        state = hosts.from_first(state)
        rows = list(hosts.from_first(np.resize(history, (state.generation, search.history_columns))))
        stop = Stop(int(state.stop))
        state = hosts.put(state, jax.NamedSharding(mesh, P()))
        is_over = stop != Stop.NONE or len(rows) == settings.generations
        if not is_over:
            generations = compile_generations(search, state)

        ready = saved = time.perf_counter()
        while not is_over:
            first = len(rows)
            count = min(search.generations_per_call, settings.generations - first)
            state, totals = generations(state, np.int32(count))
            code, reached, totals = jax.device_get((state.stop, state.generation, totals))
            rows += list(search.history(take(totals, slice(reached - first))))
            stop = Stop(int(code))
            is_all_nan = stop == Stop.NONE and reached < first + count
            is_over = stop != Stop.NONE or is_all_nan or reached == settings.generations
            # Every device has the whole state, so saving takes no collective and may go by this host's clock.
            if path and rows and (is_over or time.perf_counter() - saved > CHECKPOINT_SECONDS):
                checkpoints.save(path, run, state, np.array(rows))
                saved = time.perf_counter()
            if on_generation:
                for generation in range(first, reached):
                    on_generation(generation, *rows[generation][:2])
            if is_all_nan:
                raise UserError(f"every individual's fitness was NaN in generation {reached}")
    return Evolved(
        best=search.unravel(jax.device_get(state.best)),
        history=np.array(rows),
        seconds=time.perf_counter() - ready,
        compile_seconds=ready - began,
        converged=stop not in (Stop.NONE, Stop.OVERFLOW),
        stopped=STOP_REASONS.get(stop),
    )
