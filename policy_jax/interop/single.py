"""One game as a Gymnasium environment, and the render modes that every environment has."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.error import ResetNeeded
from jaxtyping import Array, Bool, Float, Int, Real

from mousehive_core.errors import UserError
from policy_jax.game import Game, State
from policy_jax.interop import spaces
from policy_jax.interop.packing import Packed
from policy_jax.interop.tokens import TokenState
from policy_jax.render.viewing import Frame, View, frame_pixels, frame_text

RENDERERS: dict[str, Callable[[View, Frame], Any]] = {"ansi": frame_text, "rgb_array": frame_pixels}
METADATA = {"render_modes": list(RENDERERS), "render_fps": 4}


def check_render_mode(mode: str | None, view: View | None) -> None:
    if mode is not None and mode not in RENDERERS:
        raise UserError(f"unknown render_mode '{mode}': choose from {', '.join(RENDERERS)}")
    if mode is not None and view is None:
        raise UserError(f"render_mode '{mode}' needs a view to draw the game with")


def render_state(mode: str | None, view: View | None, state: State) -> Any:
    if mode is None or view is None:
        return None
    return RENDERERS[mode](view, Frame(state.game if isinstance(state, TokenState) else state))


@jax.jit
def _step(
    packed: Packed, inputs: Int[Array, " words+tokens"]
) -> tuple[Int[Array, " words"], Float[Array, "..."], Real[Array, "2"]]:
    state = packed.state(words := packed.advance(inputs))
    outcome = packed.game.outcome(state)
    return words, spaces.observe(packed.game, state), jnp.array([outcome.won, outcome.score])


@jax.jit
def _action_mask(packed: Packed, words: Int[Array, " words"]) -> Bool[Array, " mask"]:
    return spaces.action_mask(packed.game, packed.state(words))


class PackedEnv:
    """Holds one packed game, from its first reset on."""

    _words: Int[np.ndarray, " words"] | None = None
    _steps = 0

    def _current_words(self) -> Int[np.ndarray, " words"]:
        if self._words is None:
            raise ResetNeeded("there is no game yet: call reset() first")
        return self._words


class GameEnv(PackedEnv, gymnasium.Env):
    """One game. An action that breaks the grammar is an error, and a game that outlasts `max_turns` is cut off."""

    metadata = METADATA

    def __init__(self, game: Game, view: View | None = None, render_mode: str | None = None) -> None:
        check_render_mode(render_mode, view)
        self.game, self.view, self.render_mode = game, view, render_mode
        self.observation_space, self.action_space = spaces.observation_space(game), spaces.action_space(game)
        self._packed, self._max_turns = Packed.of(game), int(game.max_turns)

    @property
    def state(self) -> State:
        return self._packed.state(self._current_words())

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        if options:
            raise UserError(f"unknown reset option '{next(iter(options))}': there are none, and rules go to make()")
        super().reset(seed=seed)
        self._words, self._steps = self._packed.reset(self.np_random), 0
        return self._packed.observe(self._words).astype(np.float32, copy=False), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        inputs = np.concatenate([self._current_words(), self.game.check_action(action)])
        words, observation, outcome = map(np.array, _step(self._packed, inputs))
        self._words, self._steps = words, self._steps + 1
        field, (won, score) = partial(self._packed.field, words), outcome.tolist()
        info = {"won": bool(won), "score": score, "invalid": field("invalid")}
        terminated = field("terminated")
        truncated = field("truncated") or (self._steps >= self._max_turns and not terminated)
        return observation, float(field("reward")), terminated, truncated, info

    def action_masks(self) -> Bool[np.ndarray, " mask"]:
        """The legal actions, in the layout that sb3-contrib's MaskablePPO reads."""
        return np.array(_action_mask(self._packed, self._current_words()))

    def render(self) -> Any:
        return render_state(self.render_mode, self.view, self.state)
