"""Wrappers for loops that never stop, or that stop a game from outside."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key, PyTree

from policy_jax.batching import select, take
from policy_jax.checks import batch_size, check_one_game, one_key
from policy_jax.game import Game, State
from policy_jax.randomness import below, random_word
from policy_jax.restarts import init_if_ended


class Transition(NamedTuple):
    """One step of `AutoReset`.

    Attributes:
        state: the game to play next: a new one if this step ended the old.
        last_state: the state after the action, before any reset.
        last_observation: the observation of `last_state`.
    """

    state: State
    reward: Float[Array, ""]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]
    last_state: State
    last_observation: Float[Array, "..."]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class AutoReset:
    """Starts a new game in the step that ends one.

    Attributes:
        pool: a batch of opening states, from which new games are drawn in place of calling `init`. An accelerator
            otherwise runs `init` in every env on every step, which is slow if that generates a maze.
    """

    game: Game
    pool: State | None = None

    def step(self, state: State, action: Int[Array, " tokens"], key: Key[Array, ""]) -> Transition:
        """One game's step. `vmap` it for a batch."""
        check_one_game(state)
        step_key, reset_key = jax.random.split(one_key(key))
        last = self.game.step(state, action, step_key)
        ended = last.terminated | last.truncated
        if self.pool is None:
            state = init_if_ended(self.game, ended, reset_key, last)
        else:
            index = below(random_word(reset_key), batch_size(self.pool))
            state = select(ended, take(jax.tree.map(jnp.asarray, self.pool), index), last)
        return Transition(state, last.reward, last.terminated, last.truncated, last, self.game.observe(last))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TimeLimit:
    """A game that is truncated after `max_turns` actions."""

    game: Game
    max_turns: int = field(metadata={"static": True})

    can_truncate: ClassVar[bool] = True

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "game"), name)

    def with_params(self, params: PyTree) -> Self:
        return replace(self, game=self.game.with_params(params))

    def without_params(self) -> Self:
        return replace(self, game=self.game.without_params())

    @property
    def endings(self) -> tuple[str, ...]:
        return (*self.game.endings, "cut off")

    def step(self, state: State, action: Int[Array, " tokens"], key: Key[Array, ""]) -> State:
        check_one_game(state)
        after = self.game.step(state, action, key)
        after = after._replace(truncated=~after.terminated & (self.game.outcome(after).turns >= self.max_turns))
        return select(state.truncated, state._replace(reward=jnp.zeros_like(state.reward)), after)

    def outcome(self, state: State) -> Any:
        outcome = self.game.outcome(state)
        return outcome._replace(ending=jnp.where(state.truncated, len(self.game.endings), outcome.ending))
