"""A population is a pytree with individuals on each leaf's first axis, or a `LowRankPopulation`."""

import math
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Int8, PyTree, UInt32

from policy_jax.batching import take

Signs: TypeAlias = Int8[Array, "rank entries"]
WORD_BITS = 32


class Factors(NamedTuple):
    """The matrix `left.T @ right`."""

    left: Float[Array, "rank rows"]
    right: Float[Array, "rank columns"]

    def added_to(self, weights: Array) -> Array:
        return weights + reduce(jnp.add, map(jnp.outer, self.left, self.right)).reshape(weights.shape)


def _matrix_shape(weights: Array) -> tuple[int, int]:
    """The last axis gives the columns, so a vector is one row."""
    return math.prod(weights.shape[:-1]), math.prod(weights.shape[-1:])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LowRankPopulation:
    """Individuals 2p and 2p + 1 are the mean plus and minus pair p's perturbation, which is made from a key.

    Each array's perturbation is `sigma / sqrt(rank)` times a product of two factors, whose entries are +1 or -1.
    """

    mean: PyTree
    key_data: UInt32[Array, " words"]
    size: int = field(metadata={"static": True})
    sigma: float = field(metadata={"static": True})
    rank: int = field(metadata={"static": True})

    @property
    def _lengths(self) -> list[int]:
        """Of each leaf's two factors in turn. A single row needs no left factor."""
        shapes = map(_matrix_shape, jax.tree.leaves(self.mean))
        return [length for rows, columns in shapes for length in (rows if rows > 1 else 0, columns)]

    @property
    def signs_per_pair(self) -> int:
        return self.rank * sum(self._lengths)

    def signs(self, pair: Int[Array, ""]) -> Signs:
        """The entries of all the pair's factors, each from one random bit."""
        key = jax.random.fold_in(jax.random.wrap_key_data(self.key_data), pair)
        words = jax.random.bits(key, (math.ceil(self.signs_per_pair / WORD_BITS), 1), jnp.uint32)
        bits = ((words >> jnp.arange(WORD_BITS, dtype=jnp.uint32)[None]) & 1).astype(jnp.int8)
        return (2 * bits - 1).ravel()[: self.signs_per_pair].reshape(self.rank, -1)

    def step(self, individual: Int[Array, ""]) -> Float[Array, ""]:
        """The multiple of its pair's perturbation that an individual adds to the mean."""
        step = jnp.float32(self.sigma / math.sqrt(self.rank))
        return jnp.where(individual % 2, -step, step)

    def factors(self, signs: Signs, scale: Float[Array, ""]) -> list[Factors]:
        """A multiple of a pair's perturbation, for each leaf of the mean."""
        parts = [part.astype(jnp.float32) for part in jnp.split(signs, np.cumsum(self._lengths)[:-1], 1)]
        lefts = [part if part.size else jnp.ones((self.rank, 1), jnp.float32) for part in parts[::2]]
        return [Factors(left, scale * right) for left, right in zip(lefts, parts[1::2], strict=True)]

    def member(self, individual: Int[Array, ""]) -> PyTree:
        """One individual's whole weights."""
        leaves, structure = jax.tree.flatten(self.mean)
        factors = self.factors(self.signs(individual // 2), self.step(individual))
        return jax.tree.unflatten(structure, map(Factors.added_to, factors, leaves))


def population_size(population: PyTree) -> int:
    return population.size if isinstance(population, LowRankPopulation) else len(jax.tree.leaves(population)[0])


def member(population: PyTree, individual: Int[Array, ""]) -> PyTree:
    return population.member(individual) if isinstance(population, LowRankPopulation) else take(population, individual)


def members(population: PyTree, individuals: Int[Array, " count"]) -> PyTree:
    return jax.vmap(member, (None, 0))(population, individuals)
