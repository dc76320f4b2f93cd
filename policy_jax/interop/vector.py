"""Many games as one Gymnasium vector environment."""

from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from jaxtyping import Array, Bool, Float, Int, Real

from mousehive_core.errors import UserError
from policy_jax.batching import take
from policy_jax.game import Game, State
from policy_jax.interop import spaces
from policy_jax.interop.packing import Episode, Packed, draw_seeds
from policy_jax.interop.single import METADATA, check_render_mode, render_state
from policy_jax.render.viewing import View
from policy_jax.restarts import restart

Seeds = int | Sequence[int | None] | None
AHEAD = 32  # a call to a generator costs more than a game's step, so each call draws this many


class SeedQueues:
    """For each environment, its generator, and the seeds that a single environment would draw from it in turn."""

    def __init__(self, envs: int) -> None:
        self.generators: dict[int, np.random.Generator] = {}
        self.generator_seeds: dict[int, int] = {}
        self.next = np.zeros((envs, 2), np.int32)
        self._drawn = np.zeros((envs, AHEAD, 2), np.int32)
        self._places = np.zeros(envs, int)

    def seed(self, index: int, seed: int | None) -> None:
        """As in Gymnasium, None keeps a generator that exists."""
        if seed is not None or index not in self.generators:
            self.generators[index], self.generator_seeds[index] = seeding.np_random(seed)
            self._draw(index)
            self.next[index] = self._drawn[index, 0]

    def advance(self, indices: Int[np.ndarray, " some"]) -> None:
        self._places[indices] += 1
        for index in indices[self._places[indices] == AHEAD].tolist():
            self._draw(index)
        self.next[indices] = self._drawn[indices, self._places[indices]]

    def _draw(self, index: int) -> None:
        self._drawn[index], self._places[index] = draw_seeds(self.generators[index], AHEAD), 0


class StepResults(NamedTuple):
    """What one step's actions led to, before any reset.

    Attributes:
        flags: terminated, truncated, invalid and won.
        final_observations: None unless games restart in the step that ends them.
    """

    rewards: Float[Array, " envs"]
    scores: Real[Array, " envs"]
    flags: Bool[Array, "4 envs"]
    final_observations: Float[Array, "envs ..."] | None


def _observe(packed: Packed, episodes: Episode) -> Float[Array, "envs ..."]:
    return jax.vmap(partial(spaces.observe, packed.game))(episodes.state)


@jax.jit
def _reset(
    packed: Packed, episodes: Episode | None, mask: Bool[Array, " envs"], seeds: Int[Array, "envs 2"]
) -> tuple[Episode, Float[Array, "envs ..."]]:
    if episodes is None:
        after = jax.vmap(packed.start)(seeds)
    else:
        after = restart(packed.start, mask, seeds, episodes, packed.game.slow_init)
    return after, _observe(packed, after)


@jax.jit(static_argnums=1)
def _step(
    packed: Packed, same_step: bool, episodes: Episode, inputs: Int[Array, "envs tokens+3"]
) -> tuple[Episode, Float[Array, "envs ..."], StepResults]:
    """A row of `inputs` is an action, the next game's seed, and whether to start that game whatever happens."""
    actions, seeds, restarts = inputs[:, :-3], inputs[:, -3:-1], inputs[:, -1] > 0
    episodes = jax.vmap(packed.play)(episodes, actions)
    states, outcomes = episodes.state, jax.vmap(packed.game.outcome)(episodes.state)
    flags = jnp.array([states.terminated, states.truncated, states.invalid, outcomes.won], bool)
    results = StepResults(states.reward, outcomes.score, flags, _observe(packed, episodes) if same_step else None)
    if same_step:
        restarts |= states.terminated | states.truncated
    episodes, observations = _reset(packed, episodes, restarts, seeds)
    return episodes, observations, results


@jax.jit
def _action_masks(packed: Packed, states: State) -> Bool[Array, "envs mask"]:
    return jax.vmap(partial(spaces.action_mask, packed.game))(states)


