"""Small tools for code that runs over many games at once."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PyTree

T = TypeVar("T")


def select(condition: Bool[Array, "..."], if_true: T, if_false: T) -> T:
    """`jnp.where` over pytrees; the condition covers each leaf's leading axes."""

    def where(a: Array, b: Array) -> Array:
        if a is b:
            return a
        return jnp.where(condition.reshape(condition.shape + (1,) * (jnp.ndim(a) - condition.ndim)), a, b)

    return jax.tree.map(where, if_true, if_false)


def take(tree: T, index: Any) -> T:
    """Indexes each leaf's leading axes."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def with_rank(tree: T, rank: int) -> T:
    """Gives each array leading axes of size 1 up to `rank`, as implicit rank promotion would. Scalars need none."""

    def expand(leaf: Array) -> Array:
        return leaf.reshape((1,) * (rank - leaf.ndim) + leaf.shape) if 0 < jnp.ndim(leaf) < rank else leaf

    return jax.tree.map(expand, tree)


def with_batch_axis(size: int, tree: T, is_batched: PyTree) -> T:
    """For a `custom_vmap` rule: gives a leading axis of this size to each leaf that has none."""

    def batched(leaf: Array, has_it: bool) -> Array:
        return leaf if has_it else jnp.broadcast_to(leaf[None], (size, *leaf.shape))

    return jax.tree.map(batched, tree, is_batched)


def in_batches(function: Callable[..., PyTree], batch: int, *arguments: PyTree) -> PyTree:
    """Calls `function` on exactly `batch` rows at a time, so that it is compiled once for any number of rows."""
    count = len(jax.tree.leaves(arguments)[0])
    batches = np.minimum(np.arange(-(-count // batch) * batch), count - 1).reshape(-1, batch)
    results = [function(*jax.tree.map(lambda leaf, rows=rows: leaf[rows], arguments)) for rows in batches]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *jax.device_get(results))
