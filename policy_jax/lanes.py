"""The loop that plays many games in a fixed number of lanes, refilling each as its game ends."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Key, PyTree, UInt32

from mousehive_pi.errors import UserError
from policy_jax import randomness
from policy_jax.batching import select, take
from policy_jax.game import Act, Game, Outcome, Policy, State


class Seat(NamedTuple):
    """Games in play, or waiting for a lane: their states, their keys and the turns played so far.

    A game's key is only ever folded, never drawn from. It travels as data, since JAX takes a move for a use.
    """

    state: State
    key_data: UInt32[Array, "games 2"]
    turn: Int[Array, " games"]


def new_games(game: Game, root: Key[Array, ""], indices: Int[Array, " games"]) -> Seat:
    keys = jax.vmap(randomness.game_key, (None, 0))(root, indices)
    states = jax.vmap(game.init)(jax.vmap(randomness.start_key)(keys))
    return Seat(states, jax.random.key_data(keys), jnp.zeros(indices.shape, jnp.int32))


def turn_keys(seats: Seat) -> tuple[Key[Array, " games"], Key[Array, " games"]]:
    return jax.vmap(randomness.turn_keys)(jax.random.wrap_key_data(seats.key_data), seats.turn)


def checked_actions(game: Game, actions: Int[Array, "games ..."], games: int) -> Int[Array, "games tokens"]:
    actions, wanted = jnp.asarray(actions), (games, game.grammar.length)
    if actions.shape == wanted[:1] and wanted[1] == 1:
        actions = actions[:, None]
    if actions.shape != wanted or not jnp.issubdtype(actions.dtype, jnp.integer):
        raise UserError(
            f"for {games} games a policy must return integers of shape {list(wanted)}, "
            f"not {actions.dtype}{list(actions.shape)}"
        )
    return actions.astype(jnp.int32)


def advance(game: Game, seats: Seat, actions: Int[Array, "games tokens"], keys: Key[Array, " games"]) -> Seat:
    states = jax.vmap(game.step)(seats.state, checked_actions(game, actions, len(keys)), keys)
    return Seat(states, seats.key_data, seats.turn + 1)


def play_turn(game: Game, act: Act, params: PyTree, seats: Seat) -> tuple[Seat, Int[Array, "games tokens"]]:
    player_keys, world_keys = turn_keys(seats)
    actions = checked_actions(game, act(params, seats.state, player_keys), len(player_keys))
    return advance(game, seats, actions, world_keys), actions


def play_jobs(
    game: Game,
    decide: Callable[[PyTree, Int[Array, " lanes"], Seat, Key[Array, " lanes"]], tuple[PyTree, Array]],
    start: Callable[[Int[Array, " lanes"]], Seat],
    jobs: Int[Array, ""],
    capacity: int,
    lanes: int,
    notes: PyTree = None,
) -> tuple[Outcome, Int[Array, ""], PyTree]:
    """Plays games 0 to `jobs - 1`. Returns `capacity` outcomes, the lane-steps they took, and the notes.

    Args:
        decide: `(notes, job, seats, keys) -> (notes, actions)`. A lane is idle if its job is `jobs` or more.
        start: the opening positions of some jobs.
    """

    def turn(carry: tuple) -> tuple:
        seats, job, next_job, outcomes, rounds, notes = carry
        player_keys, world_keys = turn_keys(seats)
        notes, actions = decide(notes, job, seats, player_keys)
        seats = advance(game, seats, actions, world_keys)
        ended = (seats.state.terminated | seats.state.truncated) & (job < jobs)
        slot = jnp.where(ended, job, capacity)
        outcomes = jax.tree.map(
            lambda column, value: column.at[slot].set(value.astype(column.dtype), mode="drop"),
            outcomes,
            jax.vmap(game.outcome)(seats.state),
        )
        job = jnp.where(ended, next_job + jnp.cumsum(ended) - 1, job)
        seats = select(ended & (job < jobs), start(jnp.minimum(job, capacity - 1)), seats)
        return seats, job, next_job + ended.sum(), outcomes, rounds + 1, notes

    first = jnp.arange(lanes)
    outcomes = Outcome(jnp.zeros(capacity, bool), *jnp.zeros((3, capacity), jnp.int32))
    carry = start(first), first, jnp.int32(lanes), outcomes, jnp.int32(0), notes
    *_, outcomes, rounds, notes = jax.lax.while_loop(lambda carry: (carry[1] < jobs).any(), turn, carry)
    return outcomes, rounds * lanes, notes


def play_range(
    game: Game,
    act: Act,
    capacity: int,
    lanes: int,
    params: PyTree,
    root: Key[Array, ""],
    first: Int[Array, ""],
    jobs: Int[Array, ""],
) -> Outcome:
    """Plays `jobs` consecutive games of the family that `root` names."""
    waiting = new_games(game, root, first + jnp.arange(capacity))

    def decide(_: None, job: Array, seats: Seat, keys: Key[Array, " lanes"]) -> tuple[None, Array]:
        return None, act(params, seats.state, keys)

    return play_jobs(game, decide, lambda job: take(waiting, job), jobs, capacity, lanes)[0]


_new_games, _turn_keys, _advance = (
    jax.jit(new_games, static_argnums=0),
    jax.jit(turn_keys),
    jax.jit(advance, static_argnums=0),
)


def turn_by_turn(
    game: Game, policy: Policy, root: Key[Array, ""], indices: Int[Array, " games"]
) -> Iterator[tuple[State, Array, Key[Array, " games"], State]]:
    """Steps games from the host until all have ended, yielding (states, actions, the games' keys, new states)."""
    act = policy.act if policy.on_host else jax.jit(policy.act)
    seats = _new_games(game, root, indices)
    while not np.logical_or(seats.state.terminated, seats.state.truncated).all():
        player_keys, world_keys = _turn_keys(seats)
        before, actions = seats.state, act(policy.params, seats.state, player_keys)
        seats = _advance(game, seats, actions, jax.random.clone(world_keys))
        yield before, actions, world_keys, seats.state
