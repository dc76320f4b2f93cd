"""Prioritised level replay (Jiang et al., 2021), on the device for any game and any algorithm that learns values.

A level is the number of the episode whose start key `game.init` got. A replay has that opening and its own turn keys.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Bool, Float, Int, Key, PyTree

from policy_jax.batching import select, take
from policy_jax.nn.agent import Agent
from policy_jax.training.advantages import bootstrapped_returns, estimate_advantages
from policy_jax.training.gradients import TrainState
from policy_jax.training.learner import Act, Learner, Turns
from policy_jax.training.settings import ReinforcementSettings

NO_LEVEL = -1
REPLAY_DRAWS = 2**32 - 1  # folded into the games' root, where no episode has this number


class Buffer(NamedTuple):
    """The levels worth replaying, highest score first. Empty places are last, and hold `NO_LEVEL`."""

    levels: Int[Array, " size"]
    scores: Float[Array, " size"]
    played_at: Int[Array, " size"]


class InPlay(NamedTuple):
    """Each env's episode so far, since one may last several rounds."""

    level: Int[Array, " envs"]
    positive_advantage: Float[Array, " envs"]
    turns: Int[Array, " envs"]


class ReplayState(NamedTuple):
    buffer: Buffer
    in_play: InPlay


def _starting(levels: Int[Array, " envs"]) -> InPlay:
    return InPlay(levels, jnp.zeros(len(levels), jnp.float32), jnp.zeros_like(levels))


def begin(settings: ReinforcementSettings, first_levels: Int[Array, " envs"]) -> ReplayState:
    size = settings.replay_levels
    empty = Buffer(jnp.full(size, NO_LEVEL, jnp.int32), jnp.zeros(size, jnp.float32), jnp.zeros(size, jnp.int32))
    return ReplayState(empty, _starting(first_levels))


def chances(settings: ReinforcementSettings, buffer: Buffer, step: Int[Array, ""]) -> Float[Array, " size"]:
    """A mix of two distributions: one by the rank of a level's score, and one by the rounds since it was played."""

    def normalised(weights: Float[Array, " size"]) -> Float[Array, " size"]:
        weights = jnp.where(buffer.levels == NO_LEVEL, 0, weights)
        return weights / jnp.maximum(weights.sum(), 1)

    ranks = jnp.arange(1, len(buffer.levels) + 1, dtype=jnp.float32)
    by_score = normalised(ranks ** (-1 / settings.replay_temperature))
    by_staleness = normalised(jnp.float32(step - buffer.played_at))
    return (1 - settings.replay_staleness) * by_score + settings.replay_staleness * by_staleness


def choose(
    settings: ReinforcementSettings,
    buffer: Buffer,
    new_levels: Int[Array, "envs openings"],
    step: Int[Array, ""],
    key: Key[Array, ""],
) -> Int[Array, "envs openings"]:
    """Swaps a share of the new levels for ones from the buffer. The share grows as the buffer fills."""
    whether_key, which_key = jax.random.split(key)
    share = settings.replay * (buffer.levels != NO_LEVEL).mean(dtype=jnp.float32)
    is_replay = jax.random.uniform(whether_key, new_levels.shape, jnp.float32) < share
    totals = chances(settings, buffer, step).cumsum()
    draws = totals[-1] * jax.random.uniform(which_key, new_levels.shape, jnp.float32)
    replayed = buffer.levels[jnp.searchsorted(totals, draws, method="scan_unrolled")]
    return jnp.where(is_replay & (replayed != NO_LEVEL), replayed, new_levels)


def score_episodes(
    in_play: InPlay,
    next_levels: Int[Array, "envs openings"],
    advantages: Float[Array, "envs turns"],
    ended: Bool[Array, "envs turns"],
) -> tuple[InPlay, Int[Array, "turns envs"], Float[Array, "turns envs"]]:
    """The level of each episode that ended, or `NO_LEVEL`, and its positive value loss: its mean positive advantage."""
    earlier_ends = ended.cumsum(1, dtype=jnp.int32) - ended
    following = jax.vmap(take)(next_levels, earlier_ends % next_levels.shape[1])

    def one_turn(so_far: InPlay, turn: tuple[Array, Array, Array]) -> tuple[InPlay, tuple[Array, Array]]:
        advantage, ends, next_level = turn
        now = InPlay(so_far.level, so_far.positive_advantage + jnp.maximum(advantage, 0), so_far.turns + 1)
        scored = jnp.where(ends, now.level, NO_LEVEL), now.positive_advantage / now.turns
        return select(ends, _starting(next_level), now), scored

    in_play, scored = jax.lax.scan(one_turn, in_play, (advantages.T, ended.T, following.T))
    return in_play, *scored


def remember(buffer: Buffer, levels: Int[Array, " n"], scores: Float[Array, " n"], step: Int[Array, ""]) -> Buffer:
    """Gives each level just played the mean of its new scores, and keeps the highest of old and new."""
    size = len(buffer.levels)
    count = size + len(levels)
    both = jnp.concatenate([buffer.levels, levels])
    distinct, places = jnp.unique(both, return_inverse=True, size=count, fill_value=NO_LEVEL)
    old, new = places[:size], jnp.where(levels == NO_LEVEL, count, places[size:])  # out of range, so dropped

    plays = jax.ops.segment_sum(jnp.ones_like(scores), new, count)
    new_scores = jax.ops.segment_sum(scores, new, count) / jnp.maximum(plays, 1)
    old_scores = jnp.zeros(count, jnp.float32).at[old].set(buffer.scores)
    old_played_at = jnp.zeros(count, jnp.int32).at[old].set(buffer.played_at)
    merged = Buffer(distinct, *select(plays > 0, (new_scores, step), (old_scores, old_played_at)))
    return take(merged, jnp.argsort(jnp.where(distinct == NO_LEVEL, jnp.inf, -merged.scores))[:size])


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ReplayingLearner(Learner):
    """A learner that opens some of its games on earlier levels, and scores each level that it has played."""

    def begin(self, params: PyTree) -> TrainState:
        state = super().begin(params)
        return state._replace(replay=begin(self.settings, state.games.number))

    def _collect(self, state: TrainState, act: Act, levels: Int[Array, "envs openings"]) -> tuple[TrainState, Turns]:
        key = jax.random.fold_in(jax.random.fold_in(self.root, REPLAY_DRAWS), self.step)
        buffer, in_play = state.replay
        levels = choose(self.settings, buffer, levels, self.step, key)
        state, turns = super()._collect(state, act, levels)

        played = levels, self._advantages(state.params, turns), turns.ended
        on_every_device = jax.lax.with_sharding_constraint(played, NamedSharding(self.descent.mesh, P()))
        in_play, ended_levels, scores = score_episodes(in_play, *on_every_device)
        buffer = remember(buffer, ended_levels.ravel(), scores.ravel(), self.step)
        return state._replace(replay=ReplayState(buffer, in_play)), turns

    def _advantages(self, params: PyTree, turns: Turns) -> Float[Array, "envs turns"]:
        """Of whole turns."""

        def values_of(agent: Agent, turn: Turns) -> Float[Array, "envs 1"]:
            return replace(agent, memory=turn.memory).predict(turn.state).values

        values = self.map(lambda agent, turns: jax.vmap(partial(values_of, agent), 1, 1)(turns), params, turns)
        returns = bootstrapped_returns(self, params, turns, values[..., 0])
        discounts = jnp.where(turns.ended, 0, self.settings.discount)
        return estimate_advantages(values, jnp.ones(values.shape, bool), returns, discounts, self.settings.trace)[
            ..., 0
        ]
