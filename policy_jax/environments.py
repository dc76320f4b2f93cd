"""Any game as a Gymnasium environment, single or vector."""

from functools import partial
from typing import Any, ClassVar

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from jaxtyping import Array, Int, Key

from mousehive_pi.errors import UserError
from mousehive_pi.grammar import Grammar
from policy_jax.game import Game, State, observation_shape
from policy_jax.packing import Packed
from policy_jax.viewing import Frame, View, as_text
from policy_jax.wrappers import AutoReset

LARGEST = 1e9  # bounds every observed number, the score included


class ProgramSpace(gymnasium.spaces.MultiDiscrete):
    """Token sequences, of which `sample` gives only valid ones. `batch` adds leading axes."""

    def __init__(self, grammar: Grammar, batch: tuple[int, ...] = ()) -> None:
        super().__init__(np.full((*batch, grammar.length), grammar.vocabulary))
        self.grammar = grammar

    def sample(self, mask: Any = None, probability: Any = None) -> Int[np.ndarray, "... tokens"]:
        if mask is not None or probability is not None:
            raise UserError("programs are sampled from their grammar, with no mask or probability")
        tokens, state = np.zeros(self.shape, self.dtype), np.zeros(self.shape[:-1], int)
        used = self.grammar.used_tokens
        for position, masks in enumerate(self.grammar.used_masks):
            tokens[..., position] = used[(masks[state] * self.np_random.uniform(1, 2, masks[state].shape)).argmax(-1)]
            state = self.grammar.transitions[state, tokens[..., position]]
        return tokens


@batch_space.register(ProgramSpace)
def _(space: ProgramSpace, n: int = 1) -> ProgramSpace:
    return ProgramSpace(space.grammar, (n, *space.shape[:-1]))


def _spaces(game: Game) -> tuple[gymnasium.Space, gymnasium.Space]:
    actions = (
        gymnasium.spaces.Discrete(game.grammar.vocabulary) if game.grammar.length == 1 else ProgramSpace(game.grammar)
    )
    return gymnasium.spaces.Box(-LARGEST, LARGEST, observation_shape(game), np.float32), actions


def _key(seed: Int[Array, "2"]) -> Key[Array, ""]:
    return jax.random.wrap_key_data(seed, impl="threefry2x32")


def _reset(game: Game, seed: Int[Array, "2"]) -> tuple[State, Array]:
    state = game.init(_key(seed))
    return state, game.observe(state)


@jax.jit(static_argnums=0)
def _step_one(packed: Packed, inputs: Int[Array, " words+tokens"]) -> tuple[Array, Array, Int[Array, "2"]]:
    state = packed.state(words := packed.advance(inputs))
    outcome = packed.game.outcome(state)
    return words, packed.game.observe(state), jnp.array([outcome.won, outcome.score], jnp.int32)


def _step_and_reset(game: Game, state: State, action: Array, seed: Int[Array, "2"]) -> tuple[State, tuple]:
    step = AutoReset(game).step(state, action, _key(seed))
    won, score = game.outcome(step.last_state)[:2]
    info = {"won": won, "score": score, "invalid": step.last_state.invalid, "final_obs": step.last_observation}
    return step.state, (game.observe(step.state), step.reward, step.terminated, step.truncated, info)


def _seeds(generator: np.random.Generator, games: int) -> Int[np.ndarray, "games 2"]:
    return generator.integers(2**32, size=(games, 2), dtype=np.uint32)


class GameEnv(gymnasium.Env):
    """One game. An action that breaks the grammar is an error."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["ansi"], "render_fps": 4}  # type: ignore[misc]

    def __init__(self, game: Game, view: View, render_mode: str | None = None) -> None:
        self.game, self.view, self.render_mode = game, view, render_mode
        self.observation_space, self.action_space = _spaces(game)
        self._packed = Packed.of(game)

    @property
    def state(self) -> State:
        return self._packed.state(self._words)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._words = self._packed.reset(self.np_random)
        return self._packed.observe(self._words), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        inputs = np.concatenate([self._words, self.game.check_action(action)])
        self._words, observation, outcome = map(np.array, _step_one(self._packed, inputs))
        field, (won, score) = partial(self._packed.field, self._words), outcome.tolist()
        info = {"won": bool(won), "score": score, "invalid": field("invalid")}
        return observation, float(field("reward")), field("terminated"), field("truncated"), info

    def render(self) -> Any:
        return as_text(self.view, Frame(self.state)) if self.render_mode else None


class GameVectorEnv(VectorEnv):
    """Many games in one compiled step. A game restarts in the step that ends it.

    `info["final_obs"]` then has its last observation, and `info["invalid"]` flags bad actions.
    """

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.SAME_STEP}  # type: ignore[misc]

    def __init__(self, game: Game, num_envs: int) -> None:
        self.game, self.num_envs = game, num_envs
        self.single_observation_space, self.single_action_space = _spaces(game)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._reset = jax.jit(jax.vmap(partial(_reset, game)))
        self._step = jax.jit(jax.vmap(partial(_step_and_reset, game)))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.states, observations = self._reset(_seeds(self.np_random, self.num_envs))
        return np.array(observations), {}

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        if np.shape(actions) != self.action_space.shape:
            raise UserError(f"actions must have shape {self.action_space.shape}, not {np.shape(actions)}")
        self.states, results = self._step(
            self.states, np.asarray(actions, np.int32), _seeds(self.np_random, self.num_envs)
        )
        *results, info = results
        observations, rewards, terminated, truncated = map(np.array, results)
        everywhere = {f"_{name}": np.ones(self.num_envs, bool) for name in info}
        info = jax.device_get(info) | everywhere | {"_final_obs": terminated | truncated}
        return observations, rewards, terminated, truncated, info
