"""A two-player game as a PettingZoo environment, whose agents take turns."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box, Dict
from gymnasium.utils import seeding
from jaxtyping import Array, Float, Int
from pettingzoo import AECEnv

from policy_jax.interop import rendering, spaces
from policy_jax.interop.packing import Packed
from policy_jax.interop.single import PackedEnv
from policy_jax.render.viewing import View
from policy_jax.two_player import FIRST, SECOND, TwoPlayerGame, TwoPlayerState


@jax.jit
def _step(
    packed: Packed, inputs: Int[Array, " words+tokens"]
) -> tuple[Int[Array, " words"], Float[Array, "2"], Int[Array, "6"]]:
    """The packed state, the rewards, and in one array: terminated, invalid, who has won, and the scores."""
    game: Any = packed.game
    state = packed.state(words := packed.advance(inputs))
    first, second = (game.outcome(state, side) for side in (FIRST, SECOND))
    news = state.terminated, state.invalid, first.won, second.won, first.score, second.score
    return words, jnp.asarray(state.rewards), jnp.array(news, jnp.int32)


@jax.jit(static_argnums=1)
def _observe(packed: Packed, side: int, words: Int[Array, " words"]) -> dict[str, Array]:
    game: Any = packed.game
    state = packed.state(words)
    seen = {"observation": game.observe(state, side).astype(jnp.float32)}
    if game.side(side).grammar.length == 1:
        seen["action_mask"] = game.legal_actions(state, side).astype(jnp.int8)
    return seen


class TwoPlayerEnv(PackedEnv, AECEnv):
    """An observation is a dict with `observation` and, for a side whose action is one token, `action_mask`."""

    def __init__(self, game: TwoPlayerGame, view: View | None = None, render_mode: str | None = None) -> None:
        super().__init__()
        rendering.check_render_mode(render_mode, view)
        self.game, self.view, self.render_mode = game, view, render_mode
        self.possible_agents = list(game.players)
        self._one_player = {agent: game.one_player(side) for side, agent in enumerate(game.players)}
        self.metadata = rendering.METADATA | {"name": f"{game.side(FIRST).name}_v0", "is_parallelizable": False}
        self.action_spaces = {agent: spaces.action_space(own) for agent, own in self._one_player.items()}
        self.observation_spaces = {}
        for agent, own in self._one_player.items():
            mask = {"action_mask": Box(0, 1, (own.grammar.vocabulary,), np.int8)} if own.grammar.length == 1 else {}
            self.observation_spaces[agent] = Dict({"observation": spaces.observation_space(own), **mask})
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
        self._words = self._packed.reset(self.np_random)
        self.agents = list(self.possible_agents)
        self.agent_selection = self.agents[FIRST]
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos: dict[str, dict] = {agent: {"won": False, "score": 0, "invalid": False} for agent in self.agents}

    def observe(self, agent: str) -> dict[str, np.ndarray]:
        seen = _observe(self._packed, self.possible_agents.index(agent), self._current_words())
        return {name: np.array(values) for name, values in seen.items()}

    def step(self, action: Any) -> None:
        words = self._current_words()
        if not self.agents:
            raise ResetNeeded("the game is over: call reset()")
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        tokens = self._one_player[mover].check_action(action)
        padding = np.zeros(self.game.action_length - len(tokens), np.int32)
        self._words, rewards, news = map(np.asarray, _step(self._packed, np.concatenate([words, tokens, padding])))
        (terminated, invalid), won, scores = news.reshape(3, 2).tolist()

        for side, agent in enumerate(self.agents):
            self.rewards[agent], self.terminations[agent] = float(rewards[side]), bool(terminated)
            self.infos[agent] = self.infos[agent] | {"won": bool(won[side]), "score": scores[side]}
        self.infos[mover]["invalid"] = bool(invalid)
        self._cumulative_rewards[mover] = 0.0
        self._accumulate_rewards()
        self.agent_selection = self.agents[1 - self.agents.index(mover)]

    def render(self) -> Any:
        return rendering.render(self.render_mode, self.view, self.game_state.position)

    def close(self) -> None:
        """It holds nothing that needs closing."""
