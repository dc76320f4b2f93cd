"""The one episode loop: `play_turn` is a turn in a batch of envs, and `play_turns` repeats it on the device.

Rollouts, recording, evolution, PPO and search differ only in how they choose actions, and in what follows a turn.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Key, PyTree, UInt32

from mousehive_core.errors import UserError
from policy_jax import randomness
from policy_jax.batching import select, take
from policy_jax.checks import int32_tokens, typed_keys
from policy_jax.game import Game, Outcome, State
from policy_jax.loops import loop_while
from policy_jax.opponents import OpponentPool
from policy_jax.policy import Act, Policy
from policy_jax.pytrees import Traced

UNFINISHED = -1  # the ending of a game that broke its promise of `max_turns`


class EpisodeState(NamedTuple):
    """A batch of episodes: their games' states, their keys, and the turns played so far.

    A key is only ever folded, never drawn from. One that moves between envs is raw data: JAX takes a move for a use.
    """

    state: State
    key: UInt32[Array, "envs 2"] | Key[Array, " envs"]
    turn: Int[Array, " envs"]

    @property
    def ended(self) -> Bool[Array, " envs"]:
        return self.state.terminated | self.state.truncated


class Turn(NamedTuple):
    """One turn in every env. `extras` is whatever the player gave beside its actions."""

    before: EpisodeState
    actions: Int[Array, "envs tokens"]
    extras: PyTree
    after: EpisodeState


Decide: TypeAlias = Callable[[PyTree, EpisodeState, Key[Array, " envs"]], tuple[Array, PyTree]]
"""`(carry, episodes, keys) -> (actions, extras)`."""

AfterTurn: TypeAlias = Callable[[PyTree, Turn], tuple[PyTree, EpisodeState, PyTree]]
"""`(carry, turn) -> (carry, the episodes to play next, a record of the turn)`."""


def new_episodes(game: Game, root: Key[Array, ""], numbers: Int[Array, " envs"]) -> EpisodeState:
    """The openings of some episodes of the family that `root` names."""
    return _new_episodes(Traced(game), root, numbers)


@jax.jit(inline=True)
def _new_episodes(traced: Traced, root: Key[Array, ""], numbers: Int[Array, " envs"]) -> EpisodeState:
    game, keys = traced.value, jax.vmap(randomness.game_key, (None, 0))(root, numbers)
    if isinstance(game, OpponentPool):
        states = game.init_envs(jax.random.key_data(keys))
    else:
        states = jax.vmap(game.init)(jax.vmap(randomness.start_key)(keys))
    return EpisodeState(states, jax.random.key_data(keys), jnp.zeros(numbers.shape, jnp.int32))


@jax.jit(inline=True)
def turn_keys(key: Array, turn: Int[Array, " envs"]) -> tuple[Key[Array, " envs"], Key[Array, " envs"]]:
    """The players' keys and the games' keys."""
    return jax.vmap(randomness.turn_keys)(typed_keys(key), turn)


def checked_actions(game: Game, actions: Int[Array, "envs ..."], envs: int) -> Int[Array, "envs tokens"]:
    actions = jnp.asarray(actions)
    if actions.shape == (envs,) and game.grammar.length == 1:
        actions = actions[:, None]
    wanted = (envs, game.grammar.length)
    if actions.shape != wanted or not jnp.issubdtype(actions.dtype, jnp.integer):
        raise UserError(
            f"for {envs} games a policy must return integers of shape {list(wanted)}, "
            f"not {actions.dtype}{list(actions.shape)}"
        )
    return int32_tokens(actions)


@jax.jit(inline=True)
def _step(
    traced: Traced, episodes: EpisodeState, actions: Array, keys: Key[Array, " envs"]
) -> tuple[State, Int[Array, " envs"], Int[Array, "envs tokens"]]:
    game = traced.value
    actions = checked_actions(game, actions, len(keys))
    if isinstance(game, OpponentPool):
        states = game.step_envs(episodes.key, episodes.state, actions, keys)
    else:
        states = jax.vmap(game.step)(episodes.state, actions, keys)
    return states, episodes.turn + 1, actions


def play_turn(game: Game, decide: Decide, episodes: EpisodeState, carry: PyTree = None) -> Turn:
    """One turn. Its parts are compiled one by one, so that outside `jit` `decide` may be plain Python."""
    player_keys, world_keys = turn_keys(episodes.key, episodes.turn)
    actions, extras = decide(carry, episodes, player_keys)
    states, turn, actions = _step(Traced(game), episodes, actions, world_keys)
    return Turn(episodes, actions, extras, EpisodeState(states, episodes.key, turn))


def acting(act: Act, params: PyTree) -> Decide:
    """Decides by a policy's `act`."""
    return lambda _, episodes, keys: (act(params, episodes.state, keys), None)


def recording(record: Callable[[Turn], PyTree]) -> AfterTurn:
    """Leaves every episode in its env, finished or not, and keeps `record(turn)`."""
    return lambda carry, turn: (carry, turn.after, record(turn))


class _Loop(NamedTuple):
    episodes: EpisodeState
    carry: PyTree


def play_turns(
    game: Game,
    decide: Decide,
    after_turn: AfterTurn,
    episodes: EpisodeState,
    turns: int | None,
    carry: PyTree = None,
    goes_on: Callable[[PyTree], Bool[Array, ""]] | None = None,
) -> tuple[PyTree, EpisodeState, PyTree]:
    """Plays `turns` turns. Returns the last carry, the last episodes, and the records with turns as their first axis.

    With `goes_on(carry)` it may stop sooner, and so keeps no records. `turns` is then a bound, or None if unknown.
    """

    def one_turn(loop: _Loop, _: None = None) -> tuple[_Loop, PyTree]:
        turn = play_turn(game, decide, loop.episodes, loop.carry)
        carry, episodes, record = after_turn(loop.carry, turn)
        return _Loop(episodes, carry), record

    first = _Loop(episodes, carry)
    if goes_on is None:
        last, records = jax.lax.scan(one_turn, first, length=turns)
        return last.carry, last.episodes, records
    last = loop_while(lambda loop: goes_on(loop.carry), lambda loop: one_turn(loop)[0], first, turns)
    return last.carry, last.episodes, None


