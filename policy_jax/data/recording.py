"""Plays a policy, and records what it saw and did."""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int, Key, PyTree

from mousehive_core.errors import UserError
from policy_jax import devices
from policy_jax.batching import take
from policy_jax.data.datasets import Dataset, Samples
from policy_jax.evaluation.chunking import Chunked, plan_envs
from policy_jax.evaluation.episodes import EpisodeState, checked_actions, new_episodes, play_episodes
from policy_jax.game import Game, Outcome, State, describe_game, observation_shape
from policy_jax.policy import Act, Policy
from policy_jax.pytrees import Traced
from policy_jax.randomness import Purpose, root_key

TURNS_PER_SHARD = 32_768  # at most, counting every game at its longest
ROWS_AT_ONCE = 1024


def _record(
    top_k: int,
    envs: int,
    capacity: int,
    game: Game,
    act: Act,
    propose: Callable[..., Array],
    params: PyTree,
    root: Key[Array, ""],
    first: Array,
    count: Array,
) -> PyTree:
    """Each game's outcome, and its states and best actions turn by turn."""

    def best_actions(params: PyTree, states: PyTree, keys: Key[Array, " games"]) -> Int[Array, "games k tokens"]:
        if top_k == 1:
            return checked_actions(game, act(params, states, keys), len(keys))[:, None]
        return propose(params, states, keys, top_k)

    waiting = new_episodes(game, root, first + jnp.arange(capacity, dtype=jnp.int32))
    like = take(waiting.state, 0), jnp.zeros((top_k, game.grammar.length), jnp.int32)
    blank = jax.tree.map(lambda leaf: jnp.zeros((capacity, game.max_turns, *leaf.shape), leaf.dtype), like)

    def decide(_: Array, episodes: EpisodeState, keys: Key[Array, " envs"]) -> tuple[Array, PyTree]:
        proposals = best_actions(params, episodes.state, keys)
        return proposals[:, 0], (episodes.state, proposals)

    outcomes, _, trajectories = play_episodes(game, decide, partial(take, waiting), count, capacity, envs, blank)
    return outcomes, trajectories


@lru_cache(maxsize=8)
def _program(static: Hashable, mesh: Mesh, top_k: int, envs: int, capacity: int) -> Chunked:
    """One for each `static` part of a game and a player, so that those long unused are freed."""
    return Chunked(mesh, capacity, partial(_record, top_k, envs, capacity))


@jax.jit
def _observe(game: Traced, states: State) -> Float[Array, "rows ..."]:
    return jax.vmap(game.value.observe)(states)


def _observations(game: Game, states: State, rows: int) -> Float[np.ndarray, "rows ..."]:
    """In blocks of one size, which compile once and fit a cache."""
    observations = np.empty((rows, *observation_shape(game)), np.float32)
    for first in range(0, rows, ROWS_AT_ONCE):
        block = take(states, np.minimum(first + np.arange(ROWS_AT_ONCE), rows - 1))
        observations[first : first + ROWS_AT_ONCE] = np.asarray(_observe(Traced(game), block))[: rows - first]
    return observations


def make_recorder(game: Game, policy: Policy, top_k: int, mesh: Mesh, games: int) -> Chunked:
    """Records `games` games in chunks of equal size."""
    policy = policy.for_game(game)
    if policy.on_host:
        raise UserError(f"'{policy.name}' does not run in JAX: use the checkpoint that it was made from, or convert it")
    if top_k > 1 and policy.propose is None:
        raise UserError(f"'{policy.name}' gives one action for a state, so top_k must be 1")
    envs, most = plan_envs(policy, mesh, games, games_per_env=8)
    chunks = -(-games // (most * mesh.size))
    capacity = -(-games // (chunks * mesh.size))
    leading = game, policy.act, policy.propose
    return _program(jax.tree.structure(Traced(leading)), mesh, top_k, min(envs, capacity), capacity).given(*leading)


def samples_of(
    game: Game, outcomes: Outcome, actions: Int[np.ndarray, "games turns k tokens"], first: int, winning_only: bool
) -> tuple[Samples, tuple[np.ndarray, np.ndarray], int]:
    """Samples that still lack observations; each one's game and turn; and how many a decoder could not emit."""
    won = np.asarray(outcomes.won)
    is_wanted = np.arange(game.max_turns)[:, None] < np.asarray(outcomes.turns)[:, None, None]
    if winning_only:
        is_wanted &= won[:, None, None]
    is_emittable = game.grammar.accepts(actions)
    number, turn, rank = np.nonzero(is_wanted & is_emittable)
    samples = Samples(
        observations=np.empty((len(turn), 0), np.float32),
        actions=game.grammar.padded(actions[number, turn, rank]),
        game=first + number,
        won=won[number].astype(np.float32),
        weight=np.ones(len(turn), np.float32),
    )
    return samples, (number, turn), int((is_wanted & ~is_emittable).sum())


def describe_source(policy: Policy, games: int, seed: int, top_k: int, winning_only: bool) -> dict[str, Any]:
    """All that decides a policy's samples, beside the game."""
    source = {"policy": policy.name, "games": games, "seed": seed, "top_k": top_k, "winning_only": winning_only}
    return source | {"policy_weights": policy.fingerprint(), "policy_settings": policy.settings}


def generate(
    game: Game,
    policy: Policy,
    folder: Path,
    games: int,
    seed: int = 0,
    top_k: int = 1,
    winning_only: bool = False,
    progress: Callable[[int], object] | None = None,
) -> Dataset:
    """Writes the dataset, or finishes one that was cut short. Actions that a decoder cannot emit are left out."""
    games_per_shard = min(games, max(1, TURNS_PER_SHARD // (game.max_turns * top_k)))
    recorder = make_recorder(game, policy, top_k, devices.local_mesh(at_most=games), games_per_shard)
    source = describe_source(policy, games, seed, top_k, winning_only)

    with Dataset.writing(folder, describe_game(game), source) as dataset:
        first = dataset.total("games")
        for outcomes, (states, actions) in recorder.run(policy.params, root_key(seed, Purpose.DATA), games, first):
            samples, places, skipped = samples_of(game, outcomes, actions, first, winning_only)
            samples = samples._replace(observations=_observations(game, take(states, places), len(samples.game)))
            played = len(outcomes.won)
            first += played
            dataset.append(samples, first == games, games=played, wins=int(outcomes.won.sum()), skipped=skipped)
            if progress:
                progress(played)
    return dataset
