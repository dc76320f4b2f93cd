"""The one loop that starts or resumes any search, logs it, and saves it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PyTree

from mousehive_core.errors import UserError
from mousehive_core.files import local_path
from policy_jax import devices, hosts
from policy_jax.batching import take
from policy_jax.evolution.fitness import on_mesh
from policy_jax.evolution.state import History, SearchState, Stop, load, save
from policy_jax.loops import even_share, scan_first
from policy_jax.resuming import held

OnGeneration: TypeAlias = Callable[[int, float, float], object]
CHECKPOINT_SECONDS, MAX_GENERATIONS_PER_CALL = 2, 16
STOP_REASONS = {
    Stop.NO_SPREAD: "converged: its spread is negligible",
    Stop.ILL_CONDITIONED: "converged: its covariance is ill-conditioned",
    Stop.FLAT: "converged: its fitness is flat",
    Stop.OVERFLOW: "overflowed: its weights, spread or fitness grew too large, so try bounds or smaller steps",
}


class Search(ABC):
    """What `run_search` drives. Its state stays on the devices, where a call runs many generations.

    Attributes:
        games, turns: the most that one generation plays.
    """

    history_columns = 2

    def __init__(self, mesh: Mesh, generations: int, games: int, turns: int) -> None:
        self.mesh, self.generations, self.games, self.turns = mesh, generations, games, turns
        # An accelerator plays all of a call's generations, needed or not, so they are shared evenly among the calls.
        most = min(max(devices.tuning(mesh).jobs_per_call // games, 1), MAX_GENERATIONS_PER_CALL)
        self.generations_per_call = even_share(generations, most)

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """What must be the same for it to resume, as JSON data."""

    @abstractmethod
    def init(self, seed: int) -> SearchState:
        """The state before the first generation."""

    @abstractmethod
    def generation(self, state: SearchState) -> tuple[SearchState, PyTree]:
        """The next state, and what the population scored. It goes no further after a stop, or if all scores are NaN."""

    @abstractmethod
    def log(self, scored: PyTree) -> list[float]:
        """On the host: a generation's row of the history, which begins with its best and its mean fitness."""

    @abstractmethod
    def answer(self, state: SearchState) -> PyTree:
        """On the host: what it has found."""

    def lower(self, state: SearchState, count: Any) -> jax.stages.Lowered:
        """The program that runs `count` generations, up to `generations_per_call`, and stacks what they scored."""

        def generations(state: SearchState, count: jax.Array) -> tuple[SearchState, PyTree]:
            numbers = jnp.arange(self.generations_per_call)
            return scan_first(count, lambda state, _: self.generation(state), state, numbers)

        return on_mesh(generations, self.mesh).lower(state, count)

    def compile(self, state: SearchState) -> Callable[[SearchState, Any], tuple[SearchState, PyTree]]:
        return self.lower(state, np.int32(0)).compile()

    def from_host(self, generation: Callable[[SearchState], tuple[SearchState, PyTree]]) -> Callable[..., Any]:
        """What `compile` returns for a generation that the host steps through: a call then runs just one."""
        self.generations_per_call = 1

        def generations(state: SearchState, _: Any) -> tuple[SearchState, PyTree]:
            state, scored = generation(state)
            return state, take(scored, None)

        return generations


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


def run_search(
    search: Search,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    identity: dict[str, Any] | None = None,
    on_generation: OnGeneration | None = None,
) -> Evolved:
    """Runs a search to its end. The arguments are those of `evolve`."""
    began, columns = time.perf_counter(), search.history_columns
    with devices.compiling_for(search.mesh, search.generations * search.turns), ExitStack() as locks:
        state, history = jax.device_get(search.init(seed)), np.zeros((0, columns))
        if not state.is_finite():
            raise UserError("the first generation overflows float32: use a smaller sigma")
        with hosts.first_host_first():
            path = local_path(checkpoint) if checkpoint and hosts.is_first() else None
            if path:
                whole_identity = search.identity() | (identity or {}) | {"seed": seed}
                locks.enter_context(held(path, is_file=True))
            if path and path.exists():
                state, history = load(path, whole_identity, state, columns)
            if len(history) > search.generations:
                raise UserError(f"{path} has already run {len(history):,} generations, past {search.generations:,}")
        state = hosts.from_first(state)
        rows = hosts.from_first(np.resize(history, (state.generation, columns))).tolist()
        stop = Stop(int(state.stop))
        state = hosts.put(state, jax.NamedSharding(search.mesh, jax.P()))
        is_over = stop != Stop.NONE or len(rows) == search.generations
        if not is_over:
            generations = search.compile(state)

        ready = saved = time.perf_counter()
        while not is_over:
            first = len(rows)
            count = min(search.generations_per_call, search.generations - first)
            state, scored = generations(state, np.int32(count))
            code, reached, scored = jax.device_get((state.stop, state.generation, scored))
            rows += [search.log(take(scored, number)) for number in range(reached - first)]
            stop = Stop(int(code))
            is_all_nan = stop == Stop.NONE and reached < first + count
            is_over = stop != Stop.NONE or is_all_nan or reached == search.generations
            # Every device has the whole state, so saving takes no collective and may go by this host's clock.
            if path and rows and (is_over or time.perf_counter() - saved > CHECKPOINT_SECONDS):
                save(path, whole_identity, state, np.array(rows))
                saved = time.perf_counter()
            if on_generation:
                for generation in range(first, reached):
                    on_generation(generation, *rows[generation][:2])
            if is_all_nan:
                raise UserError(f"every individual's fitness was NaN in generation {reached}")
    return Evolved(
        best=search.answer(jax.device_get(state)),
        history=np.array(rows),
        seconds=time.perf_counter() - ready,
        compile_seconds=ready - began,
        converged=stop not in (Stop.NONE, Stop.OVERFLOW),
        stopped=STOP_REASONS.get(stop),
    )
