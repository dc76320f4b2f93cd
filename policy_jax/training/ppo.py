"""PPO over tokens: collect, advantages, update. Every token has its own value and its own advantage."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Key, PyTree

from policy_jax.game import State
from policy_jax.nn.agent import Agent
from policy_jax.training.advantages import bootstrapped_returns, estimate_advantages, imagined_returns
from policy_jax.training.gradients import Metrics, TrainState
from policy_jax.training.learner import Algorithm, Learner, Turns

HOLD_WEIGHT = 10.0
ANCHOR_SPAN = 0.1  # the share of a stage that the anchor is an average over


class Targets(NamedTuple):
    advantages: Float[Array, "... length"]
    values: Float[Array, "... length"]


def _anchored(
    weight: float, learner: Learner, state: TrainState, turns: Turns, targets: Targets
) -> tuple[TrainState, Targets]:
    """Charges each token for being likelier than the anchor makes it, which is a KL penalty, and moves the anchor on.

    Two learners otherwise circle round an equilibrium. The penalty draws them in, and vanishes once they are there.
    """

    def log_probabilities(agent: Agent, turns: Turns) -> Float[Array, "envs turns length"]:
        def of_one_turn(turn: Turns) -> Float[Array, "envs length"]:
            return replace(agent, memory=turn.memory).score(turn.state, turn.actions).log_probabilities

        return jax.lax.map(of_one_turn, jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), turns)).swapaxes(0, 1)

    sampled, _ = turns.extras
    log_ratio = sampled.log_probabilities - learner.map(log_probabilities, state.own, turns)
    penalty = weight * jnp.where(learner.descent.decoder.is_live(turns.actions), log_ratio, 0)
    anchor = optax.incremental_update(state.params, state.own, jnp.minimum(1 / (ANCHOR_SPAN * learner.steps), 1))
    return state._replace(own=anchor), targets._replace(advantages=targets.advantages - penalty)


class PPO(Algorithm):
    """The default algorithm. A subclass may replace `sample`, `targets` or `loss`."""

    def init(self, learner: Learner, state: TrainState) -> PyTree:
        """The anchor's weights, if the settings ask for one."""
        return None if learner.settings.anchor is None else state.params

    def update(self, learner: Learner, state: TrainState, key: Key[Array, ""]) -> tuple[TrainState, Metrics]:
        """Collects turns, works out their advantages, and learns from them."""
        state, turns = learner.collect(state, partial(self._act, learner))
        targets = self.targets(learner, state.params, turns)
        if learner.settings.anchor is not None:
            state, targets = _anchored(learner.settings.anchor, learner, state, turns, targets)
        return learner.fit(state, partial(self.loss, learner), turns, targets, key)

    def sample(self, learner: Learner, agent: Agent, states: State, keys: Key[Array, " envs"]) -> Any:
        """The `tokens` to play and their `values`, with whatever else `loss` needs."""
        return agent.sample(states, keys)

    def _act(self, learner: Learner, agent: Agent, states: State, keys: Key[Array, " envs"]) -> tuple[Array, tuple]:
        action_keys, future_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        sampled, returns = self.sample(learner, agent, states, action_keys), None
        if learner.settings.futures:
            returns = imagined_returns(learner, agent, states, sampled.tokens, future_keys)
        return sampled.tokens, (sampled, returns)

    def targets(self, learner: Learner, params: PyTree, turns: Turns) -> Targets:
        """Each token's advantage, scaled to a spread of 1, and the value that it should have had."""
        (sampled, returns), settings = turns.extras, learner.settings
        if returns is None:
            returns = bootstrapped_returns(learner, params, turns, sampled.values[..., 0])
        is_live = learner.descent.decoder.is_live(turns.actions)
        discounts = jnp.where(turns.ended, 0, settings.discount)
        trace = jnp.where(learner.step < learner.warm_up, 1, settings.trace)  # wrong values should not be trusted
        advantages = estimate_advantages(sampled.values, is_live, returns, discounts, trace)
        spread = jnp.sqrt((advantages**2).sum() / is_live.sum(dtype=jnp.float32))
        return Targets(advantages / (spread + 1e-8), advantages + sampled.values)

    def exploration(self, learner: Learner) -> Float[Array, ""]:
        """The weight of the entropy bonus, which falls to 0 over the stage."""
        return learner.settings.entropy * (1 - jnp.float32(learner.step) / learner.steps)

    def loss(self, learner: Learner, agent: Agent, turns: Turns, targets: Targets) -> dict[str, Array]:
        """The clipped loss of each token, with figures to log."""
        settings, (old, _), new = learner.settings, turns.extras, agent.score(turns.state, turns.actions)
        is_live = agent.is_live(turns.actions)
        log_ratio = jnp.where(is_live, new.log_probabilities - old.log_probabilities, 0)
        ratio = jnp.exp(log_ratio)
        clipped_ratio = jnp.clip(ratio, 1 - settings.clip, 1 + settings.clip)
        gain = jnp.minimum(ratio * targets.advantages, clipped_ratio * targets.advantages)
        value_error = (new.values - targets.values) ** 2
        divergence = ratio - 1 - log_ratio
        # In a warm-up the policy must be held where it was, since it may share its layers with the values.
        improving = -gain - self.exploration(learner) * new.entropies
        policy_loss = jnp.where(learner.step < learner.warm_up, HOLD_WEIGHT * divergence, improving)
        return {
            "loss": settings.value_weight * value_error + policy_loss,
            "value_error": value_error,
            "entropy": new.entropies,
            "divergence": divergence,
            "counted": is_live,
        }