@jax.jit
def _compiled_act(act: Traced, params: PyTree, states: State, keys: Key[Array, " envs"]) -> Array:
    return act.value(params, states, keys)


def play_from_host(game: Game, policy: Policy, root: Key[Array, ""], numbers: Int[Array, " envs"]) -> Iterator[Turn]:
    """Yields each turn until all the episodes have ended, for viewers and for policies that do not run in JAX."""
    return continue_from_host(game, policy, new_episodes(game, root, numbers))


def continue_from_host(game: Game, policy: Policy, episodes: EpisodeState) -> Iterator[Turn]:
    """`play_from_host` for episodes that have begun."""
    decide = acting(policy.act if policy.on_host else partial(_compiled_act, Traced(policy.act)), policy.params)
    while not np.logical_or(episodes.state.terminated, episodes.state.truncated).all():
        turn = play_turn(game, decide, episodes)
        episodes = turn.after
        yield turn


class _Queue(NamedTuple):
    """Which episode each env plays, which is the next to start, and what is known of those played."""

    numbers: Int[Array, " envs"]
    next_number: Int[Array, ""]
    outcomes: Outcome
    turns: Int[Array, ""]
    trajectories: PyTree


def _outcomes(game: Game, states: State) -> Outcome:
    won, *counts = jax.vmap(game.outcome)(states)
    return Outcome(won.astype(bool), *(count.astype(jnp.int32) for count in counts))


def _write(columns: PyTree, index: PyTree, values: PyTree) -> PyTree:
    """Values whose index is out of range are dropped."""
    return jax.tree.map(lambda column, value: column.at[index].set(value, mode="drop"), columns, values)


def play_episodes(
    game: Game,
    decide: Decide,
    start: Callable[[Int[Array, " envs"]], EpisodeState],
    count: Int[Array, ""],
    capacity: int,
    envs: int,
    trajectories: PyTree = None,
) -> tuple[Outcome, Int[Array, ""], PyTree]:
    """Plays episodes 0 to `count - 1` to their ends. An env starts the next as its own ends.

    Args:
        decide: its carry is the number of each env's episode, which is `count` or more if the env is idle.
        start: the openings of the episodes with some numbers.
        capacity: the most that `count` can be.
        trajectories: arrays of shape [capacity, max_turns, ...], to be filled with `decide`'s extras.

    Returns:
        `capacity` outcomes, the env-steps that they took, and the trajectories.
    """
    refills = envs < capacity

    def refill(queue: _Queue, episodes: EpisodeState, ended: Bool[Array, " envs"]) -> tuple[_Queue, EpisodeState]:
        rows = jnp.where(ended, queue.numbers, capacity)
        outcomes = _write(queue.outcomes, rows, _outcomes(game, episodes.state))
        numbers = jnp.where(ended, queue.next_number + jnp.cumsum(ended, dtype=jnp.int32) - 1, queue.numbers)
        next_number = queue.next_number + ended.sum(dtype=jnp.int32)
        episodes = select(ended & (numbers < count), start(jnp.minimum(numbers, capacity - 1)), episodes)
        return queue._replace(numbers=numbers, next_number=next_number, outcomes=outcomes), episodes

    def after_turn(queue: _Queue, turn: Turn) -> tuple[_Queue, EpisodeState, None]:
        is_busy = queue.numbers < count
        rows = jnp.where(is_busy, queue.numbers, capacity)
        written = _write(queue.trajectories, (rows, turn.before.turn), turn.extras)
        queue = queue._replace(turns=queue.turns + 1, trajectories=written)
        ended = turn.after.ended & is_busy
        if refills:
            return *refill(queue, turn.after, ended), None
        return queue._replace(numbers=jnp.where(ended, capacity, queue.numbers)), turn.after, None

    first = jnp.arange(envs, dtype=jnp.int32)
    blank = Outcome(jnp.zeros(capacity, bool), *jnp.zeros((3, capacity), jnp.int32))
    queue, episodes, _ = play_turns(
        game,
        lambda queue, episodes, keys: decide(queue.numbers, episodes, keys),
        after_turn,
        start(first),
        turns=None if refills else game.max_turns,
        carry=_Queue(first, jnp.int32(envs), blank, jnp.int32(0), trajectories),
        goes_on=lambda queue: (queue.numbers < count).any(),
    )
    outcomes = queue.outcomes
    if not refills:
        outcomes = _outcomes(game, episodes.state)
        outcomes = outcomes._replace(ending=jnp.where(queue.numbers < count, UNFINISHED, outcomes.ending))
    return outcomes, queue.turns * envs, queue.trajectories


def play_range(
    game: Game,
    act: Act,
    capacity: int,
    envs: int,
    params: PyTree,
    root: Key[Array, ""],
    first: Int[Array, ""],
    count: Int[Array, ""],
) -> Outcome:
    """Plays `count` consecutive episodes of the family that `root` names."""
    waiting = new_episodes(game, root, first + jnp.arange(capacity, dtype=jnp.int32))
    return play_episodes(game, acting(act, params), lambda numbers: take(waiting, numbers), count, capacity, envs)[0]
