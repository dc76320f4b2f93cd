"""Wrappers, each of which keeps the game that it wraps and changes one thing about it."""

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key, PyTree

from policy_jax.batching import select, take
from policy_jax.checks import batch_size, check_one_game, one_key
from policy_jax.game import Game, Outcome, State, check_is_game, class_name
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


@dataclass(frozen=True)
class Wrapper(Game):
    """A game that is `game` in everything that a subclass does not replace. It stays on when the opponent changes."""

    game: Game

    def __post_init__(self) -> None:
        check_is_game(self.game)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "game"), name)

    def init(self, key: Key[Array, ""]) -> State:
        return self.game.init(key)

    def step(self, state: State, action: Int[Array, " tokens"], key: Key[Array, ""]) -> State:
        return self.game.step(state, action, key)

    def observe(self, state: State) -> Float[Array, "..."]:
        return self.game.observe(state)

    def outcome(self, state: State) -> Outcome:
        return self.game.outcome(state)

    def with_params(self, params: PyTree) -> Self:
        return replace(self, game=self.game.with_params(params))

    def without_params(self) -> Self:
        return replace(self, game=self.game.without_params())

    def with_rules(self, rules: Any) -> Self:
        return replace(self, game=self.game.with_rules(rules))

    def against(self, policy: Any) -> Self:
        return replace(self, game=self.game.against(policy))

    def other_side(self, policy: Any = None) -> Self:
        return replace(self, game=self.game.other_side(policy))

    def split_for_validation(self) -> tuple[Self, Self]:
        training, validation = self.game.split_for_validation()
        return replace(self, game=training), replace(self, game=validation)

    @property
    def class_name(self) -> str:
        return f"{class_name(type(self))} around {self.game.class_name}"


# `Game` has defaults for these, which would hide the wrapped game's from `__getattr__`.
for _name in (
    *("opponent_rules", "token_rules", "can_truncate", "kinds", "slow_init", "two_player", "opponent_name", "params"),
    *("legal_actions", "check_action", "observation_bounds", "features", "features_like", "progress", "imagine"),
    *("kind", "levels_in", "describe_opponents", "added_rules"),
):
    setattr(Wrapper, _name, property(attrgetter(f"game.{_name}")))


@dataclass(frozen=True)
class TimeLimit(Wrapper):
    """A game that is truncated after `max_turns` actions."""

    max_turns: int

    can_truncate: ClassVar[bool] = True

    @property
    def class_name(self) -> str:
        return self.game.class_name  # a cut-off from outside makes no other game of it

    @property
    def endings(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*self.game.endings, "cut off")

    def step(self, state: State, action: Int[Array, " tokens"], key: Key[Array, ""]) -> State:
        check_one_game(state)
        after = self.game.step(state, action, key)
        is_late = ~after.terminated & (self.game.outcome(after).turns >= self.max_turns)
        return after._replace(truncated=after.truncated | is_late)

    def outcome(self, state: State) -> Outcome:
        outcome = self.game.outcome(state)
        return outcome._replace(ending=jnp.where(state.truncated, len(self.game.endings), outcome.ending))
