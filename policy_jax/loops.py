"""Loops that are fast on every device.

A CPU skips work that it does not need. On an accelerator a count that depends on data is a trip to the host, so there
loops have a fixed length. They stay rolled, which compiles soonest, unless `devices.compiling_for` finds the job long.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PyTree

from policy_jax.batching import select, take
from policy_jax.devices import by_platform, fusion_barrier, unrolls

T = TypeVar("T")
LONGEST_FIXED_LOOP, ROUNDS_PER_CHECK = 128, 8


def short_scan(body: Callable[[T, Any], tuple[T, Any]], carry: T, inputs: Any, reverse: bool = False) -> tuple[T, Any]:
    """A scan of a few small rounds, which a long job unrolls to save their kernel launches."""
    return jax.lax.scan(body, carry, inputs, reverse=reverse, unroll=unrolls())


@jax.custom_batching.custom_vmap
def _batch_max(value: Array) -> Array:
    return value


@_batch_max.def_vmap
def _(size: int, batched: list[bool], values: Array) -> tuple[Array, bool]:
    return _batch_max(values.max()), False


def repeat(needed: Int[Array, ""], most: int, body: Callable[[Int[Array, ""], T], T], carry: T) -> T:
    """A short loop of at least `needed` and at most `most` rounds, whose body must do nothing in spare rounds.

    A CPU stops when the whole `vmap` batch is done, so that no round has to mask its carry.
    """
    if unrolls():
        body = jax.jit(body)  # so that it is traced once
        for index in range(most):
            carry = body(jnp.int32(index), carry)
            if index % 2 == 1:  # with more rounds in a kernel, XLA works values out twice, and compiles for longer
                carry = fusion_barrier(carry)
        return carry
    return by_platform(
        cpu=lambda: jax.lax.fori_loop(0, _batch_max(needed.astype(jnp.int32)), body, carry),
        accelerator=lambda: jax.lax.fori_loop(jnp.int32(0), most, body, carry),
    )


def loop_while(
    goes_on: Callable[[T], Bool[Array, ""]], body: Callable[[T], T], carry: T, most: int | None, unroll: int | bool = 1
) -> T:
    """A `while` loop of at most `most` rounds, whose body must change no result once `goes_on` is false.

    A `vmap` batch stops together. An accelerator runs every round, and in a long job `unroll` at a time. If they are
    many or unknown, it asks `goes_on` after every few.
    """
    body = jax.jit(body)  # so that the two paths share one trace

    def any_goes_on(carry: T) -> Bool[Array, ""]:
        return _batch_max(jnp.asarray(goes_on(carry)))

    def rounds(count: int, carry: T) -> T:
        return jax.lax.scan(lambda carry, _: (body(carry), None), carry, length=count, unroll=unrolls() and unroll)[0]

    def on_accelerator() -> T:
        if most is not None and most <= LONGEST_FIXED_LOOP:
            return rounds(most, carry)
        return jax.lax.while_loop(any_goes_on, partial(rounds, ROUNDS_PER_CHECK), carry)

    return by_platform(cpu=lambda: jax.lax.while_loop(any_goes_on, body, carry), accelerator=on_accelerator)


def even_share(rounds: int, most: int) -> int:
    """The length for `scan_first` that does these rounds in the fewest calls, with the fewest to spare."""
    calls = -(-rounds // most)
    return -(-rounds // calls)


def scan_first(
    count: Int[Array, ""], body: Callable[[T, PyTree], tuple[T, PyTree]], carry: T, inputs: PyTree
) -> tuple[T, PyTree]:
    """A scan over the first `count` inputs, so that calls of any length share one program and round alike.

    `count` is at least 1. Outputs past it mean nothing.
    """
    body, length = jax.jit(body), len(jax.tree.leaves(inputs)[0])
    if length == 1:  # with nothing to mask, the program has a kernel fewer for each array that it carries
        return jax.lax.scan(body, carry, inputs)

    def counted_round(index: Int[Array, ""], state: tuple[T, PyTree]) -> tuple[T, PyTree]:
        carry, output = body(state[0], take(inputs, index))
        return carry, jax.tree.map(lambda rows, row: rows.at[index].set(row), state[1], output)

    def on_cpu() -> tuple[T, PyTree]:
        output = jax.eval_shape(body, carry, take(inputs, 0))[1]
        outputs = jax.tree.map(lambda leaf: jnp.zeros((length, *leaf.shape), leaf.dtype), output)
        return jax.lax.fori_loop(0, count, counted_round, (carry, outputs))

    def masked_round(carry: T, numbered: tuple[Int[Array, ""], PyTree]) -> tuple[T, PyTree]:
        after, output = body(carry, numbered[1])
        return select(numbered[0] < count, after, carry), output

    return by_platform(cpu=on_cpu, accelerator=lambda: jax.lax.scan(masked_round, carry, (jnp.arange(length), inputs)))


def map_by_group(
    work: Callable[[int, Int[Array, " block"]], T], groups: Int[Array, " items"], costs: list[int], results: T
) -> T:
    """Fills each row of `results` by `work(group, item numbers)`, in blocks of bounded memory.

    An item of a group takes `costs[group]` numbers of memory. A group's code must also be right for the groups
    before it: an accelerator gives all items to the last, since the groups' sizes depend on data.
    """
    items, last = len(groups), len(costs) - 1

    def block_size(group: int, memory: int, at_most: int) -> int:
        fitting = 1 << max(0, (memory // costs[group]).bit_length() - 1)
        return max(1, min(fitting, at_most))

    def on_cpu() -> T:
        order = jnp.argsort(groups).astype(jnp.int32)
        counts = (groups[None] == jnp.arange(len(costs))[:, None]).sum(1)
        firsts = counts.cumsum() - counts

        def do_block(group: int, size: int, block: Int[Array, ""], filled: T) -> T:
            places = jnp.minimum(block * size + jnp.arange(size), counts[group] - 1)
            rows = order[firsts[group] + places]
            return jax.tree.map(lambda column, values: column.at[rows].set(values), filled, work(group, rows))

        filled = results
        for group in range(len(costs)):
            size = block_size(group, memory=2**17, at_most=items // 4)
            filled = jax.lax.fori_loop(0, -(-counts[group] // size), partial(do_block, group, size), filled)
        return filled

    def on_accelerator() -> T:
        blocks = -(-items // block_size(last, memory=2**28, at_most=items))
        size = -(-items // blocks)
        rows = jnp.minimum(jnp.arange(blocks * size, dtype=jnp.int32), items - 1).reshape(blocks, size)
        return jax.tree.map(lambda leaf: leaf.ravel()[:items], jax.lax.map(partial(work, last), rows))

    return by_platform(cpu=on_cpu, accelerator=on_accelerator)
