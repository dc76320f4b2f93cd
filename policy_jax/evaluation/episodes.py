"""The loop that plays many games in a fixed number of lanes, refilling each as its game ends."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Key, PyTree, UInt32

from mousehive_core.errors import UserError
from policy_jax import randomness
from policy_jax.batching import select, take
from policy_jax.checks import int32_tokens, typed_keys
from policy_jax.game import Act, Game, Outcome, Policy, State
from policy_jax.loops import loop_while

UNFINISHED = -1  # the ending of a game that broke its promise of `max_turns`


class Seat(NamedTuple):
    """Games in play, or waiting for a lane: their states, their keys and the turns played so far.

    A game's key is only ever folded, never drawn from. It travels as data, since JAX takes a move for a use.
    """

    state: State
    key_data: UInt32[Array, "games 2"]
    turn: Int[Array, " games"]


class _Play(NamedTuple):
    seats: Seat
    job: Int[Array, " lanes"]
    next_job: Int[Array, ""]
    outcomes: Outcome
    rounds: Int[Array, ""]
    notes: PyTree


def new_games(game: Game, root: Key[Array, ""], indices: Int[Array, " games"]) -> Seat:
    keys = jax.vmap(randomness.game_key, (None, 0))(root, indices)
    states = jax.vmap(game.init)(jax.vmap(randomness.start_key)(keys))
    return Seat(states, jax.random.key_data(keys), jnp.zeros(indices.shape, jnp.int32))


def turn_keys(seats: Seat) -> tuple[Key[Array, " games"], Key[Array, " games"]]:
    return jax.vmap(randomness.turn_keys)(typed_keys(seats.key_data), seats.turn)


def checked_actions(game: Game, actions: Int[Array, "games ..."], games: int) -> Int[Array, "games tokens"]:
    actions, wanted = jnp.asarray(actions), (games, game.grammar.length)
    if actions.shape == wanted[:1] and wanted[1] == 1:
        actions = actions[:, None]
    if actions.shape != wanted or not jnp.issubdtype(actions.dtype, jnp.integer):
        raise UserError(
            f"for {games} games a policy must return integers of shape {list(wanted)}, "
            f"not {actions.dtype}{list(actions.shape)}"
        )
    return int32_tokens(actions)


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
    refills = lanes < capacity

    def outcomes_of(seats: Seat) -> Outcome:
        won, *counts = jax.vmap(game.outcome)(seats.state)
        return Outcome(won.astype(bool), *(count.astype(jnp.int32) for count in counts))

    def turn(play: _Play) -> _Play:
        player_keys, world_keys = turn_keys(play.seats)
        notes, actions = decide(play.notes, play.job, play.seats, player_keys)
        seats = advance(game, play.seats, actions, world_keys)
        play = play._replace(seats=seats, rounds=play.rounds + 1, notes=notes)
        ended = (seats.state.terminated | seats.state.truncated) & (play.job < jobs)
        return refill(play, ended) if refills else play._replace(job=jnp.where(ended, capacity, play.job))

    def refill(play: _Play, ended: Bool[Array, " lanes"]) -> _Play:
        slot = jnp.where(ended, play.job, capacity)
        outcomes = jax.tree.map(
            lambda column, value: column.at[slot].set(value, mode="drop"), play.outcomes, outcomes_of(play.seats)
        )
        job = jnp.where(ended, play.next_job + jnp.cumsum(ended, dtype=jnp.int32) - 1, play.job)
        seats = select(ended & (job < jobs), start(jnp.minimum(job, capacity - 1)), play.seats)
        next_job = play.next_job + ended.sum(dtype=jnp.int32)
        return play._replace(seats=seats, job=job, next_job=next_job, outcomes=outcomes)

    first = jnp.arange(lanes, dtype=jnp.int32)
    blank = Outcome(jnp.zeros(capacity, bool), *jnp.zeros((3, capacity), jnp.int32))
    play = _Play(start(first), first, jnp.int32(lanes), blank, jnp.int32(0), notes)
    play = loop_while(lambda play: (play.job < jobs).any(), turn, play, most=None if refills else game.max_turns)
    if refills:
        return play.outcomes, play.rounds * lanes, play.notes
    outcomes = outcomes_of(play.seats)
    outcomes = outcomes._replace(ending=jnp.where(play.job < jobs, UNFINISHED, outcomes.ending))
    return outcomes, play.rounds * lanes, play.notes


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
    waiting = new_games(game, root, first + jnp.arange(capacity, dtype=jnp.int32))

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
