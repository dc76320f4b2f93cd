"""A game as a gymnax environment, which is what Rejax, PureJaxRL and their like train on."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces
from jaxtyping import Array, Bool, Float, Int, Key

from policy_jax.game import Game, State, check_is_game
from policy_jax.interop.spaces import action_mask, observation_space, observe
from policy_jax.interop.tokens import TokenGame
from policy_jax.policy import Policy
from policy_jax.restarts import init_if_ended

Step = tuple[Float[Array, "..."], "GymnaxState", Float[Array, ""], Bool[Array, ""], dict[str, Array]]


@struct.dataclass
class GymnaxState(environment.EnvState):
    game: State


class GymnaxEnv(environment.Environment):
    """Its actions are `Discrete`: a game whose actions have several tokens is played one token a step."""

    def __init__(self, game: Game) -> None:
        check_is_game(game)
        self.game = game
        self._stepped: Any = TokenGame(game) if game.grammar.length > 1 else game

    @property
    def name(self) -> str:
        return self.game.name

    @property
    def num_actions(self) -> int:
        return self._stepped.grammar.vocabulary

    @property
    def default_params(self) -> environment.EnvParams:
        return environment.EnvParams(max_steps_in_episode=self._stepped.max_turns)

    def action_space(self, params: Any = None) -> spaces.Discrete:
        return spaces.Discrete(self.num_actions)

    def observation_space(self, params: Any = None) -> spaces.Box:
        box = observation_space(self._stepped)
        return spaces.Box(box.low, box.high, box.shape, jnp.float32)

    def action_mask(self, state: GymnaxState) -> Bool[Array, " actions"]:
        """The actions that would not set `invalid`."""
        return action_mask(self._stepped, state.game)

    def get_obs(self, state: GymnaxState, params: Any = None, key: Any = None) -> Float[Array, "..."]:
        return observe(self._stepped, state.game)

    def is_terminal(self, state: GymnaxState, params: environment.EnvParams) -> Bool[Array, ""]:
        return state.game.terminated | state.game.truncated | (state.time >= params.max_steps_in_episode)

    def reset_env(self, key: Key[Array, ""], params: Any) -> tuple[Float[Array, "..."], GymnaxState]:
        state = GymnaxState(jnp.int32(0), self._stepped.init(key))
        return self.get_obs(state), state

    def step_env(self, key: Key[Array, ""], state: GymnaxState, action: Int[Array, ""], params: Any) -> Step:
        after = self._stepped.step(state.game, jnp.asarray(action, jnp.int32).reshape(1), key)
        state, outcome = GymnaxState(state.time + 1, after), self._stepped.outcome(after)
        info = {"won": outcome.won, "score": outcome.score, "invalid": after.invalid}
        return self.get_obs(state), state, after.reward, self.is_terminal(state, params), info

    @partial(jax.jit, static_argnames="self")
    def step(self, key: Key[Array, ""], state: GymnaxState, action: Int[Array, ""], params: Any = None) -> Step:
        """As gymnax's own, but that makes a new game in every step, and a maze costs more than a turn."""
        step_key, reset_key = jax.random.split(key)
        _, state, reward, done, info = self.step_env(step_key, state, action, params or self.default_params)
        state = GymnaxState(jnp.where(done, 0, state.time), init_if_ended(self._stepped, done, reset_key, state.game))
        return self.get_obs(state), state, reward, done, info

    def policy(
        self, act: Callable[[Float[Array, "..."], Key[Array, ""]], Int[Array, ""]], name: str = "gymnax"
    ) -> Policy:
        """A policy of the game itself, for `rollout` and `compare`, from a learner's `(observation, key) -> action`."""

        def choose(state: State, key: Key[Array, ""]) -> Int[Array, "1"]:
            return jnp.asarray(act(observe(self._stepped, state), key), jnp.int32).reshape(1)

        whole_action = choose if self._stepped is self.game else partial(self._stepped.write_program, choose)
        return Policy(lambda _, states, keys: jax.vmap(whole_action)(states, keys), None, name, "observation")
