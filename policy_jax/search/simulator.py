"""What every search needs: futures of a game, and a network's word on them in the terms that it was trained on."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, Key

from mousehive_core.errors import UserError
from mousehive_core.sampling import Sampling
from policy_jax.evaluation.episodes import Decision, EpisodeState, Turn, play_turns, recording
from policy_jax.game import SearchConfig, State
from policy_jax.nn.agent import Agent
from policy_jax.nn.decoding import Decoder
from policy_jax.rewards import shaped_reward


def check_can_search(decoder: Decoder) -> None:
    if decoder.has_memory:
        raise UserError("a network with memory cannot search, since a search keeps no memory for each of its futures")


@dataclass(frozen=True, eq=False)
class Simulator:
    """Made inside `jit`, since the game and the weights may be traced.

    Attributes:
        weights, discount: of the reward that the value head predicts.
    """

    agent: Agent
    weights: dict[str, float]
    discount: Float[ArrayLike, ""]
    settings: SearchConfig

    def guess(self, state: State, key: Key[Array, ""]) -> State:
        """The state that one future starts from."""
        return self.agent.game.imagine(state, key) if self.settings.blind else state

    def reward(self, before: State, after: State) -> Float[Array, ""]:
        return shaped_reward(self.agent.game, self.weights, before, after)

    def step(self, state: State, action: Int[Array, " tokens"], key: Key[Array, ""]) -> tuple[Float[Array, ""], State]:
        after = self.agent.game.step(state, action, key)
        return self.reward(state, after), after

    def future(self, state: State, action: Int[Array, " tokens"], keys: Key[Array, "2"]) -> tuple[Array, State]:
        """The reward and the next state, from a key for what is hidden and one for the game's draws."""
        return self.step(self.guess(state, keys[0]), action, keys[1])

    def play_on(self, states: State, keys: Key[Array, " futures"]) -> Float[Array, " futures"]:
        """The rewards of the network's greedy play for `depth` turns, and then the value head's word on the rest."""
        agent, depth, discount = self.agent, self.settings.depth, jnp.float32(self.discount)

        def greedy(_: None, episodes: EpisodeState, keys: Key[Array, " futures"]) -> Decision:
            return Decision(agent.sample(episodes.state, keys, Sampling(temperature=0)).tokens)

        def discounted_reward(turn: Turn) -> Float[Array, " futures"]:
            return discount**turn.before.turn * jax.vmap(self.reward)(turn.before.state, turn.after.state)

        rewards = jnp.zeros((0, 1), jnp.float32)
        if depth:
            episodes = EpisodeState(states, keys, jnp.zeros(len(keys), jnp.int32))
            _, episodes, rewards = play_turns(agent.game, greedy, recording(discounted_reward), episodes, depth)
            states = episodes.state
        values = agent.predict(states).values[:, 0]
        return rewards.sum(0) + jnp.where(states.terminated, 0, discount**depth * values)
