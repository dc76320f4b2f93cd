"""Small tools for code that runs over many games at once."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, Bool, Int

from policy_jax import devices

T = TypeVar("T")
ACCELERATOR_UNROLL = 3  # rounds to a kernel launch; benchmarks/accelerator.py tries others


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


@jax.custom_batching.custom_vmap
def _batch_max(value: Int[Array, ""]) -> Int[Array, ""]:
    return value


@_batch_max.def_vmap
def _(size: int, batched: list[bool], values: Int[Array, " batch"]) -> tuple[Int[Array, ""], bool]:
    return _batch_max(values.max()), False


def repeat(needed: Int[Array, ""], most: int, body: Callable[[Int[Array, ""], T], T], carry: T) -> T:
    """A loop of at least `needed` and at most `most` rounds, whose body must do nothing in spare rounds.

    A CPU stops when the whole `vmap` batch is done, with no per-lane masking. An accelerator runs every
    round, since a count that depends on data would cost it a trip to the host each time.
    """
    if not devices.on_cpu():
        return jax.lax.fori_loop(0, most, body, carry, unroll=ACCELERATOR_UNROLL)
    batch_needs = _batch_max(needed.astype(jnp.int32))
    rounds = jax.lax.platform_dependent(cpu=lambda: batch_needs, default=lambda: jnp.int32(most))
    return jax.lax.fori_loop(0, rounds, body, carry)


def short_scan(body: Callable[[T, Any], tuple[T, Any]], carry: T, inputs: Any) -> tuple[T, Any]:
    """A scan whose rounds are too small to be worth a kernel launch each."""
    return jax.lax.scan(body, carry, inputs, unroll=1 if devices.on_cpu() else ACCELERATOR_UNROLL)


def materialise(values: T) -> T:
    """Computes values once, where XLA would otherwise work them out again inside each consumer."""

    def through_a_call() -> T:
        # Before JAX 0.12 the CPU compiler drops barriers before it fuses, but it keeps such a call.
        with set_xla_metadata(inlineable="false"):
            return jax.jit(jax.lax.optimization_barrier)(values)

    return jax.lax.platform_dependent(cpu=through_a_call, default=lambda: jax.lax.optimization_barrier(values))


def map_by_group(
    work: Callable[[int, Int[Array, " block"]], T], groups: Int[Array, " items"], blocks: list[int], results: T
) -> T:
    """Fills each row of `results` by code specialised for its item's group, in bounded memory.

    `work(group, items)` handles `blocks[group]` item numbers at a time; a last block may repeat some.
    """
    order = jnp.argsort(groups)
    counts = (groups == jnp.arange(len(blocks))[:, None]).sum(1)
    firsts = counts.cumsum() - counts

    def do_block(group: int, block: Int[Array, ""], results: T) -> T:
        places = block * blocks[group] + jnp.arange(blocks[group])
        items = order[firsts[group] + jnp.minimum(places, counts[group] - 1)]
        return jax.tree.map(lambda column, values: column.at[items].set(values), results, work(group, items))

    for group, size in enumerate(blocks):
        results = jax.lax.fori_loop(0, -(-counts[group] // size), partial(do_block, group), results)
    return results
