"""Loops that are fast on every device.

A CPU skips work that it does not need. On an accelerator a count that depends on data is a trip to the host, so there
loops have a fixed length. They stay rolled, which compiles soonest, unless `devices.compiling_for` finds the job long.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree

from policy_jax.batching import select, take
from policy_jax.devices import by_platform, fusion_barrier, unrolls

T = TypeVar("T")
LONGEST_FIXED_LOOP, ROUNDS_PER_CHECK = 128, 8
ROUNDS_PER_KERNEL = 2  # with more, XLA works values out twice, and compiles for longer


def short_scan(body: Callable[[T, Any], tuple[T, Any]], carry: T, inputs: Any, reverse: bool = False) -> tuple[T, Any]:
    """A scan of a few small rounds, which a long job unrolls to save their kernel launches."""
    return jax.lax.scan(body, carry, inputs, reverse=reverse, unroll=unrolls())


@jax.custom_batching.custom_vmap
def _batch_max(value: Int[Array, ""]) -> Int[Array, ""]:
    return value


@_batch_max.def_vmap
def _(size: int, batched: list[bool], values: Int[Array, " batch"]) -> tuple[Int[Array, ""], bool]:
    return _batch_max(values.max()), False


def repeat(needed: Int[Array, ""], most: int, body: Callable[..., T], carry: T, tables: PyTree) -> T:
    """A short loop of at least `needed` and at most `most` rounds, whose body must do nothing in spare rounds.

    A CPU stops when the whole `vmap` batch is done, with no masking.

    Args:
        body: `(round, carry, tables) -> carry`.
        tables: arrays from which a round picks rows.
    """
    body, batch_needs = jax.jit(body), _batch_max(needed.astype(jnp.int32))  # jit lets both paths share one trace

    def needed_rounds() -> T:
        return jax.lax.fori_loop(jnp.int32(0), batch_needs, lambda index, carry: body(index, carry, tables), carry)

    def one_round(carry: T, index: Any) -> tuple[T, None]:
        return body(index, carry, tables), None

    def one_kernel(carry: T, indices: Any) -> tuple[T, None]:
        return fusion_barrier(jax.lax.scan(one_round, carry, indices, unroll=True)[0]), None

    def every_round() -> T:
        rounds = np.arange(-(-most // ROUNDS_PER_KERNEL) * ROUNDS_PER_KERNEL, dtype=np.int32)
        if not unrolls():
            return jax.lax.scan(one_round, carry, rounds[:most])[0]
        return jax.lax.scan(one_kernel, carry, rounds.reshape(-1, ROUNDS_PER_KERNEL), unroll=True)[0]

    return by_platform(cpu=needed_rounds, accelerator=every_round)


def loop_while(
    goes_on: Callable[[T], Bool[Array, ""]], body: Callable[[T], T], carry: T, most: int | None, unroll: int | bool = 1
) -> T:
    """A `while` loop of at most `most` rounds, whose body must change no result once `goes_on` is false.

    An accelerator runs them all, and in a long job `unroll` at a time. If they are many or unknown, it asks `goes_on`
    after every few.
    """
    body, unroll = jax.jit(body), unroll if unrolls() else 1

    def rounds(count: int, carry: T) -> T:
        return jax.lax.scan(lambda carry, _: (body(carry), None), carry, length=count, unroll=unroll)[0]

    def on_accelerator() -> T:
        if most is not None and most <= LONGEST_FIXED_LOOP:
            return rounds(most, carry)
        return jax.lax.while_loop(goes_on, partial(rounds, ROUNDS_PER_CHECK), carry)

    def any_goes_on(carry: T) -> Bool[Array, ""]:
        """Under `vmap` the whole batch stops together, so that no round has to mask its carry."""
        return _batch_max(jnp.asarray(goes_on(carry), jnp.int32)) > 0

    return by_platform(cpu=lambda: jax.lax.while_loop(any_goes_on, body, carry), accelerator=on_accelerator)


def even_share(rounds: int, most: int) -> int:
    """The length for `scan_first` that does these rounds in the fewest calls, with the fewest to spare."""
    calls = -(-rounds // most)
    return -(-rounds // calls)


def scan_first(
    count: Int[Array, ""], body: Callable[[T, PyTree], tuple[T, PyTree]], carry: T, inputs: PyTree
) -> tuple[T, PyTree]:
    """A scan over the first `count` inputs, so that calls of any length share one program and round alike.

    Outputs past `count` mean nothing.
    """
    body, length = jax.jit(body), len(jax.tree.leaves(inputs)[0])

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
