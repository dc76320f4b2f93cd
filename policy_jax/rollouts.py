"""Plays whole games on every device, in chunks of bounded size."""

import time
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from numbers import Integral
from typing import Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Int, Key, PyTree

from mousehive_pi.errors import UserError
from policy_jax import devices, lanes
from policy_jax.batching import take
from policy_jax.game import Act, Game, Outcome, Policy, State
from policy_jax.randomness import Purpose, root_key
from policy_jax.results import Results

MAX_GAMES = 100_000_000
GAMES_PER_LANE = 32  # in one chunk: enough that few lanes idle at its end
ACCELERATOR_LANES = 256  # times a CPU core's


@runtime_checkable
class PolicyRecipe(Protocol):
    """A policy that is built once its game is known."""

    def for_game(self, game: Game) -> Policy: ...


def as_policy(game: Game, policy: Policy | PolicyRecipe | Act) -> Policy:
    if isinstance(policy, PolicyRecipe):
        return policy.for_game(game)
    return (
        policy if isinstance(policy, Policy) else Policy(policy, name=getattr(policy, "__name__", "custom"))
    )


def plan_lanes(policy: Policy, jobs_per_device: int, games_per_lane: int) -> tuple[int, int]:
    """Lanes and games for each device in one chunk. Powers of two, so that few sizes need compiling."""
    jobs = 1 << (jobs_per_device - 1).bit_length()
    if devices.on_cpu():
        count = min(policy.cpu_lanes, max(jobs // games_per_lane, 1))
    else:
        count = min(policy.cpu_lanes * ACCELERATOR_LANES, jobs)
    return count, min(jobs, count * GAMES_PER_LANE)


def share_out(
    first: int, jobs: int, mesh: Mesh
) -> tuple[Int[np.ndarray, " devices"], Int[np.ndarray, " devices"]]:
    """Each device's first job and number of jobs."""
    edges = (first + np.arange(mesh.size + 1) * jobs // mesh.size).astype(np.int32)
    return edges[:-1], np.diff(edges)


def on_every_device(mesh: Mesh, play: Callable[..., PyTree]) -> jax.stages.Wrapped:
    """Turns `play(shared, root, first, jobs)` into a function of per-device vectors `first` and `jobs`."""

    def on_one(shared: PyTree, root: Key[Array, ""], first: Int[Array, "1"], jobs: Int[Array, "1"]) -> PyTree:
        return jax.tree.map(lambda leaf: leaf[None], play(shared, root, first[0], jobs[0]))

    split = P(devices.AXIS)
    return jax.jit(
        jax.shard_map(on_one, mesh=mesh, in_specs=(P(), P(), split, split), out_specs=split, check_vma=False)
    )


def gather(per_device: PyTree, counts: Int[np.ndarray, " devices"]) -> PyTree:
    """Joins the rows that each device really filled."""
    return jax.tree.map(
        lambda leaf: np.concatenate(
            [rows[:count] for rows, count in zip(np.asarray(leaf), counts, strict=True)]
        ),
        per_device,
    )


@lru_cache(maxsize=32)
def chunk_player(game: Game, act: Act, mesh: Mesh, capacity: int, lane_count: int) -> jax.stages.Wrapped:
    return on_every_device(mesh, partial(lanes.play_range, game, act, capacity, lane_count))


def rollout(
    game: Game,
    policy: Policy | PolicyRecipe | Act,
    games: int = 8192,
    seed: int = 0,
    *,
    purpose: Purpose = Purpose.EVALUATION,
    params: PyTree = None,
    progress: Callable[[int], object] | None = None,
) -> Results:
    """Plays games 0 to `games - 1` of a seed to their ends.

    Args:
        policy: a loaded policy, or any `(params, states, keys) -> actions` over a batch.
        params: replaces the policy's own parameters.
        progress: called with the number of games in each chunk, as it ends.
    """
    if not isinstance(games, Integral) or not 1 <= games <= MAX_GAMES:
        raise UserError(f"the batch must be a whole number of games from 1 to {MAX_GAMES:,}, not {games}")
    mesh = devices.local_mesh(at_most=games)
    policy = as_policy(game, policy)
    params = jax.device_put(policy.params if params is None else params, jax.NamedSharding(mesh, P()))
    root = root_key(seed, purpose)
    lane_count, capacity = plan_lanes(policy, -(-games // mesh.size), games_per_lane=8)

    began = time.perf_counter()
    play = chunk_player(game, policy.act, mesh, capacity, lane_count)
    compiled = play.lower(params, root, *share_out(0, 0, mesh)).compile()
    ready = time.perf_counter()
    chunks = []
    for first in range(0, games, capacity * mesh.size):
        firsts, counts = share_out(first, min(capacity * mesh.size, games - first), mesh)
        chunks.append(gather(compiled(params, jax.random.clone(root), firsts, counts)[0], counts))
        if progress:
            progress(int(counts.sum()))
    outcomes: Outcome = jax.tree.map(lambda *parts: np.concatenate(parts), *chunks)
    return Results(
        **outcomes._asdict(),
        endings=game.endings,
        game=game.name,
        policy=policy.name,
        sees=policy.sees,
        seed=seed,
        seconds=time.perf_counter() - ready,
        compile_seconds=ready - began,
        device=devices.describe(mesh),
    )


def replay(
    game: Game, policy: Policy | PolicyRecipe | Act, seed: int = 0, index: int = 0
) -> Iterator[tuple[State, Int[np.ndarray, " tokens"], Key[Array, ""], State]]:
    """Game `index` of a rollout, turn by turn: the state before, the action, the game's key, the state after."""
    if not 0 <= index < MAX_GAMES:
        raise UserError(f"the index must be from 0 to {MAX_GAMES - 1:,}, not {index}")
    policy = as_policy(game, policy)
    turn = jax.jit(partial(lanes.play_turn, game, policy.act))
    seats = jax.jit(partial(lanes.new_games, game))(root_key(seed, Purpose.EVALUATION), jnp.array([index]))
    while not (seats.state.terminated | seats.state.truncated)[0]:
        before = seats
        seats, actions = turn(policy.params, seats)
        states = take(jax.device_get((before.state, seats.state)), 0)
        yield states[0], np.ravel(actions), lanes.turn_keys(before)[1][0], states[1]
