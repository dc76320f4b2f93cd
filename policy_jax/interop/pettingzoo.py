"""A two-player game as a PettingZoo environment, whose agents take turns."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box, Dict, Tuple
from gymnasium.utils import seeding
from jaxtyping import Array, Float, Int, Real
from pettingzoo import AECEnv

from policy_jax.game import Game
from policy_jax.interop import spaces
from policy_jax.interop.packing import Packed
from policy_jax.interop.single import METADATA, PackedEnv, check_render_mode, render_state
from policy_jax.render.viewing import View
from policy_jax.two_player import FIRST, SECOND, TwoPlayerGame, TwoPlayerState


@jax.jit
def _step(
    packed: Packed, inputs: Int[Array, " words+tokens"]
) -> tuple[Int[Array, " words"], Float[Array, "2"], Real[Array, "6"]]:
    """The packed state, the rewards, and in one array: terminated, invalid, who has won, and the scores."""
    game: Any = packed.game
    state = packed.state(words := packed.advance(inputs))
    first, second = (game.outcome(state, side) for side in (FIRST, SECOND))
    news = state.terminated, state.invalid, first.won, second.won, first.score, second.score
    return words, jnp.asarray(state.rewards), jnp.array(news)


@jax.jit(static_argnums=1)
def _observe(packed: Packed, side: int, words: Int[Array, " words"]) -> tuple[Float[Array, "..."], Int[Array, "..."]]:
    game: Any = packed.game
    state = packed.state(words)
    return game.observe(state, side).astype(jnp.float32), game.legal_actions(state, side).astype(jnp.int8)


class TokenMasks(tuple):
    """A mask for each token of an action, as Gymnasium has for a `MultiDiscrete` space.

    `masks[action]` says whether a whole action is legal, since that is how `TerminateIllegalWrapper` asks.
    """

    def __getitem__(self, index: Any) -> Any:
        if np.ndim(index) == 0:
            return super().__getitem__(index)
        return all(mask[token] for mask, token in zip(self, index, strict=False))


def _observation_space(game: Game) -> Dict:
    mask = Box(0, 1, (game.grammar.vocabulary,), np.int8)
    masks = mask if game.grammar.length == 1 else Tuple([mask] * game.grammar.length)
    return Dict({"observation": spaces.observation_space(game), "action_mask": masks})


class TwoPlayerEnv(PackedEnv, AECEnv):
    """An observation is a dict with `observation` and `action_mask`. A game that outlasts `max_turns` is cut off."""

    def __init__(self, game: TwoPlayerGame, view: View | None = None, render_mode: str | None = None) -> None:
        super().__init__()
        check_render_mode(render_mode, view)
        self.game, self.view, self.render_mode = game, view, render_mode
        self.possible_agents = list(game.players)
        self._one_player = {agent: game.one_player(side) for side, agent in enumerate(game.players)}
        self.metadata = METADATA | {"name": f"{game.side(FIRST).name}_v0", "is_parallelizable": False}
        self.action_spaces = {agent: spaces.action_space(own) for agent, own in self._one_player.items()}
        self.observation_spaces = {agent: _observation_space(own) for agent, own in self._one_player.items()}
        self._max_moves = 2 * max(own.max_turns for own in self._one_player.values())
        self.np_random, _ = seeding.np_random()
        self._packed = Packed.of(game)  # type: ignore[arg-type]

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    @property
    def game_state(self) -> TwoPlayerState:
        return self._packed.state(self._current_words())

    def reset(self, seed: int | None = None, options: dict | None = None) -> None:
        if options:  # PettingZoo's own test insists that any are accepted
            warnings.warn(f"reset has no options, so '{next(iter(options))}' has no effect", stacklevel=2)
        if seed is not None:
            self.np_random, _ = seeding.np_random(seed)
        self._words, self._steps = self._packed.reset(self.np_random), 0
        self.agents = list(self.possible_agents)
        self.agent_selection, self._skip_agent_selection = self.agents[FIRST], None
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos: dict[str, dict] = {agent: {"won": False, "score": 0, "invalid": False} for agent in self.agents}

    def observe(self, agent: str) -> dict[str, Any]:
        seen = _observe(self._packed, self.possible_agents.index(agent), self._current_words())
        observation, mask = map(np.array, seen)
        return {"observation": observation, "action_mask": mask if mask.ndim == 1 else TokenMasks(mask)}

    def step(self, action: Any) -> None:
        words = self._current_words()
        if not self.agents:
            raise ResetNeeded("the game is over: call reset()")
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            for agent in self.agents:  # a wrapper may have stopped one side alone, and the other cannot play on
                self.truncations[agent] |= not self.terminations[agent]
            self._was_dead_step(action)
            return
        tokens = self._one_player[mover].check_action(action)
        padding = np.zeros(self.game.action_length - len(tokens), np.int32)
        self._words, rewards, news = map(np.asarray, _step(self._packed, np.concatenate([words, tokens, padding])))
        (terminated, invalid), won, scores = news.reshape(3, 2).tolist()
        self._steps += 1

        for side, agent in enumerate(self.agents):
            self.rewards[agent], self.terminations[agent] = float(rewards[side]), bool(terminated)
            self.truncations[agent] |= self._steps >= self._max_moves and not terminated
            self.infos[agent] = self.infos[agent] | {"won": bool(won[side]), "score": scores[side]}
        self.infos[mover]["invalid"] = bool(invalid)
        self._cumulative_rewards[mover] = 0.0
        self._accumulate_rewards()
        self.agent_selection = self.agents[1 - self.agents.index(mover)]

    def render(self) -> Any:
        return render_state(self.render_mode, self.view, self.game_state.position)

    def close(self) -> None:
        """It holds nothing that needs closing."""
