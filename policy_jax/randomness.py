"""Which key each draw uses: a function of (seed, purpose, game, turn), and never of an env."""

from enum import IntEnum
from functools import reduce
from itertools import accumulate
from numbers import Integral

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int, Key, UInt32

from mousehive_core.errors import UserError
from policy_jax.checks import THREEFRY, one_key


class Purpose(IntEnum):
    """Families of games that share no draw, whatever their seeds."""

    EVALUATION = 0
    DATA = 1
    TRAINING = 2
    TUNING = 3
    VALIDATION = 4
    OPTIMISER = 5
    IDENTITY = 6


def check_seed(seed: int) -> None:
    if not isinstance(seed, Integral):
        raise UserError(f"seed must be a whole number, not {seed!r}")
    if not 0 <= seed < 2**32:
        raise UserError(f"seed must be between 0 and {2**32 - 1}, not {seed}")


def root_key(seed: int | UInt32[Array, ""], purpose: Purpose) -> Key[Array, ""]:
    """The seed may be traced, so that one program serves them all."""
    if not isinstance(seed, jax.Array):
        check_seed(seed)
    return jax.random.fold_in(jax.random.key(seed, impl=THREEFRY), int(purpose))


def game_key(root: Key[Array, ""], game: Int[ArrayLike, ""]) -> Key[Array, ""]:
    return jax.random.fold_in(root, game)


def start_key(game: Key[Array, ""]) -> Key[Array, ""]:
    return jax.random.fold_in(game, 0)


def opponent_key(game: Key[Array, ""]) -> Key[Array, ""]:
    """For drawing a game's opponent. No game lasts until this turn."""
    return jax.random.fold_in(game, 2**31 - 1)


def turn_keys(game: Key[Array, ""], turn: Int[ArrayLike, ""]) -> tuple[Key[Array, ""], Key[Array, ""]]:
    """The player's key and the game's. They are unrelated, so a planner cannot foresee the draws."""
    player, world = jax.random.split(jax.random.fold_in(game, turn + 1))
    return player, world


def random_word(key: Key[Array, ""]) -> UInt32[Array, ""]:
    return jax.random.bits(one_key(key), dtype=jnp.uint32)


def stream(seed: UInt32[Array, "..."], index: Int[ArrayLike, "..."]) -> UInt32[Array, "..."]:
    """Word `index` of the SplitMix-style stream that a random word seeds.

    An inner loop draws one threefry word and stretches it with this, at a tenth of threefry's cost.
    The mixer is MurmurHash3's finaliser.
    """
    word = seed + (jnp.asarray(index).astype(jnp.uint32) + 1) * jnp.uint32(0x9E3779B9)
    word = (word ^ (word >> 16)) * jnp.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * jnp.uint32(0xC2B2AE35)
    return word ^ (word >> 16)


def below(word: UInt32[Array, "..."], bound: Int[ArrayLike, "..."]) -> Int[Array, "..."]:
    """A draw from 0..bound-1, uniform to within bound / 2^32."""
    return (word % jnp.asarray(bound).astype(jnp.uint32)).astype(jnp.int32)


def pick(key: Key[Array, ""], allowed: Bool[Array, " options"]) -> Int[Array, ""]:
    """A uniform choice among the allowed options."""
    counts = list(accumulate(allowed.astype(jnp.int32)))
    chosen = below(random_word(key), counts[-1])
    return reduce(jnp.add, ((count <= chosen).astype(jnp.int32) for count in counts))
