"""Search algorithms over flat vectors of genes. All of them minimise a cost."""

from typing import Any, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key, PyTree

from mousehive_pi.errors import UserError
from policy_jax.evolution.settings import EvolutionSettings

Genes: TypeAlias = Float[Array, " genes"]
Population: TypeAlias = Float[Array, "population genes"]
Costs: TypeAlias = Float[Array, " population"]
MAX_CMA_GENES = 5_000


class Space(NamedTuple):
    """Where to search. A bound may be infinite."""

    start: Genes
    lower: Genes
    upper: Genes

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


class Algorithm(Protocol):
    def init(self, key: Key[Array, ""]) -> PyTree:
        """The state before the first generation."""

    def population(self, state: PyTree) -> Population:
        """The individuals to evaluate next."""

    def advance(self, key: Key[Array, ""], state: PyTree, costs: Costs) -> tuple[PyTree, Genes]:
        """The next state, and the algorithm's answer if it had to stop now."""


class GeneticAlgorithm(NamedTuple):
    """Elitism, tournament selection, single-point crossover and Gaussian mutation. Its state is its population."""

    settings: EvolutionSettings
    space: Space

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


class EvolutionStrategy:
    """An evosax strategy, working in units of each gene's range. Its answer is its mean."""

    def __init__(self, settings: EvolutionSettings, space: Space) -> None:
        import optax
        from evosax.algorithms import CMA_ES, Open_ES

        self.space, origin = space, jnp.zeros_like(space.start)
        self.strategy: Any
        if settings.algorithm == "cma-es":
            if len(origin) > MAX_CMA_GENES:
                raise UserError(f"cma-es takes at most {MAX_CMA_GENES:,} weights, not {len(origin):,}: use openai-es")
            self.strategy = CMA_ES(settings.population, origin)
            self.params = self.strategy.default_params.replace(std_init=settings.sigma)
        else:
            optimizer, spread = optax.adam(settings.learning_rate), optax.constant_schedule(settings.sigma)
            self.strategy = Open_ES(settings.population, origin, optimizer=optimizer, std_schedule=spread)
            self.params = self.strategy.default_params

    def _genes(self, offsets: Array) -> Array:
        # Bounds reflect. Clipping would leave flat ground beyond them, where a strategy's spread runs away.
        space = self.space
        genes = space.start + space.scale * offsets
        reflected = space.upper - abs((genes - space.lower) % (2 * space.scale) - space.scale)
        return space.clip(jnp.where(space.is_bounded & (space.scale > 0), reflected, genes))

    def init(self, key: Key[Array, ""]) -> PyTree:
        init_key, ask_key = jax.random.split(key)
        state = self.strategy.init(init_key, jnp.zeros_like(self.space.start), self.params)
        return self.strategy.ask(ask_key, state, self.params)

    def population(self, state: PyTree) -> Population:
        return self._genes(state[0])

    def advance(self, key: Key[Array, ""], state: PyTree, costs: Costs) -> tuple[PyTree, Genes]:
        (offsets, inner), (tell_key, ask_key) = state, jax.random.split(key)
        inner, _ = self.strategy.tell(tell_key, offsets, jnp.nan_to_num(costs), inner, self.params)
        return self.strategy.ask(ask_key, inner, self.params), self._genes(inner.mean)


def make_algorithm(settings: EvolutionSettings, space: Space) -> Algorithm:
    kind = {"ga": GeneticAlgorithm, "random": RandomSearch}.get(settings.algorithm, EvolutionStrategy)
    return kind(settings, space)
