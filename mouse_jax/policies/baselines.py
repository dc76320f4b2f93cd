"""Two simple players: random programs, and the model card's Running Max."""

from dataclasses import replace
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int, Key, UInt8

from mouse_jax.game import MouseGame
from mouse_jax.state import MouseState
from mousehive_core.card import DECODER_GRAMMAR, DECODER_NUMS, END, LAST_LOOP_INDEX, LOOP, MAX_TOKENS, READY
from policy_jax.batching import select
from policy_jax.loops import loop_while, short_scan
from policy_jax.policy import Policy
from policy_jax.randomness import below, random_word, stream

END_WEIGHT = 0.1  # beside 1 for any other token, which makes programs of about 15 moves
QUANTILES = 1020

CANDIDATES, GROWN_LENGTH, DIRECTION_BONUS, LOOP_WEIGHT = 32, 10, 15, 0.5
PIECES = np.array(
    [[direction, END, END] for direction in range(4)]
    + [[LOOP, num, direction] for num in DECODER_NUMS for direction in range(4)],
    np.int32,
)


@cache
def token_quantiles() -> UInt8[np.ndarray, "12 states quantiles"]:
    """A random program's next token, by position, grammar state and a uniform draw."""
    weights = DECODER_GRAMMAR.masks * np.where(np.arange(DECODER_GRAMMAR.vocabulary) == END, END_WEIGHT, 1)
    cumulative = weights.cumsum(-1)[..., None, :]
    draws = (np.arange(QUANTILES)[:, None] + 0.5) / QUANTILES
    return (cumulative < draws * cumulative[..., -1:]).sum(-1).astype(np.uint8)


def random_program(key: Key[Array, ""]) -> Int[Array, "12"]:
    seed = random_word(key)

    def emit(state: Int[Array, ""], position: Int[Array, ""]) -> tuple[Array, Array]:
        token = jnp.asarray(token_quantiles())[position][state, below(stream(seed, position), QUANTILES)]
        return jnp.asarray(DECODER_GRAMMAR.transitions)[state, token], token

    return short_scan(emit, jnp.int8(READY), np.arange(MAX_TOKENS, dtype=np.int32))[1].astype(jnp.int32)


def _random_programs(_: None, __: MouseState, keys: Key[Array, " games"]) -> Int[Array, "games 12"]:
    return jax.vmap(random_program)(keys)


def random_player(game: MouseGame) -> Policy:
    """Plays valid programs at random."""
    return Policy(_random_programs, None, "random", "observation", cpu_envs=2048, game=game)


def _grow(game: MouseGame, state: MouseState, key: Key[Array, ""]) -> tuple[Int[Array, "12"], Float[Array, ""]]:
    """One candidate and its simulated reward. Every simulation meets cats of its own."""
    is_loop = PIECES[:, 0] == LOOP
    piece_lengths = np.where(is_loop, 3, 1)

    def extend(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        program, length, reward = carry
        cats_key, tie_key = jax.random.split(jax.random.fold_in(key, length))
        options = jax.vmap(lambda piece: jax.lax.dynamic_update_slice(program, piece, (length,)))(PIECES)
        rewards = jax.vmap(game.step, (None, 0, 0))(state, options, jax.random.split(cats_key, len(PIECES))).reward
        gains = jnp.where(is_loop, LOOP_WEIGHT * (rewards - reward), rewards - reward + DIRECTION_BONUS)
        gains += jax.random.uniform(tie_key, gains.shape, jnp.float32, maxval=0.25)
        best = jnp.where(is_loop & (length > LAST_LOOP_INDEX), -jnp.inf, gains).argmax()
        longer = options[best], length + jnp.asarray(piece_lengths, jnp.int32)[best], rewards[best]
        return select(length < GROWN_LENGTH, longer, carry)

    empty = jnp.full(MAX_TOKENS, END, jnp.int32), jnp.int32(0), jnp.float32(0)
    program = loop_while(lambda carry: carry[1] < GROWN_LENGTH, extend, empty, GROWN_LENGTH)[0]
    # A fresh simulation, since greedy growth keeps the luckiest ones.
    return program, game.step(state, program, jax.random.fold_in(key, GROWN_LENGTH)).reward


def _best_grown(
    game: MouseGame, _: None, states: MouseState, keys: Key[Array, " games"], k: int
) -> Int[Array, "games k 12"]:
    # As in the card's generator, the program bonus is no gain: it would pay for looping into walls.
    simulated = game.with_rules(replace(game.rules, program_bonus=0))

    def best_programs(state: MouseState, key: Key[Array, ""]) -> Int[Array, "k 12"]:
        programs, rewards = jax.vmap(partial(_grow, simulated, state))(jax.random.split(key, CANDIDATES))
        return programs[jax.lax.top_k(rewards, k)[1]]

    return jax.vmap(best_programs)(states, keys)


def running_max(game: MouseGame) -> Policy:
    """The card's baseline: grows candidate programs by their simulated gain, and plays the best."""
    return Policy.from_search(Partial(_best_grown, game), None, "running-max", cpu_envs=4, game=game)
