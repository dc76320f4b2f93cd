"""Causal grouped-query attention. Axes: b batch, q query, k key, h KV head, g query within its group, d depth."""

import math
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from policy_jax.devices import by_platform, fusion_barrier
from policy_jax.nn.precision import precision_of

FEW_KEYS, HIDDEN = 4, -1e30


class KeyValues(NamedTuple):
    keys: Float[Array, "b h k d"]
    values: Float[Array, "b h k d"]


def _weights(scores: Float[Array, "b h g q k"], visible: Bool[Array, "q k"], depth: int) -> Float[Array, "b h g q k"]:
    return jax.nn.softmax(jnp.where(visible[None, None, None], scores.astype(jnp.float32) * depth**-0.5, HIDDEN))


def causal_mask(queries: int, keys: int, first: int) -> Bool[Array, "q k"]:
    """Query 0 stands at position `first`."""
    return jnp.arange(keys)[None] <= first + jnp.arange(queries)[:, None]


def attention_weights(
    queries: Float[Array, "b h g q d"], keys: Float[Array, "b h k d"], visible: Bool[Array, "q k"]
) -> Float[Array, "b h g q k"]:
    scores = jnp.einsum("bhgqd,bhkd->bhgqk", queries, keys, precision=precision_of(queries.dtype))
    return _weights(scores, visible, queries.shape[-1])


def _by_matrix_products(queries: Float[Array, "b h g q d"], cache: KeyValues, visible: Bool[Array, "q k"]) -> Array:
    weights = attention_weights(queries, cache.keys, visible).astype(queries.dtype)
    return jnp.einsum("bhgqk,bhkd->bhgqd", weights, cache.values, precision=precision_of(queries.dtype))


def _by_sums(queries: Float[Array, "b h g q d"], cache: KeyValues, visible: Bool[Array, "q k"]) -> Array:
    """For a few keys, where an accelerator would pad and copy the matrices to fit its tiles."""
    keys, values = (leaf[:, :, None, None].astype(jnp.float32) for leaf in cache)
    weights = _weights((queries[..., None, :].astype(jnp.float32) * keys).sum(-1), visible, queries.shape[-1])
    return (weights[..., None] * values).sum(-2).astype(queries.dtype)


def attend(
    queries: Float[Array, "b h g q d"], cache: KeyValues, first: int, dtype: Any = jnp.float32
) -> Float[Array, "b h g q d"]:
    """Query 0 stands at position `first`."""
    queries, cache = jax.tree.map(lambda leaf: leaf.astype(dtype), (queries, cache))
    visible = causal_mask(queries.shape[3], cache.keys.shape[2], first)
    if cache.keys.shape[2] > FEW_KEYS:
        return _by_matrix_products(queries, cache, visible)
    return by_platform(
        cpu=lambda: _by_matrix_products(queries, cache, visible), accelerator=lambda: _by_sums(queries, cache, visible)
    )


class KeyValueCache(NamedTuple):
    """The keys and values so far, in two layouts. A device keeps up only its own, and the other is compiled away.

    Attributes:
        packed: a CPU writes each position in place.
        apart: for an accelerator, the newest position last. Once decoding is unrolled, nothing is ever copied.
    """

    packed: KeyValues
    apart: tuple[KeyValues, ...]


def with_room(cache: KeyValues, room: int) -> KeyValueCache:
    packed = jax.tree.map(lambda leaf: jnp.pad(leaf, ((0, 0), (0, 0), (0, room), (0, 0))), cache)
    filled = [KeyValues(cache.keys[:, :, at, None], cache.values[:, :, at, None]) for at in range(cache.keys.shape[2])]
    blank = jax.tree.map(jnp.zeros_like, filled[0])
    return KeyValueCache(packed, (blank,) * (room - 1) + tuple(filled))


def _attend_apart(query: Float[Array, "b h g 1 d"], entries: tuple[KeyValues, ...], position: Int[Array, ""]) -> Array:
    """Attention over one array for each position, of which the last stands at `position`."""
    depth = query.shape[-1]

    def partial_sums(entry: KeyValues) -> Float[Array, "b h g 1 2"]:
        # Whole sums would get kernels of their own, eight to a launch. Strided ones all share one.
        products = query * entry.keys[:, :, None]
        return products.reshape(*query.shape[:-1], -1, math.gcd(depth, 2)).sum(-2)

    scores = []
    for age, sums in enumerate(fusion_barrier([partial_sums(entry) for entry in reversed(entries)])):
        score = sum(jnp.split(sums, sums.shape[-1], -1)) * depth**-0.5
        scores.append(jnp.where(age <= position, score, HIDDEN))
    top = reduce(jnp.maximum, scores)
    weights = [jnp.exp(score - top) for score in scores]
    total = sum(weight * entry.values[:, :, None] for weight, entry in zip(weights, reversed(entries), strict=True))
    return total / reduce(jnp.add, weights)


@jax.jit
def attend_to_cache(
    query: Float[Array, "b h g 1 d"], new: KeyValues, cache: KeyValueCache, position: Int[Array, ""]
) -> tuple[Float[Array, "b h g 1 d"], KeyValueCache]:
    """Adds the key and value of one position to the cache, and attends from there, in float32."""

    def on_cpu() -> tuple[Array, KeyValueCache]:
        packed = jax.tree.map(
            partial(jax.lax.dynamic_update_slice_in_dim, start_index=position, axis=2), cache.packed, new
        )
        visible = jnp.arange(packed.keys.shape[2])[None] <= position
        return _by_matrix_products(query, packed, visible), cache._replace(packed=packed)

    def on_accelerator() -> tuple[Array, KeyValueCache]:
        entries = *cache.apart, new
        return _attend_apart(query, entries, position), cache._replace(apart=entries[1:])

    return by_platform(cpu=on_cpu, accelerator=on_accelerator)
