"""Learning from the network's own search, as Gumbel AlphaZero does. Games, rewards and value targets are PPO's."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key, PyTree

from mousehive_core.errors import UserError
from policy_jax.game import Game, SearchConfig, State
from policy_jax.nn.agent import Agent
from policy_jax.nn.decoding import masked_log_softmax
from policy_jax.search.gumbel import gumbel_search
from policy_jax.search.simulator import Simulator
from policy_jax.training.learner import Sums
from policy_jax.training.ppo import PPO, Phase


class Searched(NamedTuple):
    """The action played, the search's policy that it was drawn from, and the network's value."""

    tokens: Int[Array, "batch 1"]
    log_policy: Float[Array, "batch vocabulary"]
    values: Float[Array, "batch 1"]


class ExpertIteration(PPO):
    def __init__(self, game: Game, *arguments: Any) -> None:
        if game.grammar.length > 1:
            raise UserError(f"reinforcement.search needs actions of one token, and the {game.name} game's are longer")
        super().__init__(game, *arguments)

    def _sample(self, game: Game, variables: PyTree, states: State, keys: Key[Array, " envs"]) -> Searched:
        assert self.settings.search
        settings = SearchConfig(**self.settings.search.model_dump())
        simulator = Simulator(
            Agent(game, self.decoder, variables), self.settings.reward, self.settings.discount, settings
        )
        search_keys, action_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        logits, legal, values = gumbel_search(simulator, states, search_keys, noise=1.0)
        log_policy = masked_log_softmax(logits, legal)
        tokens = jax.vmap(jax.random.categorical)(action_keys, log_policy).astype(jnp.int32)
        return Searched(tokens[:, None], log_policy, values[:, None])

    def _loss(self, variables: PyTree, batch: Any, _: Key[Array, ""], phase: Phase) -> Sums:
        new = self.decoder.first(variables, jax.vmap(self.game.observe)(batch.state))
        log_policy, log_target = masked_log_softmax(new.logits, new.legal)[:, 0], batch.decoded.log_policy
        divergence = (jnp.exp(log_target) * (log_target - log_policy)).sum()
        entropy = -(jnp.exp(log_policy) * log_policy).sum()
        value_error = ((new.values - batch.targets) ** 2).sum()
        return {
            "loss": divergence + self.settings.value_weight * value_error - phase.exploration * entropy,
            "value_error": value_error,
            "entropy": entropy,
            "divergence": divergence,
            "tokens": jnp.float32(len(log_policy)),
        }
