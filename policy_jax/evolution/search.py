"""A search as one program: its state stays on the devices, and a call runs many generations."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, PyTree, UInt32

from mousehive_core.errors import UserError
from policy_jax import devices
from policy_jax.batching import select
from policy_jax.evolution.algorithms import LARGEST, Algorithm, Costs, Genes, Space, Stop, make_algorithm
from policy_jax.evolution.fitness import FunctionFitness, PopulationFitness, Totals, on_mesh
from policy_jax.evolution.populations import LowRankPopulation, member
from policy_jax.evolution.settings import EvolutionSettings
from policy_jax.loops import even_share, scan_first
from policy_jax.randomness import Purpose, root_key

Fitness: TypeAlias = Callable[[PyTree, Key[Array, ""]], Float[ArrayLike, ""]] | PopulationFitness
MAX_GENES = 500_000_000  # in one population: 2 GB
MAX_GENERATIONS_PER_CALL = 16


class SearchState(NamedTuple):
    """The space and the keys are here, not in the program, so that another seed or start compiles nothing.

    Attributes:
        key_data: the root keys of the algorithm and of the games.
        algorithm: the algorithm's own state.
        best: the answer so far.
        generation: how many have been evaluated.
        flat_generations: for how many in a row every individual has had the same fitness.
        stop: a `Stop`.
    """

    space: Space
    key_data: UInt32[Array, "2 words"]
    algorithm: PyTree
    best: Genes
    generation: Int[Array, ""]
    flat_generations: Int[Array, ""]
    stop: Int[Array, ""]


@contextmanager
def _in_float32() -> Iterator[None]:
    """The algorithms' arithmetic, whatever the user's JAX settings. evosax relies on rank promotion."""
    with jax.enable_x64(False), jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
        yield


def _space(start: PyTree, lower: PyTree, upper: PyTree) -> Space:
    def flat(bound: PyTree) -> np.ndarray:
        per_leaf = jax.tree.broadcast(bound, start)
        filled = jax.tree.map(lambda value, leaf: np.full(leaf.shape, value, np.float32).ravel(), per_leaf, start)
        return np.concatenate(jax.tree.leaves(filled))

    lower, upper = flat(lower), flat(upper)
    is_ordered = lower <= upper
    if not is_ordered.all():
        gene = is_ordered.argmin()
        raise UserError(f"the bounds of weight {gene} are crossed: {lower[gene]:g} to {upper[gene]:g}")
    genes = np.clip(flat(start), lower, upper)
    is_finite = np.isfinite(genes)
    if not is_finite.all():
        gene = is_finite.argmin()
        raise UserError(f"weight {gene} must start as a finite number, not {genes[gene]}")
    return Space(*jax.device_put((genes, lower, upper)))


def _is_finite(tree: PyTree) -> Bool[Array, ""]:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def generations_per_call(mesh: Mesh, games: int, generations: int) -> int:
    """An accelerator plays all of a call's generations, needed or not, so they are shared evenly among the calls."""
    most = min(max(devices.tuning(mesh).jobs_per_call // games, 1), MAX_GENERATIONS_PER_CALL)
    return even_share(generations, most)


class Search:
    """What `evolve` drives. Nothing runs on `mesh` until `generations` is called, so it can be compiled for any.

    Attributes:
        generations: `(state, count) -> (state, totals)`, jitted. It runs `count` generations, at most
            `generations_per_call`. It goes no further once the search stops, or if every fitness is NaN.
    """

    history_columns = 2

    def __init__(
        self,
        fitness: Fitness,
        start: PyTree,
        settings: EvolutionSettings,
        mesh: Mesh,
        *,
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
        self.settings, self.mesh, self.maximise = settings, mesh, maximise
        self.space = _space(start, lower, upper)
        _, self.unravel = ravel_pytree(start)
        with _in_float32():
            self._algorithm = self._make_algorithm()
        self.generations_per_call = generations_per_call(
            mesh, settings.population * self.fitness.games, settings.generations
        )
        self.generations = on_mesh(self._generations, mesh)

    def _make_algorithm(self) -> Algorithm:
        if self.settings.algorithm != "eggroll":
            return make_algorithm(self.settings, self.space)
        from policy_jax.evolution.eggroll import Eggroll  # Optax is slow to import

        if np.isfinite([self.space.lower, self.space.upper]).any():
            raise UserError("eggroll is for weights without bounds, such as a network's: use openai-es")
        return Eggroll(self.settings, self.space, self.unravel)

    def _algorithm_in(self, space: Space) -> Algorithm:
        return self._algorithm._replace(space=space)

    def identity(self) -> dict[str, Any]:
        """What must be the same for a search to resume."""
        space = zlib.crc32(np.stack(self.space).tobytes())
        return self.settings.model_dump(exclude={"generations"}) | {
            "maximise": self.maximise,
            "start and bounds": space,
        }

    def history(self, totals: Totals) -> Float[np.ndarray, "generations 2"]:
        """Each generation's best fitness, and the mean of those that are finite."""
        rows = []
        for scores in self.fitness.read(totals):
            best = np.nanmax(scores) if self.maximise else np.nanmin(scores)
            finite = scores[np.isfinite(scores)]
            rows.append((best, finite.mean() if len(finite) else best))
        return np.reshape(rows, (-1, 2))

    def init(self, seed: int = 0, stream: int = 0) -> SearchState:
        """Searches with one seed share no draw if their streams differ."""

        @jax.jit
        def first_state(space: Space, keys: list[Key[Array, ""]]) -> SearchState:
            algorithm = self._algorithm_in(space).init(jax.random.fold_in(keys[0], 0))
            state = SearchState(
                space=space,
                key_data=jax.random.key_data(jnp.stack(keys)),
                algorithm=algorithm,
                best=space.start,
                generation=jnp.int32(0),
                flat_generations=jnp.int32(0),
                stop=jnp.int32(Stop.NONE),
            )
            return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)  # no weak types

        keys = [root_key(seed, Purpose.OPTIMISER), root_key(seed, Purpose.TUNING)]
        if stream:  # counted down from the top, since generations are folded in from 0
            keys = [jax.random.fold_in(key, 2**32 - stream) for key in keys]
        with _in_float32():
            return first_state(self.space, keys)

    def _generations(self, state: SearchState, count: Int[Array, ""]) -> tuple[SearchState, Totals]:
        numbers = jnp.arange(self.generations_per_call)
        return scan_first(count, lambda state, _: self.generation(state, self.fitness), state, numbers)

    def generation(self, state: SearchState, fitness: PopulationFitness) -> tuple[SearchState, Totals]:
        """Inside `shard_map`: one generation."""
        totals = fitness.totals(*self.ask(state), self.mesh)
        return self.tell(state, totals, fitness), totals

    def ask(self, state: SearchState) -> tuple[PyTree, Key[Array, ""]]:
        """The next population, and the key of its games."""
        games = jax.random.wrap_key_data(state.key_data[1])
        games = jax.random.fold_in(games, state.generation if self.settings.fresh_games else 0)
        with _in_float32():
            population = self._algorithm_in(state.space).population(state.algorithm)
        if not isinstance(population, LowRankPopulation):
            population = jax.vmap(self.unravel)(population)
        return population, games

    def tell(self, state: SearchState, totals: Totals, fitness: PopulationFitness) -> SearchState:
        """Inside `shard_map`: the state after the population of `ask` has scored these totals."""
        scores = jnp.asarray(fitness.scores(totals), jnp.float32)
        with _in_float32():
            after = self._advance(state, -scores if self.maximise else scores)
        return select((state.stop == Stop.NONE) & ~jnp.isnan(scores).all(), after, state)

    def _advance(self, state: SearchState, raw_costs: Costs) -> SearchState:
        algorithm, generation = self._algorithm_in(state.space), state.generation + 1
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