class GameVectorEnv(VectorEnv):
    """Many games in one compiled step: the same games, seed for seed, as `SyncVectorEnv` over `GameEnv` plays.

    An action that breaks the grammar sets `info["invalid"]`, where `GameEnv` raises an error.
    """

    def __init__(
        self,
        game: Game,
        num_envs: int,
        view: View | None = None,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
    ) -> None:
        check_render_mode(render_mode, view)
        self.game, self.view, self.render_mode = game, view, render_mode
        self.num_envs = _check_count("num_envs", num_envs)
        self.max_episode_steps = None
        if max_episode_steps not in (None, -1):  # `gymnasium.make` also reads -1 as no limit
            self.max_episode_steps = _check_count("max_episode_steps", max_episode_steps)
        self.autoreset_mode = _check_autoreset_mode(autoreset_mode)
        self.metadata = METADATA | {"autoreset_mode": self.autoreset_mode}
        self.single_observation_space = spaces.observation_space(game)
        self.single_action_space = spaces.action_space(game)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

        self._packed, self._max_turns = Packed.of(game), int(game.max_turns)
        self._episodes: Episode | None = None
        self._seeds = SeedQueues(self.num_envs)
        self._elapsed = np.zeros(self.num_envs, int)
        self._ended = np.zeros(self.num_envs, bool)

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[np.random.Generator, ...]:  # type: ignore[override]
        return tuple(self._seeds.generators.values())

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        return tuple(self._seeds.generator_seeds.values())

    def _current_episodes(self) -> Episode:
        if self._episodes is None:
            raise ResetNeeded("there are no games yet: call reset() first, with no reset_mask")
        return self._episodes

    @property
    def states(self) -> State:
        return self._current_episodes().state

    def reset(self, *, seed: Seeds = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        mask, seeds = self._check_options(options or {}), self._check_seeds(seed)
        for index in np.flatnonzero(mask).tolist():
            self._seeds.seed(index, seeds[index])
        self._episodes, observations = _reset(self._packed, self._episodes, mask, self._seeds.next.copy())
        self._count_restarts(mask)
        return np.array(observations), {}

    def _count_restarts(self, mask: Bool[np.ndarray, " envs"]) -> None:
        if mask.any():
            self._seeds.advance(np.flatnonzero(mask))
            self._elapsed[mask] = 0
            self._ended = self._ended & ~mask

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        episodes, tokens, waiting = self._current_episodes(), self._check_actions(actions), self._ended
        if self.autoreset_mode == AutoresetMode.DISABLED and waiting.any():
            raise ResetNeeded(f"game {waiting.argmax()} has ended and autoreset is disabled: reset it with reset_mask")
        same_step, playing = self.autoreset_mode == AutoresetMode.SAME_STEP, ~waiting
        self._elapsed += 1
        out_of_time = self._elapsed >= (self.max_episode_steps or np.inf)
        is_overdue = self._elapsed >= self._max_turns
        restarts = out_of_time | is_overdue if same_step else waiting
        inputs = np.concatenate([tokens, self._seeds.next, restarts[:, None]], 1)
        self._episodes, observations, results = _step(self._packed, same_step, episodes, inputs)

        terminated, truncated, invalid, won = np.asarray(results.flags)
        truncated = truncated | out_of_time | (is_overdue & ~terminated)
        terminated, truncated = terminated & playing, truncated & playing
        self._ended = ended = terminated | truncated
        self._count_restarts(ended if same_step else waiting)

        values = {"won": won, "score": np.asarray(results.scores), "invalid": invalid}
        info = _vector_info(values, playing)
        if same_step:
            info |= {"final_obs": np.asarray(results.final_observations), "_final_obs": ended.copy()}
            if ended.any():
                info |= {"final_info": _vector_info(values, ended), "_final_info": ended.copy()}
        return np.array(observations), np.where(playing, np.asarray(results.rewards), 0), terminated, truncated, info

    def action_masks(self) -> Bool[np.ndarray, "envs mask"]:
        """Each game's `GameEnv.action_masks`."""
        return np.array(_action_masks(self._packed, self.states))

    def render(self) -> tuple[Any, ...]:
        states = jax.device_get(self.states)
        return tuple(render_state(self.render_mode, self.view, take(states, i)) for i in range(self.num_envs))

    def _check_options(self, options: dict) -> Bool[np.ndarray, " envs"]:
        """The games to reset."""
        for name in options:
            if name != "reset_mask":
                raise UserError(
                    f"unknown reset option '{name}': the only one is reset_mask, and rules go to make_vec()"
                )
        mask = options.get("reset_mask", np.ones(self.num_envs, bool))
        if not (isinstance(mask, np.ndarray) and mask.dtype == bool and mask.shape == (self.num_envs,) and mask.any()):
            raise UserError(f"reset_mask must be a NumPy array of {self.num_envs} bools, not all False, not {mask!r}")
        if not mask.all():
            self._current_episodes()  # the others must have a game to keep
        return mask

    def _check_seeds(self, seed: Any) -> list[int | None]:
        if seed is None:
            return [None] * self.num_envs
        seeds = [int(seed) + index for index in range(self.num_envs)] if isinstance(seed, Integral) else seed
        if np.shape(seeds) != (self.num_envs,) or not all(
            s is None or (isinstance(s, Integral) and int(s) >= 0) for s in seeds
        ):
            raise UserError(f"seed must be a whole number from 0, or a list of {self.num_envs} of them, not {seed!r}")
        return [None if s is None else int(s) for s in seeds]

    def _check_actions(self, actions: Any) -> Int[np.ndarray, "envs tokens"]:
        """Whole numbers in the space's shape go to the game, which flags bad ones. The rest are checked one by one."""
        try:
            given = np.asarray(actions)
        except ValueError:  # programs of different lengths
            given = np.fromiter(actions, object)
        if given.shape == self.action_space.shape and given.dtype.kind in "iu":
            # Without the bounds, a number too large for int32 would wrap round to a valid token.
            tokens = np.minimum(np.maximum(given.astype(np.int64, copy=False), -1), self.game.grammar.vocabulary)
            return tokens.astype(np.int32).reshape(self.num_envs, -1)
        if given.shape[:1] != (self.num_envs,):
            raise UserError(f"actions must have shape {self.action_space.shape}, not {given.shape}")
        return np.stack([self.game.check_action(action) for action in actions])


def _vector_info(values: dict[str, np.ndarray], mask: Bool[np.ndarray, " envs"]) -> dict[str, Any]:
    """Gymnasium's layout: `_name` says which games have a value for `name`, and the others read zero."""
    info = {}
    for name, value in values.items():
        info[name], info[f"_{name}"] = value * mask, mask.copy()
    return info


def _check_count(name: str, count: Any) -> int:
    if not isinstance(count, Integral) or int(count) < 1:
        raise UserError(f"{name} must be a whole number from 1, not {count!r}")
    return int(count)


def _check_autoreset_mode(mode: AutoresetMode | str) -> AutoresetMode:
    try:
        return AutoresetMode(mode)
    except ValueError:
        names = ", ".join(known.value for known in AutoresetMode)
        raise UserError(f"unknown autoreset_mode '{mode}': choose from {names}") from None
