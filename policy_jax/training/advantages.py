"""What follows each turn, and how much better each token did than its value promised."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, PyTree

from policy_jax.batching import select, take
from policy_jax.game import SearchConfig, State
from policy_jax.loops import short_scan
from policy_jax.nn.agent import Agent
from policy_jax.search import Simulator, sample_futures
from policy_jax.training.learner import Learner, Turns


def estimate_advantages(
    values: Float[Array, "envs turns length"],
    is_live: Bool[Array, "envs turns length"],
    returns: Float[Array, "envs turns"],
    discounts: Float[Array, "envs turns"],
    trace: Float[ArrayLike, ""],
) -> Float[Array, "envs turns length"]:
    """GAE along the live tokens. `returns` follow each turn's last token: its reward, and the discounted next value."""

    def token_back(later: tuple[Array, Array], token: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        next_value, next_advantage = later
        value, live = token
        advantage = next_value - value + trace * next_advantage
        return select(live, (value, advantage), later), advantage * live

    def turn_back(next_advantage: Array, turn: tuple[Array, ...]) -> tuple[Array, Array]:
        values, live, returned, discount = turn
        advantages = short_scan(token_back, (returned, discount * next_advantage), (values.T, live.T), reverse=True)[1]
        return advantages[0], advantages.T

    by_turn = tuple(column.swapaxes(0, 1) for column in (values, is_live, returns, discounts))
    return jax.lax.scan(turn_back, jnp.zeros_like(returns[:, 0]), by_turn, reverse=True)[1].swapaxes(0, 1)


def bootstrapped_returns(
    learner: Learner, params: PyTree, turns: Turns, values: Float[Array, "envs turns"]
) -> Float[Array, "envs turns"]:
    """Each turn's reward, and the discounted value after it. `values` are those of the turns' own states."""

    def value_after(agent: Agent, turn: Turns) -> Float[Array, " envs"]:
        return replace(agent, memory=turn.memory).after(turn.state).predict(turn.next_state).values[:, 0]

    def next_values(agent: Agent, own: tuple[Turns, Array]) -> Float[Array, "envs turns"]:
        turns, values = own
        if learner.game.can_truncate:  # an episode that is cut off would have gone on from its last state
            return jax.vmap(partial(value_after, agent), in_axes=1, out_axes=1)(turns)
        last = value_after(agent, take(turns, (slice(None), -1)))
        return jnp.concatenate([values[:, 1:], last[:, None]], 1)

    following = jnp.where(turns.next_state.terminated, 0, learner.map(next_values, params, (turns, values)))
    return turns.rewards + learner.settings.discount * following


def imagined_returns(
    learner: Learner, agent: Agent, states: State, actions: Int[Array, "envs length"], keys: Key[Array, " envs"]
) -> Float[Array, " envs"]:
    """A turn's reward and the value after it, averaged over what the observation hides and over the dice."""
    settings = learner.settings
    simulator = Simulator(agent, settings.reward, settings.discount, SearchConfig(blind=True))

    def imagine(state: State, action: Int[Array, " length"], key: Key[Array, ""]) -> PyTree:
        return sample_futures(partial(simulator.future, state, action), settings.futures, key)

    futures = jax.vmap(imagine)(states, actions, keys)
    judged = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), futures.states)
    memory = jax.tree.map(lambda leaf: leaf.repeat(futures.shares.shape[1], 0), agent.after(states).memory)
    values = jnp.where(judged.terminated, 0, replace(agent, memory=memory).predict(judged).values[:, 0])
    return futures.reward + settings.discount * (futures.shares * values.reshape(futures.shares.shape)).sum(-1)
