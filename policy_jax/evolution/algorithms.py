"""Search algorithms over flat vectors of genes. All of them minimise a cost."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key, PyTree

from mousehive_core.errors import UserError
from policy_jax.evolution.populations import LowRankPopulation
from policy_jax.evolution.settings import EvolutionSettings
from policy_jax.evolution.state import Stop

Genes: TypeAlias = Float[Array, " genes"]
Population: TypeAlias = Float[Array, "population genes"]
Costs: TypeAlias = Float[Array, " population"]
MAX_CMA_GENES = 5_000
LARGEST, RESOLUTION = float(np.finfo(np.float32).max), float(np.finfo(np.float32).eps)
# Hansen's TolX and ConditionCov (https://arxiv.org/abs/1604.00772), and where evosax clips a covariance.
SMALLEST_SPREAD, MAX_CONDITION, MAX_VARIANCE = 1e-12, 1e14, 1e8


class Space(NamedTuple):
    """Where to search. A bound may be infinite."""

    start: Genes
    lower: Genes
    upper: Genes

    @classmethod
    def of(cls, start: PyTree, lower: PyTree, upper: PyTree) -> "Space":
        """Each bound is one number, or a pytree like `start`."""

        def flat(bound: PyTree) -> np.ndarray:
            pairs = zip(jax.tree.leaves(jax.tree.broadcast(bound, start)), jax.tree.leaves(start), strict=True)
            return np.concatenate([np.full(leaf.shape, value, np.float32).ravel() for value, leaf in pairs])

        lower, upper = flat(lower), flat(upper)
        is_ordered = lower <= upper
        if not is_ordered.all():
            gene = is_ordered.argmin()
            raise UserError(f"the bounds of weight {gene} are crossed: {lower[gene]:g} to {upper[gene]:g}")
        genes = np.clip(flat(start), lower, upper)
        if not np.isfinite(genes).all():
            gene = np.isfinite(genes).argmin()
            raise UserError(f"weight {gene} must start as a finite number, not {genes[gene]}")
        return cls(*jax.device_put((genes, lower, upper)))

    @property
    def is_bounded(self) -> Array:
        return jnp.isfinite(self.upper - self.lower)

    @property
    def scale(self) -> Genes:
        return jnp.where(self.is_bounded, self.upper - self.lower, 1)

    def clip(self, genes: Array) -> Array:
        return jnp.clip(genes, self.lower, self.upper)

    def sample(self, key: Key[Array, ""], count: int, sigma: float) -> Population:
        """Uniform within bounds, and normal around the start where there are none."""
        keys, shape = jax.random.split(key), (count, len(self.start))
        uniform = self.lower + self.scale * jax.random.uniform(keys[0], shape)
        return self.clip(jnp.where(self.is_bounded, uniform, self.start + sigma * jax.random.normal(keys[1], shape)))


@dataclass(frozen=True)
class SearchAlgorithm(ABC):
    settings: EvolutionSettings
    space: Space

    @abstractmethod
    def init(self, key: Key[Array, ""]) -> PyTree:
        """The state before the first generation."""

    @abstractmethod
    def population(self, state: PyTree) -> Population | LowRankPopulation:
        """The individuals to evaluate next."""

    @abstractmethod
    def advance(self, key: Key[Array, ""], state: PyTree, costs: Costs) -> tuple[PyTree, Genes]:
        """The next state, and the algorithm's answer if it had to stop now."""

    def stop(self, state: PyTree, flat_generations: Int[Array, ""]) -> Int[Array, ""]:
        """A `Stop`, given for how many generations in a row all costs have been equal."""
        return jnp.int32(Stop.NONE)

    def best_ever(self, state: PyTree, genes: Genes, cost: Float[Array, ""]) -> Genes:
        """These genes, unless the state remembers better ones."""
        return genes


class GeneticAlgorithm(SearchAlgorithm):
    """Elitism, tournament selection, single-point crossover and Gaussian mutation. Its state is its population."""

    def init(self, key: Key[Array, ""]) -> Population:
        return self.space.sample(key, self.settings.population, self.settings.sigma)

    def population(self, state: Population) -> Population:
        return state

    def advance(self, key: Key[Array, ""], state: Population, costs: Costs) -> tuple[Population, Genes]:
        settings, (size, genes) = self.settings, state.shape
        count = size - settings.elites
        pick_key, cut_key, rate_key, noise_key = jax.random.split(key, 4)

        picks = jax.random.randint(pick_key, (2, count, settings.tournament), 0, size)
        first, second = state[jnp.take_along_axis(picks, costs[picks].argmin(-1, keepdims=True), -1)[..., 0]]
        cuts = jax.random.randint(cut_key, (count, 1), 1, max(genes, 2))
        children = jnp.where(jnp.arange(genes) < cuts, first, second)
        mutates = jax.random.bernoulli(rate_key, settings.mutation_rate, children.shape)
        children += mutates * settings.mutation_sd * jax.random.normal(noise_key, children.shape)

        elites = state[jnp.argsort(costs, stable=True)[: settings.elites]]
        return jnp.concatenate([elites, self.space.clip(children)]), state[costs.argmin()]


