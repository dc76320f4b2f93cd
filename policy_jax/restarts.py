"""Starts new games only where old ones have ended, since a start can cost far more than a step."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Key, PyTree

from policy_jax.batching import select, with_batch_axis
from policy_jax.devices import by_platform
from policy_jax.game import Game, State
from policy_jax.pytrees import Traced

T = TypeVar("T")
RESTART_BLOCK = 128
SLOW_BLOCK_SHARE = 32  # a block of slow starts is this part of the batch, so that few of them go unused


def restart(start: Callable[[Array], T], mask: Bool[Array, " envs"], seeds: Array, old: T, is_slow: bool) -> T:
    """`start(seed)` in the envs under the mask. Few end in any one step, so a CPU makes only those, in blocks."""
    start_all, envs = jax.vmap(start), len(mask)
    size = min(-(-envs // SLOW_BLOCK_SHARE), RESTART_BLOCK) if is_slow else RESTART_BLOCK

    def all_at_once() -> T:
        return select(mask, start_all(seeds), old)

    if envs <= size and not is_slow:
        return all_at_once()
    blocks = -(-envs // size)
    indices = jnp.flatnonzero(mask, size=blocks * size, fill_value=envs).reshape(blocks, size)

    def restart_block(block: Int[Array, ""], games: T) -> T:
        rows = indices[block]
        return jax.tree.map(lambda leaf, new: leaf.at[rows].set(new, mode="drop"), games, start_all(seeds[rows]))

    by_blocks = partial(jax.lax.fori_loop, 0, -(-mask.sum() // size), restart_block, old)
    return by_platform(cpu=by_blocks, accelerator=all_at_once)


def _init_always(game: Traced, ended: Bool[Array, ""], key: Key[Array, ""], state: State) -> State:
    return select(ended, game.value.init(key), state)


@jax.custom_batching.custom_vmap
def _init_if_ended(game: Traced, ended: Bool[Array, ""], key: Key[Array, ""], state: State) -> State:
    return jax.lax.cond(ended, partial(_init_always, game, ended, key, state), lambda: state)


@_init_if_ended.def_vmap
def _(envs: int, is_batched: list[PyTree], game: Traced, *rest: PyTree) -> tuple[State, PyTree]:
    """`vmap` would turn the branch into a `select`, and run `init` for every game."""
    ended, keys, states = with_batch_axis(envs, rest, tuple(is_batched[1:]))
    if any(jax.tree.leaves(is_batched[0])):  # each env has a game of its own
        states = jax.vmap(_init_always)(jax.tree.map(with_batch_axis, game, is_batched[0]), ended, keys, states)
    else:
        states = restart(game.value.init, ended, keys, states, is_slow=True)
    return states, jax.tree.map(lambda _: True, states)


def init_if_ended(game: Game, ended: Bool[Array, ""], key: Key[Array, ""], state: State) -> State:
    """`game.init(key)` if the game has ended, and else `state`."""
    return (_init_if_ended if game.slow_init else _init_always)(Traced(game), ended, key, state)
