"""Plays whole games on every device, in chunks of bounded size."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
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
from policy_jax.evaluation.kinds import kinds_played, kinds_trained_on
from policy_jax.evaluation.results import Results
from policy_jax.game import Game, Outcome, State, check_is_game
from policy_jax.policy import Act, Policy, as_policy
from policy_jax.randomness import Purpose, root_key

MAX_GAMES = 100_000_000


def _host_chunks(game: Game, policy: Policy, root: Key[Array, ""], games: int) -> Iterator[Outcome]:
    for first in range(0, games, policy.cpu_envs):
        openings = episodes.new_episodes(game, root, jnp.arange(first, min(first + policy.cpu_envs, games)))
        last_turn = deque(episodes.play_from_host(game, policy, openings), maxlen=1)[0]
        yield jax.device_get(episodes.outcomes_of(game, last_turn.after._replace(memory=None)))


def _compile_host_chunks(game: Game, envs: int, root: Key[Array, ""], games: int) -> None:
    """Plays one turn of blank actions at each size of chunk. The policy is not asked, since it may count its calls."""
    for size in {min(games, envs), games % envs} - {0}:
        blank = episodes.Decision(np.zeros((size, game.grammar.length), np.int32))  # type: ignore[arg-type]
        openings = episodes.new_episodes(game, root, jnp.arange(size))
        turn = episodes.play_turn(game, lambda *_, blank=blank: blank, openings)
        jax.block_until_ready(episodes.outcomes_of(game, turn.after))


def chunked_rollout(game: Game, policy: Policy, mesh: Mesh, games: int) -> Chunked:
    return Chunked(episodes.play_range, (game, policy), mesh, *plan_envs(policy, mesh, games), games * game.max_turns)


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
    check_is_game(game)
    policy = as_policy(game, policy)
    policy = policy if params is None else replace(policy, params=params)
    mesh = devices.job_mesh(at_most=1 if policy.on_host else games)
    root = root_key(seed, purpose)

    began = time.perf_counter()
    if policy.on_host:
        _compile_host_chunks(game, policy.cpu_envs, root, games)
        playing = _host_chunks(game, policy, root, games)
    else:
        player = chunked_rollout(game, policy, mesh, games)
        player.compile(root)
        playing = player.run(root, games)
    ready = time.perf_counter()
    chunks = []
    for chunk in playing:
        episodes.check_finished(game, chunk)
        chunks.append(chunk)
        if progress:
            progress(len(chunk.won))
    outcomes: Outcome = jax.tree.map(lambda *parts: np.concatenate(parts), *chunks)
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
        kinds=game.kinds,
        trained_on=kinds_trained_on(game, policy),
        opponent=game.opponent_name,
    )


def replay_turns(game: Game, policy: Policy | Act, seed: int, index: int) -> Iterator[episodes.Turn]:
    """Game `index` of a rollout, as a batch of one."""
    if not 0 <= index < MAX_GAMES:
        raise UserError(f"the index must be from 0 to {MAX_GAMES - 1:,}, not {index}")
    opening = episodes.new_episodes(game, root_key(seed, Purpose.EVALUATION), jnp.array([index]))
    return episodes.play_from_host(game, as_policy(game, policy), opening)


def replay(
    game: Game, policy: Policy | Act, seed: int = 0, index: int = 0
) -> Iterator[tuple[State, Int[np.ndarray, " tokens"], Key[Array, ""], State]]:
    """Game `index` of a rollout, turn by turn: the state before, the action, the game's key, the state after."""
    for turn in replay_turns(game, policy, seed, index):
        _, world_keys = episodes.turn_keys(turn.before.key, turn.before.turn)
        before, action, after = take(jax.device_get((turn.before.state, turn.actions, turn.after.state)), 0)
        yield before, action, world_keys[0], after


@jax.jit
def _turns_of(game: Game, policy: Policy, root: Key[Array, ""], numbers: Int[Array, " envs"]) -> tuple[State, Array]:
    openings = episodes.new_episodes(game, root, numbers, policy)
    record = episodes.recording(lambda turn: (turn.before.state, turn.actions))
    return episodes.play_turns(game, episodes.acting(game, policy), record, openings, game.max_turns)[2]


def sample_turns(
    game: Game, policy: Policy | Act, count: int, seed: int = 0
) -> tuple[State, Int[Array, "count tokens"]]:
    """States drawn evenly from the turns of real games, and the actions played in them."""
    policy, root, games = as_policy(game, policy), root_key(seed, Purpose.VALIDATION), max(count // 4, 1)
    envs = max(games // 32, 16)  # so that all small samples share one program
    blocks = np.arange(-(-games // envs) * envs, dtype=np.int32).reshape(-1, envs)
    parts = [_turns_of(game, policy, root, numbers) for numbers in blocks]
    states, actions = jax.tree.map(lambda *leaves: np.concatenate(leaves, 1)[:, :games], *parts)
    live = np.random.default_rng(seed).permutation(np.argwhere(~states.terminated))
    turn, episode = np.resize(live, (count, 2)).T
    return take((states, actions), (turn, episode))
