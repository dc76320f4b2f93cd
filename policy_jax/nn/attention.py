"""Causal grouped-query attention, and its cache of keys and values.

Axes: b batch, q query, k key, h KV head, g query head within its group, d depth.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from mousehive_core.model_spec import NORM_EPSILON
from policy_jax.batching import with_rank
from policy_jax.devices import by_platform, fusion_barrier
from policy_jax.nn.layers import Linear
from policy_jax.nn.precision import precision_of

FEW_QUERIES, HIDDEN = 4, -1e30


class KeyValues(NamedTuple):
    """The keys and values of some tokens. With room for more, they are the cache.

    Attributes:
        layer: if the arrays hold several blocks' on a first axis, the index of the block that is to use them.
    """

    keys: Float[Array, "*layers b h k d"]
    values: Float[Array, "*layers b h k d"]
    layer: tuple[Int[Array, ""], ...] = ()


def with_room(known: PyTree[KeyValues], room: int) -> PyTree[KeyValues]:
    return jax.tree.map(lambda leaf: jnp.pad(leaf, [(0, 0)] * (leaf.ndim - 2) + [(0, room), (0, 0)]), known)


def _written(cache: KeyValues, new: KeyValues, position: Int[Array, ""] | int) -> KeyValues:
    def write(old: Array, new: Array) -> Array:
        start = [jnp.int32(index) for index in (*cache.layer, 0, 0, position, 0)]
        return jax.lax.dynamic_update_slice(old, with_rank(new, old.ndim), start, allow_negative_indices=False)

    return cache._replace(keys=write(cache.keys, new.keys), values=write(cache.values, new.values))


def attend(
    queries: Float[Array, "b h g q d"], known: KeyValues, first: Int[Array, ""] | int
) -> tuple[Float[Array, "b h g q d"], Float[Array, "b h g q k"]]:
    """What each query reads, and its weights. Query 0 stands at position `first`."""
    *_, length, depth = queries.shape
    keys, values, dtype = known.keys[known.layer], known.values[known.layer], queries.dtype
    is_visible = jnp.arange(keys.shape[2])[None] <= first + jnp.arange(length)[:, None]

    def softmax(scores: Float[Array, "b h g q k"]) -> Float[Array, "b h g q k"]:
        return jax.nn.softmax(jnp.where(is_visible[None, None, None], scores.astype(jnp.float32) * depth**-0.5, HIDDEN))

    def by_products() -> tuple[Array, Array]:
        weights = softmax(jnp.einsum("bhgqd,bhkd->bhgqk", queries, keys, precision=precision_of(dtype)))
        return jnp.einsum("bhgqk,bhkd->bhgqd", weights.astype(dtype), values, precision=precision_of(dtype)), weights

    def by_sums() -> tuple[Array, Array]:
        scores = (queries[..., None, :].astype(jnp.float32) * keys[:, :, None, None]).sum(-1)
        weights = fusion_barrier(softmax(fusion_barrier(scores)))  # as one kernel, a large batch spills its registers
        return (weights[..., None] * values[:, :, None, None]).sum(-2).astype(dtype), weights

    # An accelerator would pad a few queries many times over, to fill the tiles of its matrix products.
    return by_platform(cpu=by_products, accelerator=by_sums) if length <= FEW_QUERIES else by_products()


class Attention(nn.Module):
    """RMSNorm, then causal grouped-query attention. Query head `i` reads KV head `i // group`."""

    num_heads: int
    num_kv_heads: int
    output_gain: float = 1.0
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch length hidden"],
        cache: KeyValues | None = None,
        first: Int[Array, ""] | int = 0,
        skip: int = 0,
    ) -> tuple[Float[Array, "batch length-skip hidden"], KeyValues]:
        """Also returns the keys and values so far.

        With a cache, `x` starts at position `first`. Its first `skip` tokens give keys and values, but get no output.
        """
        batch, length, hidden = x.shape
        all_heads, depth = self.num_heads + 2 * self.num_kv_heads, hidden // self.num_heads

        normed = nn.RMSNorm(NORM_EPSILON, name="attention_norm")(x)
        projected = Linear(all_heads * depth, self.dtype, name="qkv")(normed).astype(self.dtype)
        parts = jnp.split(projected, [hidden, hidden + self.num_kv_heads * depth], -1)
        queries, keys, values = (part.reshape(batch, length, -1, depth).swapaxes(1, 2) for part in parts)

        known = KeyValues(keys, values) if cache is None else _written(cache, KeyValues(keys, values), first)
        grouped = queries[:, :, skip:].reshape(batch, self.num_kv_heads, -1, length - skip, depth)
        attended, weights = attend(grouped, known, first + skip)
        self.sow("intermediates", "attention_weights", jax.lax.collapse(weights, 1, 3))
        attended = jnp.moveaxis(attended, 3, 1).reshape(batch, length - skip, -1)
        return Linear(hidden, self.dtype, self.output_gain, name="attention_out")(attended), known
