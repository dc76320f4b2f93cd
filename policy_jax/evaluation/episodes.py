"""The one episode loop: `play_turn` is a turn in a batch of envs, and `play_turns` repeats it on the device.

Rollouts, recording, evolution, PPO and search differ only in how they choose actions, and in what follows a turn.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Key, PyTree, UInt32

from mousehive_core.errors import UserError
from policy_jax import randomness
from policy_jax.batching import select, take
from policy_jax.checks import typed_keys
from policy_jax.game import Game, Outcome, State
from policy_jax.loops import loop_while
from policy_jax.policy import Policy, checked_actions

UNFINISHED = -1  # the ending of a game that broke its promise of `max_turns`


class EpisodeState(NamedTuple):
    """A batch of episodes: their games' states, their keys, the turns played so far, and their player's memory.

    A key is only ever folded, never drawn from. One that moves between envs is raw data: JAX takes a move for a use.
    """

    state: State
    key: UInt32[Array, "envs 2"] | Key[Array, " envs"]
    turn: Int[Array, " envs"]
    memory: PyTree = None

    @property
    def ended(self) -> Bool[Array, " envs"]:
        return self.state.terminated | self.state.truncated


class Decision(NamedTuple):
    """A player's actions, its memory for the next turn, and whatever else it wants kept."""

    actions: Int[Array, "envs tokens"]
    memory: PyTree = None
    extras: PyTree = None


class Turn(NamedTuple):
    """One turn in every env."""

    before: EpisodeState
    actions: Int[Array, "envs tokens"]
    extras: PyTree
    after: EpisodeState


Decide: TypeAlias = Callable[[PyTree, EpisodeState, Key[Array, " envs"]], Decision]
"""`(carry, episodes, keys) -> Decision`."""

AfterTurn: TypeAlias = Callable[[PyTree, Turn], tuple[PyTree, EpisodeState, PyTree]]
"""`(carry, turn) -> (carry, the episodes to play next, a record of the turn)`."""


@jax.jit(inline=True)
def new_episodes(
    game: Game, root: Key[Array, ""], numbers: Int[Array, " envs"], policy: Policy | None = None
) -> EpisodeState:
    """The openings of some episodes of the family that `root` names, with the first memory of their policy."""
    keys = jax.random.key_data(jax.vmap(randomness.game_key, (None, 0))(root, numbers))
    memory = policy.first_memory(len(numbers)) if policy else None
    return EpisodeState(game.init_envs(keys), keys, jnp.zeros(numbers.shape, jnp.int32), memory)


@jax.jit(inline=True)
def turn_keys(key: Array, turn: Int[Array, " envs"]) -> tuple[Key[Array, " envs"], Key[Array, " envs"]]:
    """The players' keys and the games' keys."""
    return jax.vmap(randomness.turn_keys)(typed_keys(key), turn)


@jax.jit(inline=True)
def _step(game: Game, episodes: EpisodeState, actions: Array, keys: Key[Array, " envs"]) -> tuple[State, Array]:
    return game.step_envs(episodes.key, episodes.state, actions, keys), episodes.turn + 1


def play_turn(game: Game, decide: Decide, episodes: EpisodeState, carry: PyTree = None) -> Turn:
    """One turn. Its parts are compiled one by one, so that outside `jit` `decide` may be plain Python."""
    player_keys, world_keys = turn_keys(episodes.key, episodes.turn)
    actions, memory, extras = decide(carry, episodes, player_keys)
    actions = checked_actions(game.grammar, actions, len(player_keys))
    states, turn = _step(game, episodes._replace(memory=None), actions, world_keys)
    return Turn(episodes, actions, extras, EpisodeState(states, episodes.key, turn, memory))


def acting(game: Game, policy: Policy) -> Decide:
    """Decides by a policy."""
    return lambda _, episodes, keys: Decision(*policy.decide(game.grammar, episodes.state, keys, episodes.memory))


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


_decide_compiled = jax.jit(Policy.decide, static_argnums=1)


def _decide_on_host(game: Game, policy: Policy, episodes: EpisodeState, keys: Key[Array, " envs"]) -> Decision:
    """Asks only about the games that are still going, since an answer may be slow, or paid for."""
    episodes, keys = jax.device_get((episodes, jax.random.key_data(keys)))
    rows = np.flatnonzero(~episodes.ended)
    states, own_keys, memory = take((episodes.state, keys, episodes.memory), rows)
    answers = policy.decide(game.grammar, states, typed_keys(own_keys), memory)
    everyones: Any = np.zeros((len(keys), game.grammar.length), np.int32), jax.tree.map(np.array, episodes.memory)
    for column, answer in zip(jax.tree.leaves(everyones), jax.tree.leaves(answers), strict=True):
        column[rows] = answer
    return Decision(*everyones)


