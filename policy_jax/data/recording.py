"""Plays a policy, and records what it saw and did."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int, Key, PyTree

from mousehive_core.errors import UserError
from policy_jax import devices
from policy_jax.batching import take
from policy_jax.data.datasets import Dataset, Samples
from policy_jax.evaluation.chunking import Chunked, plan_envs
from policy_jax.evaluation.episodes import Decision, EpisodeState, check_finished, new_episodes, play_episodes
from policy_jax.game import Game, Outcome, State
from policy_jax.identity import identity_of
from policy_jax.policy import Policy
from policy_jax.randomness import Purpose, root_key

TURNS_PER_SHARD = 32_768  # at most, counting every game at its longest
ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class _Record:
    """Gives each game's outcome, and its states and `top_k` best actions turn by turn."""

    top_k: int

    def __call__(
        self, envs: int, capacity: int, game: Game, policy: Policy, root: Key[Array, ""], first: Array, count: Array
    ) -> PyTree:
        def decide(_: Array, episodes: EpisodeState, keys: Key[Array, " envs"]) -> Decision:
            if self.top_k > 1 and policy.propose:
                proposals = policy.propose(policy.params, episodes.state, keys, self.top_k)
                return Decision(proposals[:, 0], None, (episodes.state, proposals))
            actions, memory = policy.decide(game.grammar, episodes.state, keys, episodes.memory)
            return Decision(actions, memory, (episodes.state, actions[:, None]))

        waiting = new_episodes(game, root, first + jnp.arange(capacity, dtype=jnp.int32), policy)
        like = take(waiting.state, 0), jnp.zeros((self.top_k, game.grammar.length), jnp.int32)
        blank = jax.tree.map(lambda leaf: jnp.zeros((capacity, game.max_turns, *leaf.shape), leaf.dtype), like)
        outcomes, _, trajectories = play_episodes(game, decide, partial(take, waiting), count, capacity, envs, blank)
        return outcomes, trajectories


@jax.jit
def network_inputs(game: Game, states: State) -> tuple[Float[Array, "rows ..."], Bool[Array, "rows length used"]]:
    """The observations, and which of the grammar's used tokens are legal."""
    legal = jax.vmap(game.legal_actions)(states).reshape(-1, game.grammar.length, game.grammar.vocabulary)
    return jax.vmap(game.observe)(states), legal[..., game.grammar.used_tokens]


def _with_inputs(samples: Samples, game: Game, states: State) -> Samples:
    """In blocks of one size, which compile once and fit a cache."""
    rows = len(samples.game)
    shapes = network_inputs.eval_shape(game, take(states, np.zeros(min(rows, 1) * ROWS_AT_ONCE, int)))
    observations, legal = (
        np.empty((rows, *shapes[0].shape[1:]), np.float32),
        np.empty((rows, *shapes[1].shape[1:]), bool),
    )
    for first in range(0, rows, ROWS_AT_ONCE):
        block = take(states, np.minimum(first + np.arange(ROWS_AT_ONCE), rows - 1))
        for column, values in zip((observations, legal), network_inputs(game, block), strict=True):
            column[first : first + ROWS_AT_ONCE] = np.asarray(values)[: rows - first]
    return samples._replace(observations=observations, legal=legal)


def make_recorder(game: Game, policy: Policy, top_k: int, mesh: Mesh, at_once: int, games: int) -> Chunked:
    """Records `at_once` games in chunks of equal size, for a job of `games` in all."""
    if policy.on_host:
        raise UserError(f"'{policy.name}' does not run in JAX: use the checkpoint that it was made from, or convert it")
    if top_k > 1 and (policy.propose is None or policy.initial_memory):
        raise UserError(f"'{policy.name}' gives one action for a state, so top_k must be 1")
    envs, most = plan_envs(policy, mesh, at_once)
    chunks = -(-at_once // (most * mesh.size))
    capacity = -(-at_once // (chunks * mesh.size))
    inputs = game, policy.for_game(game)
    return Chunked(_Record(top_k), inputs, mesh, min(envs, capacity), capacity, games * game.max_turns)


def samples_of(
    game: Game, outcomes: Outcome, actions: Int[np.ndarray, "games turns k tokens"], first: int, winning_only: bool
) -> tuple[Samples, tuple[np.ndarray, np.ndarray], int]:
    """Samples that still lack observations; each one's game and turn; and how many a decoder could not emit."""
    check_finished(game, outcomes)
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
    recorder = make_recorder(game, policy, top_k, devices.local_mesh(at_most=games), games_per_shard, games)
    source = describe_source(policy, games, seed, top_k, winning_only)

    with Dataset.writing(folder, identity_of(game, policy), source) as dataset:
        first = dataset.total("games")
        for outcomes, (states, actions) in recorder.run(root_key(seed, Purpose.DATA), games, first):
            samples, places, skipped = samples_of(game, outcomes, actions, first, winning_only)
            samples = _with_inputs(samples, game, take(states, places))
            played = len(outcomes.won)
            first += played
            dataset.append(samples, first == games, games=played, wins=int(outcomes.won.sum()), skipped=skipped)
            if progress:
                progress(played)
    return dataset
