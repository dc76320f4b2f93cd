"""Small games as a user might write them. None has a row in the table of games."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp

from mousehive_core.grammar import Grammar
from policy_jax import Game, Outcome, Policy

CHOICES = 3


@dataclass(frozen=True)
class CueRules:
    prize: float = 0.4
    turns: int = 1


class CueState(NamedTuple):
    cue: jax.Array
    forbidden: jax.Array
    total: jax.Array
    turn: jax.Array
    invalid: jax.Array
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array


@dataclass(frozen=True)
class Cue(Game):
    """The first turn shows a cue, and naming it in the last earns the prize. The fourth action is sometimes illegal."""

    rules: CueRules = field(default_factory=CueRules)
    name, endings, grammar = "cue", ("over",), Grammar.single_choice(CHOICES + 1)

    @property
    def max_turns(self):
        return self.rules.turns

    def init(self, key):
        draw, no, zero = jax.random.randint(key, (), 0, 2 * CHOICES, jnp.int32), jnp.bool(False), jnp.float32(0)
        return CueState(draw % CHOICES, draw >= CHOICES, zero, jnp.int32(0), no, zero, no, no)

    def step(self, state, action, key):
        is_last = state.turn + 1 == self.rules.turns
        reward = (is_last & (action[0] == state.cue)) * jnp.float32(self.rules.prize)
        invalid = state.forbidden & (action[0] == CHOICES)
        return state._replace(total=reward, reward=reward, turn=state.turn + 1, invalid=invalid, terminated=is_last)

    def observe(self, state):
        cue = jax.nn.one_hot(state.cue, CHOICES, dtype=jnp.float32) * (state.turn == 0)
        return jnp.append(cue, jnp.float32(state.forbidden))

    def outcome(self, state):
        return Outcome(state.total > 0, state.total, state.turn, jnp.int32(0))


def _recall(_, states, keys, memory):
    memory = jnp.where(states.turn == 0, states.cue, memory)
    return memory, memory


def _nothing_yet(_, games):
    return jnp.full(games, -1, jnp.int32)


RECALLING = Policy(_recall, name="recalling", initial_memory=_nothing_yet)


def _count(_, states, keys, memory):
    return memory % 3, memory + 1


def _zeros(_, games):
    return jnp.zeros(games, jnp.int32)


COUNTING = Policy(_count, name="counting", initial_memory=_zeros)  # plays 0, 1, 2, 0, ... in any game
