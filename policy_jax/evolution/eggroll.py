"""EGGROLL (https://arxiv.org/abs/2511.16652): an evolution strategy whose perturbations have low rank."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, Key, PyTree, UInt32

from policy_jax.devices import AXIS, fusion_barrier
from policy_jax.evolution.algorithms import Costs, Genes, SearchAlgorithm
from policy_jax.evolution.populations import LowRankPopulation

# A pair's weight is a whole number up to this, and a factor's entries are signs. So the gradient is a sum of small
# whole numbers, which is exact in any order and on any number of devices.
LARGEST_WEIGHT = 63
SIGNS_AT_ONCE, MAX_PAIRS_AT_ONCE = 2**24, 2**12


class EggrollState(NamedTuple):
    mean: Genes
    optimiser: optax.OptState
    key_data: UInt32[Array, " words"]


def pair_weights(costs: Costs) -> Float[Array, " pairs"]:
    """How much worse each pair's first individual is than its second. An infinite cost gives the largest weight."""
    differences = costs[::2] / 16 - costs[1::2] / 16  # so that none overflows, and no reciprocal underflows
    largest = jnp.max(abs(differences), where=jnp.isfinite(differences), initial=0)
    return jnp.round(LARGEST_WEIGHT * jnp.clip(jnp.nan_to_num(differences / largest), -1, 1))


def weighted_sum(population: LowRankPopulation, weights: Float[Array, " pairs"]) -> Int[Array, " genes"]:
    """Inside `shard_map`: the sum of the pairs' unscaled perturbations, each times its weight.

    For each leaf this is one product of all the pairs' factors. The devices share out the pairs, in blocks.
    """
    each = math.ceil(len(weights) / jax.lax.axis_size(AXIS))
    block = min(each, MAX_PAIRS_AT_ONCE, max(SIGNS_AT_ONCE // population.signs_per_pair, 1))

    def add_block(total: Int[Array, " genes"], first: Int[Array, ""]) -> tuple[Int[Array, " genes"], None]:
        places = first + jnp.arange(block)
        pairs = jax.lax.axis_index(AXIS) * each + places
        own = jnp.where((places < each) & (pairs < len(weights)), weights[pairs], 0)
        factors = jax.vmap(population.factors)(fusion_barrier(jax.vmap(population.signs)(pairs)), own)
        products = [jnp.einsum("pri,prj->ij", left, right) for left, right in factors]
        return total + ravel_pytree(products)[0].astype(jnp.int32), None

    zeros = jnp.zeros(sum(leaf.size for leaf in jax.tree.leaves(population.mean)), jnp.int32)
    return jax.lax.psum(jax.lax.scan(add_block, zeros, jnp.arange(0, each, block))[0], AXIS)


@dataclass(frozen=True)
class Eggroll(SearchAlgorithm):
    """Adam, on the gradient that mirrored pairs estimate. It keeps no individual, and its answer is its mean."""

    unravel: Callable[[Genes], PyTree]

    @property
    def _optimiser(self) -> optax.GradientTransformation:
        return optax.adam(self.settings.learning_rate)

    def init(self, key: Key[Array, ""]) -> EggrollState:
        return EggrollState(self.space.start, self._optimiser.init(self.space.start), jax.random.key_data(key))

    def population(self, state: EggrollState) -> LowRankPopulation:
        settings, mean = self.settings, self.unravel(state.mean)
        return LowRankPopulation(mean, state.key_data, settings.population, settings.sigma, settings.rank)

    def advance(self, key: Key[Array, ""], state: EggrollState, costs: Costs) -> tuple[EggrollState, Genes]:
        weights = pair_weights(costs)
        gradient = weighted_sum(self.population(state), weights) / jnp.maximum(jnp.linalg.norm(weights), 1)
        step, optimiser = self._optimiser.update(gradient, state.optimiser)
        mean = state.mean + step
        return EggrollState(mean, optimiser, jax.random.key_data(key)), mean
