"""Checks the arguments of public functions, and gives each in one form whatever JAX's settings are.

Only shapes and types are read, so a compiled function pays nothing.
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, Key

from mousehive_core.errors import UserError

THREEFRY = "threefry2x32"


def check_shape(array: Any, shape: tuple[Any, ...], expected: str) -> None:
    """`shape` is as `chex.assert_shape` takes it: None is any size, and a set is any of its sizes."""
    try:
        chex.assert_shape(array, shape)
    except AssertionError:
        raise UserError(f"{expected}, not shape {list(jnp.shape(array))}") from None


def check_one_game(state: Any) -> None:
    check_shape(state.terminated, (), "this takes the state of one game (use jax.vmap for a batch)")


def batch_size(states: Any) -> int:
    check_shape(states.terminated, (None,), "this takes a batch of states, with one leading axis of games")
    return len(states.terminated)


def typed_keys(keys: Any) -> Key[Array, "..."]:
    """Keys as `jax.random.key` makes them, from those or from the raw ones of `jax.random.PRNGKey`."""
    if hasattr(keys, "dtype") and jnp.issubdtype(keys.dtype, jax.dtypes.prng_key):
        return keys
    try:
        return jax.random.wrap_key_data(keys, impl=THREEFRY if jnp.shape(keys)[-1:] == (2,) else None)
    except (AttributeError, TypeError, ValueError):
        found = f"{keys.dtype}{list(keys.shape)}" if hasattr(keys, "dtype") else type(keys).__name__
        raise UserError(f"a key comes from jax.random.key or jax.random.PRNGKey, and cannot be {found}") from None


def one_key(key: Any) -> Key[Array, ""]:
    key = typed_keys(key)
    check_shape(key, (), "this takes one key (use jax.vmap for a batch)")
    return key


def key_for_each(states: Any, keys: Any) -> Key[Array, " games"]:
    games, keys = batch_size(states), typed_keys(keys)
    check_shape(keys, (games,), f"{games} games need {games} keys (use jax.random.split)")
    return keys


def int32_tokens(tokens: Int[ArrayLike, "..."]) -> Int[Array, "..."]:
    """A 64-bit number that does not fit becomes -1, so that it cannot wrap around into a legal token."""
    tokens = jnp.asarray(tokens)
    if not jnp.issubdtype(tokens.dtype, jnp.integer):
        raise UserError(f"an action is made of whole numbers, not {tokens.dtype}")
    narrow = tokens.astype(jnp.int32)
    return jnp.where(narrow.astype(tokens.dtype) == tokens, narrow, -1) if tokens.itemsize > 4 else narrow


def one_token(action: Int[ArrayLike, "1"]) -> Int[Array, ""]:
    """The action of a game whose actions are single tokens, given with or without its axis."""
    tokens = jnp.atleast_1d(int32_tokens(action))
    check_shape(tokens, (1,), "an action is one whole number (use jax.vmap for a batch)")
    return tokens.reshape(())
