"""The search for weights, which joins an algorithm to a fitness."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Key, PyTree

from mousehive_core.errors import UserError
from policy_jax import devices, hosts
from policy_jax.batching import select
from policy_jax.evolution import algorithms
from policy_jax.evolution.algorithms import LARGEST, Costs, SearchAlgorithm, Space
from policy_jax.evolution.engine import Evolved, OnGeneration, Search, run_search
from policy_jax.evolution.fitness import FunctionFitness, GameFitness, PopulationFitness, Scores, Totals, on_mesh
from policy_jax.evolution.populations import LowRankPopulation, member
from policy_jax.evolution.settings import EvolutionSettings
from policy_jax.evolution.state import SearchState, Stop
from policy_jax.identity import BEHAVIOUR, QUICK_TO_COMPILE
from policy_jax.randomness import Purpose, root_key

Fitness: TypeAlias = Callable[[PyTree, Key[Array, ""]], Float[ArrayLike, ""]] | PopulationFitness
MAX_GENES = 500_000_000  # in one population: 2 GB
MAX_GAMES_FROM_HOST = 2**15  # in a generation; a larger search takes far longer to play than to compile


@contextmanager
def _in_float32() -> Iterator[None]:
    """The algorithms' arithmetic, whatever the user's JAX settings. evosax relies on rank promotion."""
    with jax.enable_x64(False), jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
        yield


def _is_finite(tree: PyTree) -> Bool[Array, ""]:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


class WeightSearch(Search):
    """The arguments are those of `evolve`. Nothing runs on `mesh` yet, so it can be compiled for any."""

    def __init__(
        self,
        fitness: Fitness,
        start: PyTree,
        settings: EvolutionSettings,
        mesh: Mesh,
        lower: PyTree = -np.inf,
        upper: PyTree = np.inf,
        maximise: bool = True,
    ) -> None:
        start = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), start)
        genes = sum(leaf.size for leaf in jax.tree.leaves(start))
        if not genes:
            raise UserError("the start has no weights to evolve")
        if settings.algorithm != "eggroll" and settings.population * genes > MAX_GENES:
            raise UserError(
                f"population x weights is past the limit of {MAX_GENES:,}: use eggroll, or fewer individuals"
            )
        self.fitness = fitness if isinstance(fitness, PopulationFitness) else FunctionFitness(fitness)
        self.settings, self.maximise = settings, maximise
        self.space = Space.of(start, lower, upper)
        _, self.unravel = ravel_pytree(start)
        with _in_float32():
            self._algorithm = self._make_algorithm()
        games = settings.population * self.fitness.games
        super().__init__(mesh, settings.generations, games, games * self.fitness.max_turns)

    def _make_algorithm(self) -> SearchAlgorithm:
        settings, space = self.settings, self.space
        if settings.algorithm == "ga":
            return algorithms.GeneticAlgorithm(settings, space)
        if settings.algorithm == "random":
            return algorithms.RandomSearch(settings, space)
        if settings.algorithm != "eggroll":
            return algorithms.evolution_strategy(settings, space)
        from policy_jax.evolution.eggroll import Eggroll  # Optax is slow to import

        if np.isfinite([space.lower, space.upper]).any():
            raise UserError("eggroll is for weights without bounds, such as a network's: use openai-es")
        return Eggroll(settings, space, self.unravel)

    def identity(self) -> dict[str, Any]:
        settings, space = self.settings.model_dump(exclude={"generations"}), zlib.crc32(np.stack(self.space).tobytes())
        behaviour = {"fitness": self._sample_scores(self.fitness)} if isinstance(self.fitness, FunctionFitness) else {}
        return settings | {"maximise": self.maximise, "start and bounds": space, BEHAVIOUR: behaviour}

    def _sample_scores(self, fitness: FunctionFitness) -> list[float]:
        """What a user's function gives at a few fixed places, by which an edited one is told from it."""

        def score(space: Space, key: Key[Array, ""]) -> Float[ArrayLike, ""]:
            return fitness.function(self.unravel(space.sample(key, 1, self.settings.sigma)[0]), jax.random.clone(key))

        @partial(jax.jit, compiler_options=QUICK_TO_COMPILE)
        def scores(space: Space) -> Float[Array, " places"]:
            return jax.lax.map(partial(score, space), jax.random.split(root_key(0, Purpose.IDENTITY), 8))

        with jax.default_matmul_precision("highest"):
            return np.nan_to_num(np.array(scores(self.space), float), posinf=0, neginf=0).tolist()

    def init(self, seed: int = 0, stream: int = 0) -> SearchState:
        """Searches with one seed share no draw if their streams differ."""

        @jax.jit
        def first_state(space: Space, keys: list[Key[Array, ""]]) -> SearchState:
            algorithm = replace(self._algorithm, space=space).init(jax.random.fold_in(keys[0], 0))
            state = SearchState(space, jax.random.key_data(jnp.stack(keys)), algorithm, best=space.start)
            return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)  # no weak types

        keys = [root_key(seed, Purpose.OPTIMISER), root_key(seed, Purpose.TUNING)]
        if stream:  # counted down from the top, since generations are folded in from 0
            keys = [jax.random.fold_in(key, 2**32 - stream) for key in keys]
        with _in_float32():
            return first_state(self.space, keys)

    def generation(self, state: SearchState) -> tuple[SearchState, Totals]:
        totals = self.fitness.totals(*self.ask(state), self.mesh)
        return self.tell(state, self.fitness.scores(totals)), totals

    def log(self, scored: Totals) -> list[float]:
        scores = self.fitness.read(scored)
        best = np.nanmax(scores) if self.maximise else np.nanmin(scores)
        finite = scores[np.isfinite(scores)]
        return [best, finite.mean() if len(finite) else best]

    def answer(self, state: SearchState) -> PyTree:
        return self.unravel(state.best)

    def compile(self, state: SearchState) -> Callable[[SearchState, Any], tuple[SearchState, Totals]]:
        """A small search by games on CPUs is mostly compiling, so it shares one program with the held-out games."""
        fitness, mesh = self.fitness, self.mesh
        is_small = self.games <= MAX_GAMES_FROM_HOST and devices.tuning(mesh) is devices.CPU
        if not (is_small and isinstance(fitness, GameFitness)) or self.settings.algorithm == "eggroll":
            return super().compile(state)
        everywhere = partial(hosts.put, shardings=jax.NamedSharding(mesh, jax.P()))
        ask = on_mesh(self.ask, mesh)
        population, key = ask(state)
        fitness.chunked(population, fitness.games).compile(key)
        no_scores = everywhere(np.zeros(self.settings.population, np.float32))
        tell = on_mesh(self.tell, mesh).lower(state, no_scores).compile()

        def generation(state: SearchState) -> tuple[SearchState, Totals]:
            population, key = ask(state)
            totals = fitness.rows(population, key, fitness.games).sum(1)
            return tell(state, everywhere(fitness.scores(totals))), totals

        return self.from_host(generation)

    def ask(self, state: SearchState) -> tuple[PyTree, Key[Array, ""]]:
        """The next population, and the key of its games."""
        games = jax.random.wrap_key_data(state.key_data[1])
        games = jax.random.fold_in(games, state.generation if self.settings.fresh_games else 0)
        with _in_float32():
            population = replace(self._algorithm, space=state.space).population(state.algorithm)
        if not isinstance(population, LowRankPopulation):
            population = jax.vmap(self.unravel)(population)
        return population, games

    def tell(self, state: SearchState, scores: Scores) -> SearchState:
        """Inside `shard_map`: the state after the population of `ask` has got these scores."""
        scores = jnp.asarray(scores, jnp.float32)
        with _in_float32():
            after = self._advance(state, -scores if self.maximise else scores)
        return select((state.stop == Stop.NONE) & ~jnp.isnan(scores).all(), after, state)

    def _advance(self, state: SearchState, raw_costs: Costs) -> SearchState:
        algorithm, generation = replace(self._algorithm, space=state.space), state.generation + 1
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key_data[0]), generation)
        costs = jnp.where(jnp.isnan(raw_costs), jnp.inf, jnp.clip(raw_costs, -LARGEST, LARGEST))
        advanced, best = algorithm.advance(key, state.algorithm, costs)

        flat_generations = jnp.where(costs.min() == costs.max(), state.flat_generations + 1, 0)
        stop = algorithm.stop(advanced, flat_generations)
        only_seems_converged = (stop != Stop.NONE) & (abs(costs.min()) == LARGEST)
        is_finite = _is_finite((advanced, algorithm.population(advanced), best))
        stop = jnp.where(only_seems_converged | ~is_finite, Stop.OVERFLOW, stop)

        # A mean is never evaluated, so it cannot be trusted beside a fitness that is not finite, or after a stop.
        champion = ravel_pytree(member(algorithm.population(state.algorithm), costs.argmin()))[0]
        best = jnp.where(jnp.isfinite(raw_costs).all() & (stop == Stop.NONE), best, champion)
        if not self.settings.fresh_games:  # on other games, an earlier cost may only have been luck
            best = jnp.where(stop == Stop.NONE, best, algorithm.best_ever(state.algorithm, champion, costs.min()))
        return state._replace(
            algorithm=select(stop == Stop.NONE, advanced, state.algorithm),
            best=best,
            generation=generation,
            flat_generations=flat_generations,
            stop=stop,
        )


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
    on_generation: OnGeneration | None = None,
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
    search = WeightSearch(fitness, start, settings or EvolutionSettings(), devices.job_mesh(), lower, upper, maximise)
    return run_search(search, seed, checkpoint, identity, on_generation)