class RandomSearch(GeneticAlgorithm):
    """Keeps its best individual, and draws all the others anew."""

    def advance(self, key: Key[Array, ""], state: Population, costs: Costs) -> tuple[Population, Genes]:
        best = state[costs.argmin()]
        return self.init(key).at[0].set(best), best


@dataclass(frozen=True)
class EvolutionStrategy(SearchAlgorithm):
    """An evosax strategy, working in units of each gene's range. Its answer is its mean."""

    strategy: Any
    params: Any

    def _genes(self, offsets: Array) -> Array:
        # Bounds reflect. Clipping would leave flat ground beyond them, where a strategy's spread runs away.
        space = self.space
        genes = space.start + space.scale * offsets
        reflected = space.upper - abs((genes - space.lower) % (2 * space.scale) - space.scale)
        return space.clip(jnp.where(space.is_bounded & (space.scale > 0), reflected, genes))

    def init(self, key: Key[Array, ""]) -> PyTree:
        init_key, ask_key = jax.random.split(key)
        state = self.strategy.init(init_key, jnp.zeros_like(self.space.start), self.params)
        state = state.replace(best_solution=state.mean, best_fitness=LARGEST)  # evosax starts with NaN and infinity
        return self.strategy.ask(ask_key, state, self.params)

    def population(self, state: PyTree) -> Population:
        return self._genes(state[0])

    def advance(self, key: Key[Array, ""], state: PyTree, costs: Costs) -> tuple[PyTree, Genes]:
        (offsets, inner), (tell_key, ask_key) = state, jax.random.split(key)
        inner, _ = self.strategy.tell(tell_key, offsets, jnp.nan_to_num(costs), inner, self.params)
        return self.strategy.ask(ask_key, inner, self.params), self._genes(inner.mean)

    def best_ever(self, state: PyTree, genes: Genes, cost: Float[Array, ""]) -> Genes:
        return jnp.where(cost <= state[1].best_fitness, genes, self._genes(state[1].best_solution))


class CovarianceAdaptation(EvolutionStrategy):
    def stop(self, state: PyTree, flat_generations: Int[Array, ""]) -> Int[Array, ""]:
        inner, space = state[1], self.space
        variances, axes = jnp.diag(inner.C), inner.std * inner.B * inner.D

        # A smaller step than this is lost in rounding, on its way from an offset to a gene.
        magnitude = abs(inner.mean) + jnp.where(space.is_bounded, 1, abs(self._genes(inner.mean)))
        negligible = RESOLUTION * magnitude + SMALLEST_SPREAD * self.settings.sigma
        # CMA-ES divides each step by its axis, so once an axis is lost in rounding it learns from noise.
        has_lost_an_axis = (abs(axes) <= RESOLUTION / 8 * abs(inner.mean)[:, None]).all(0).any()
        is_ill_conditioned = has_lost_an_axis | ((inner.D.max() / inner.D.min()) ** 2 > MAX_CONDITION)
        is_clipped = (inner.std >= self.params.std_max) | (variances.max() >= MAX_VARIANCE)
        has_only_grown = inner.std * inner.D.min() > self.settings.sigma
        reasons = {
            Stop.OVERFLOW: is_clipped | (is_ill_conditioned & has_only_grown),
            Stop.NO_SPREAD: (inner.std * jnp.sqrt(variances) <= negligible).all(),
            Stop.ILL_CONDITIONED: is_ill_conditioned,
            Stop.FLAT: flat_generations >= 10 + 30 * len(variances) // self.settings.population,
        }
        return jnp.select(list(reasons.values()), [jnp.int32(reason) for reason in reasons], jnp.int32(Stop.NONE))


def _ranks(costs: Costs) -> Float[Array, " population"]:
    """From 0, and averaged over ties. evosax's own has a branch, for which an accelerator waits on the host."""
    ordered = jnp.sort(costs)
    below, up_to = (jnp.searchsorted(ordered, costs, side, method="sort") for side in ("left", "right"))
    return (below + up_to - 1) / 2


def _recombination_weights(_: Population, costs: Costs, state: Any, params: Any) -> Float[Array, " population"]:
    return params.weights[_ranks(costs).astype(jnp.int32)]


def _centred_ranks(_: Population, costs: Costs, state: Any, params: Any) -> Float[Array, " population"]:
    return _ranks(costs) / (len(costs) - 1) - 0.5


def evolution_strategy(settings: EvolutionSettings, space: Space) -> EvolutionStrategy:
    import optax
    from evosax.algorithms import CMA_ES, Open_ES

    origin = jnp.zeros_like(space.start)
    if settings.algorithm == "cma-es":
        if len(origin) > MAX_CMA_GENES:
            raise UserError(f"cma-es takes at most {MAX_CMA_GENES:,} weights, not {len(origin):,}: use eggroll")
        cma = CMA_ES(settings.population, origin, fitness_shaping_fn=_recombination_weights)
        return CovarianceAdaptation(settings, space, cma, cma.default_params.replace(std_init=settings.sigma))
    optimizer, spread = optax.adam(settings.learning_rate), optax.constant_schedule(settings.sigma)
    strategy = Open_ES(
        settings.population, origin, optimizer=optimizer, std_schedule=spread, fitness_shaping_fn=_centred_ranks
    )
    return EvolutionStrategy(settings, space, strategy, strategy.default_params)