def play_from_host(game: Game, policy: Policy, episodes: EpisodeState) -> Iterator[Turn]:
    """Yields each turn until all the episodes have ended, for viewers and for policies that do not run in JAX."""

    def decide(_: None, episodes: EpisodeState, keys: Key[Array, " envs"]) -> Decision:
        if policy.on_host:
            return _decide_on_host(game, policy, episodes, keys)
        return Decision(*_decide_compiled(policy, game.grammar, episodes.state, keys, episodes.memory))

    if episodes.memory is None:
        episodes = episodes._replace(memory=policy.first_memory(len(episodes.turn)))
    while not np.logical_or(episodes.state.terminated, episodes.state.truncated).all():
        if np.max(np.asarray(episodes.turn)) >= game.max_turns:
            raise past_max_turns(game)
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


@jax.jit(inline=True)
def outcomes_of(game: Game, episodes: EpisodeState) -> Outcome:
    """In fixed types. An episode that has not ended has the ending `UNFINISHED`."""
    won, score, turns, ending = jax.vmap(game.outcome)(episodes.state)
    score = score.astype(jnp.int32 if jnp.issubdtype(score.dtype, jnp.integer) else jnp.float32)
    ending = jnp.where(episodes.ended, ending, UNFINISHED)
    return Outcome(won.astype(bool), score, turns.astype(jnp.int32), ending.astype(jnp.int32))


def past_max_turns(game: Game) -> UserError:
    return UserError(f"a {game.name} game went on past its max_turns of {game.max_turns}")


def check_finished(game: Game, outcomes: Outcome) -> None:
    """On the host. The loops cut such a game off, so that it cannot hang them."""
    if np.any(outcomes.ending == UNFINISHED):
        raise past_max_turns(game)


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
        outcomes = _write(queue.outcomes, rows, outcomes_of(game, episodes))
        numbers = jnp.where(ended, queue.next_number + jnp.cumsum(ended, dtype=jnp.int32) - 1, queue.numbers)
        next_number = queue.next_number + ended.sum(dtype=jnp.int32)
        episodes = select(ended & (numbers < count), start(jnp.minimum(numbers, capacity - 1)), episodes)
        return queue._replace(numbers=numbers, next_number=next_number, outcomes=outcomes), episodes

    def after_turn(queue: _Queue, turn: Turn) -> tuple[_Queue, EpisodeState, None]:
        is_busy = queue.numbers < count
        rows = jnp.where(is_busy, queue.numbers, capacity)
        written = _write(queue.trajectories, (rows, turn.before.turn), turn.extras)
        queue = queue._replace(turns=queue.turns + 1, trajectories=written)
        ended = (turn.after.ended | (turn.after.turn >= game.max_turns)) & is_busy
        if refills:
            return *refill(queue, turn.after, ended), None
        return queue._replace(numbers=jnp.where(ended, capacity, queue.numbers)), turn.after, None

    first = jnp.arange(envs, dtype=jnp.int32)
    openings = start(first)
    blank = jax.tree.map(lambda leaf: jnp.zeros(capacity, leaf.dtype), outcomes_of(game, openings))
    queue, episodes, _ = play_turns(
        game,
        lambda queue, episodes, keys: decide(queue.numbers, episodes, keys),
        after_turn,
        openings,
        turns=None if refills else game.max_turns,
        carry=_Queue(first, jnp.int32(envs), blank, jnp.int32(0), trajectories),
        goes_on=lambda queue: (queue.numbers < count).any(),
    )
    outcomes = queue.outcomes if refills else outcomes_of(game, episodes)
    return outcomes, queue.turns * envs, queue.trajectories


def play_range(
    envs: int,
    capacity: int,
    game: Game,
    policy: Policy,
    root: Key[Array, ""],
    first: Int[Array, ""],
    count: Int[Array, ""],
) -> Outcome:
    """Plays `count` consecutive episodes of the family that `root` names."""
    waiting = new_episodes(game, root, first + jnp.arange(capacity, dtype=jnp.int32), policy)
    return play_episodes(game, acting(game, policy), lambda numbers: take(waiting, numbers), count, capacity, envs)[0]
