"""A network at play: it reads a game's states, and keeps to that game's legal actions."""

from dataclasses import dataclass, replace
from typing import Self

import jax
from jaxtyping import Array, Bool, Float, Int, Key, PyTree

from mousehive_core.sampling import Sampling
from policy_jax.game import Game, State
from policy_jax.nn.decoding import Decoded, Decoder, Prediction, Scored

EXPLORING = Sampling(temperature=1, top_k=0)


@dataclass(frozen=True, eq=False)
class Agent:
    """A network with its weights, in a game. Its methods take a batch of states, and run inside `jit`.

    Attributes:
        memory: for a network that has one, what it remembers before each of those states.
    """

    game: Game
    decoder: Decoder
    variables: PyTree
    memory: PyTree = None

    def sample(
        self,
        states: State,
        keys: Key[Array, " batch"],
        sampling: Sampling = EXPLORING,
        is_greedy: Bool[Array, " batch"] | None = None,
    ) -> Decoded:
        """A legal action for each state: its `tokens`, with their `log_probabilities` and `values`."""
        observations, legal = self.observe(states), self._legal(states)
        return self.decoder.sample(
            self.variables, observations, keys, sampling, is_greedy, legal=legal, memory=self.memory
        )

    def score(self, states: State, actions: Int[Array, "batch length"]) -> Scored:
        """The `log_probabilities`, `entropies` and `values` of each token of these actions."""
        observations, legal = self.observe(states), self._legal(states)
        return self.decoder.score(self.variables, observations, actions, legal=legal, memory=self.memory)

    def predict(self, states: State) -> Prediction:
        """The first token's `logits`, which of them are `legal`, and the states' `values`."""
        return self.decoder.first(self.variables, self.observe(states), legal=self._legal(states), memory=self.memory)

    def sown_losses(self, states: State, actions: Int[Array, "batch length"]) -> dict[str, Float[Array, " batch"]]:
        return self.decoder.sown_losses(self.variables, self.observe(states), actions, memory=self.memory)

    def is_live(self, actions: Int[Array, "... length"]) -> Bool[Array, "... length"]:
        """The tokens of each action that were chosen, and are not padding."""
        return self.decoder.is_live(actions)

    def after(self, states: State) -> Self:
        """The agent with the memory that these states leave it, ready for the next ones."""
        return replace(self, memory=self.decoder.remember(self.variables, self.observe(states), self.memory))

    def with_params(self, params: PyTree) -> Self:
        """The agent with other weights, such as a target network's."""
        return replace(self, variables=self.variables | {"params": params})

    def observe(self, states: State) -> Float[Array, "batch ..."]:
        return jax.vmap(self.game.observe)(states)

    def _legal(self, states: State) -> Bool[Array, "batch *length vocabulary"]:
        return jax.vmap(self.game.legal_actions)(states)
