"""Learning from the network's own search, as Gumbel AlphaZero does. Games, rewards and value targets are PPO's."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from policy_jax.game import SearchConfig, State
from policy_jax.nn.agent import Agent
from policy_jax.nn.decoding import masked_log_softmax
from policy_jax.search import Simulator, gumbel_search
from policy_jax.training.learner import Learner, Turns
from policy_jax.training.ppo import PPO, Targets


class Searched(NamedTuple):
    """The action played, the search's policy that it was drawn from, and the network's value."""

    tokens: Int[Array, "batch 1"]
    log_policy: Float[Array, "batch vocabulary"]
    values: Float[Array, "batch 1"]


class ExpertIteration(PPO):
    def sample(self, learner: Learner, agent: Agent, states: State, keys: Key[Array, " envs"]) -> Searched:
        settings = learner.settings
        simulator = Simulator(agent, settings.reward, settings.discount, SearchConfig(**dict(settings.search or {})))
        search_keys, action_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        logits, legal, values = gumbel_search(simulator, states, search_keys, noise=1.0)
        log_policy = masked_log_softmax(logits, legal)
        tokens = jax.vmap(jax.random.categorical)(action_keys, log_policy).astype(jnp.int32)
        return Searched(tokens[:, None], log_policy, values[:, None])

    def loss(self, learner: Learner, agent: Agent, turns: Turns, targets: Targets) -> dict[str, Array]:
        (searched, _), new = turns.extras, agent.predict(turns.state)
        log_policy = masked_log_softmax(new.logits, new.legal)[:, 0]
        divergence = (jnp.exp(searched.log_policy) * (searched.log_policy - log_policy)).sum(-1)
        entropy = -(jnp.exp(log_policy) * log_policy).sum(-1)
        value_error = (new.values - targets.values)[:, 0] ** 2
        return {
            "loss": divergence + learner.settings.value_weight * value_error - self.exploration(learner) * entropy,
            "value_error": value_error,
            "entropy": entropy,
            "divergence": divergence,
        }
