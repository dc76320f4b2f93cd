"""What every search needs: futures of a game, and a network's word on them in the terms that it was trained on."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key, PyTree

from mousehive_core.sampling import Sampling
from policy_jax.evaluation.episodes import EpisodeState, Turn, play_turns, recording
from policy_jax.game import Game, SearchConfig, State
from policy_jax.nn.decoding import Decoder, Prediction
from policy_jax.rewards import shaped_reward


@dataclass(frozen=True, eq=False)
class Simulator:
    """Made inside `jit`, since the game and the variables may be traced.

    Attributes:
        weights: the reward that the value head predicts, and its `discount`.
        observe: what the network is shown of one state.
    """

    game: Game
    decoder: Decoder
    variables: PyTree
    weights: dict[str, float]
    settings: SearchConfig
    observe: Callable[[State], Float[Array, "..."]]

    @property
    def discount(self) -> float:
        return self.weights.get("discount", 1.0)

    def guess(self, state: State, key: Key[Array, ""]) -> State:
        """The state that one future starts from."""
        return self.game.imagine(state, key) if self.settings.blind else state

    def reward(self, before: State, after: State) -> Float[Array, ""]:
        weights = {name: weight for name, weight in self.weights.items() if name != "discount"}
        return shaped_reward(self.game, weights, before, after)

    def step(self, state: State, action: Int[Array, " tokens"], key: Key[Array, ""]) -> tuple[Float[Array, ""], State]:
        after = self.game.step(state, action, key)
        return self.reward(state, after), after

    def predict(self, states: State) -> Prediction:
        return self.decoder.first(self.variables, jax.vmap(self.observe)(states))

    def play_on(self, states: State, keys: Key[Array, " futures"]) -> Float[Array, " futures"]:
        """The rewards of the network's greedy play for `depth` turns, and then the value head's word on the rest."""
        depth = self.settings.depth

        def greedy(_: None, episodes: EpisodeState, keys: Key[Array, " futures"]) -> tuple[Array, None]:
            observations = jax.vmap(self.observe)(episodes.state)
            return self.decoder.sample(self.variables, observations, keys, Sampling(temperature=0)).tokens, None

        def discounted_reward(turn: Turn) -> Float[Array, " futures"]:
            rewards = jax.vmap(self.reward)(turn.before.state, turn.after.state)
            return jnp.float32(self.discount) ** turn.before.turn * rewards

        rewards = jnp.zeros((0, 1), jnp.float32)
        if depth:
            episodes = EpisodeState(states, keys, jnp.zeros(len(keys), jnp.int32))
            _, episodes, rewards = play_turns(self.game, greedy, recording(discounted_reward), episodes, depth)
            states = episodes.state
        values = self.predict(states).values[:, 0]
        return rewards.sum(0) + jnp.where(states.terminated, 0, self.discount**depth * values)
