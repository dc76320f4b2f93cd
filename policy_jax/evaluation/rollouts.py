"""Plays whole games on every device, in chunks of bounded size."""

import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from numbers import Integral

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Int, Key, PyTree

from mousehive_core.errors import UserError
from policy_jax import devices
from policy_jax.batching import take
from policy_jax.evaluation import episodes
from policy_jax.evaluation.chunking import Chunked, plan_envs
from policy_jax.evaluation.kinds import kinds_played
from policy_jax.evaluation.results import Results
from policy_jax.game import Game, Outcome, State
from policy_jax.policy import Act, Policy
from policy_jax.pytrees import Traced
from policy_jax.randomness import Purpose, root_key

MAX_GAMES = 100_000_000


def as_policy(game: Game, policy: Policy | Act) -> Policy:
    if isinstance(policy, Policy):
        return policy.for_game(game)
    return Policy(policy, name=getattr(policy, "__name__", "custom"))


@lru_cache(maxsize=32)
def _program(static: Hashable, mesh: Mesh, envs: int, capacity: int) -> Chunked:
    """One for each `static` part of a game and a player, so that those long unused are freed."""
    return Chunked(mesh, capacity, lambda game, act, *rest: episodes.play_range(game, act, capacity, envs, *rest))


def chunk_player(game: Game, act: Act, mesh: Mesh, envs: int, capacity: int) -> Chunked:
    return _program(jax.tree.structure(Traced((game, act))), mesh, envs, capacity).given(game, act)


def _host_chunks(game: Game, policy: Policy, root: Key[Array, ""], games: int) -> Iterator[Outcome]:
    for first in range(0, games, policy.cpu_envs):
        indices = jnp.arange(first, min(first + policy.cpu_envs, games))
        last_turn = deque(episodes.play_from_host(game, policy, root, indices), maxlen=1)[0]
        yield jax.device_get(jax.vmap(game.outcome)(last_turn.after.state))


def _compile_host_chunks(game: Game, envs: int, root: Key[Array, ""], games: int) -> None:
    """Plays one turn of blank actions at each size of chunk. The policy is not asked, since it may count its calls."""
    for size in {min(games, envs), games % envs} - {0}:
        blank = np.zeros((size, game.grammar.length), np.int32)
        openings = episodes.new_episodes(game, root, jnp.arange(size))
        turn = episodes.play_turn(game, lambda *_, blank=blank: (blank, None), openings)
        jax.block_until_ready(jax.vmap(game.outcome)(turn.after.state))


def rollout(
    game: Game,
    policy: Policy | Act,
    games: int = 8192,
    seed: int = 0,
    *,
    purpose: Purpose = Purpose.EVALUATION,
    params: PyTree = None,
    progress: Callable[[int], object] | None = None,
) -> Results:
    """Plays games 0 to `games - 1` of a seed to their ends. In a job of several hosts, each must call this.

    Args:
        policy: a loaded policy, or any `(params, states, keys) -> actions` over a batch.
        params: replaces the policy's own parameters.
        progress: called with the number of games in each chunk, as it ends.
    """
    if not isinstance(games, Integral) or not 1 <= games <= MAX_GAMES:
        raise UserError(f"the batch must be a whole number of games from 1 to {MAX_GAMES:,}, not {games}")
    devices.use_all_cores()
    policy = as_policy(game, policy)
    mesh = devices.job_mesh(at_most=1 if policy.on_host else games)
    params, root = policy.params if params is None else params, root_key(seed, purpose)

    began = time.perf_counter()
    if policy.on_host:
        _compile_host_chunks(game, policy.cpu_envs, root, games)
        playing = _host_chunks(game, replace(policy, params=params), root, games)
    else:
        player = chunk_player(game, policy.act, mesh, *plan_envs(policy, mesh, games, games_per_env=8))
        player.compile(params, root)
        playing = player.run(params, root, games)
    ready = time.perf_counter()
    chunks = []
    for chunk in playing:
        chunks.append(chunk)
        if progress:
            progress(len(chunk.won))
    outcomes: Outcome = jax.tree.map(lambda *parts: np.concatenate(parts), *chunks)
    if (outcomes.ending == episodes.UNFINISHED).any():
        raise UserError(f"a {game.name} game went on past its max_turns of {game.max_turns}")
    return Results(
        **outcomes._asdict(),
        endings=game.endings,
        game=game.name,
        policy=policy.name,
        sees=policy.sees,
        transfer=policy.transfer,
        seed=seed,
        seconds=time.perf_counter() - ready,
        compile_seconds=ready - began,
        device=devices.describe(mesh),
        kind=kinds_played(game, root, games),
        kinds=getattr(game, "kinds", ()),
        opponent=getattr(game, "opponent_name", None),
    )


def replay(
    game: Game, policy: Policy | Act, seed: int = 0, index: int = 0
) -> Iterator[tuple[State, Int[np.ndarray, " tokens"], Key[Array, ""], State]]:
    """Game `index` of a rollout, turn by turn: the state before, the action, the game's key, the state after."""
    if not 0 <= index < MAX_GAMES:
        raise UserError(f"the index must be from 0 to {MAX_GAMES - 1:,}, not {index}")
    root = root_key(seed, Purpose.EVALUATION)
    for turn in episodes.play_from_host(game, as_policy(game, policy), root, jnp.array([index])):
        _, world_keys = episodes.turn_keys(turn.before.key, turn.before.turn)
        before, action, after = take(jax.device_get((turn.before.state, turn.actions, turn.after.state)), 0)
        yield before, action, world_keys[0], after


@jax.jit
def _turns_of(
    played: Traced, params: PyTree, root: Key[Array, ""], numbers: Int[Array, " envs"]
) -> tuple[State, Array]:
    game, act = played.value
    openings = episodes.new_episodes(game, root, numbers)
    record = episodes.recording(lambda turn: (turn.before.state, turn.actions))
    return episodes.play_turns(game, episodes.acting(act, params), record, openings, game.max_turns)[2]


def sample_turns(
    game: Game, policy: Policy | Act, count: int, seed: int = 0
) -> tuple[State, Int[Array, "count tokens"]]:
    """States drawn evenly from the turns of real games, and the actions played in them."""
    policy, root, games = as_policy(game, policy), root_key(seed, Purpose.VALIDATION), max(count // 4, 1)
    play = partial(_turns_of, Traced((game, policy.act)), policy.params, root)
    envs = max(games // 32, 16)  # so that all small samples share one program
    parts = [play(np.arange(first, first + envs, dtype=np.int32)) for first in range(0, games, envs)]
    states, actions = jax.tree.map(lambda *leaves: np.concatenate(leaves, 1)[:, :games], *parts)
    live = np.random.default_rng(seed).permutation(np.argwhere(~states.terminated))
    turn, episode = np.resize(live, (count, 2)).T
    return take((states, actions), (turn, episode))
