"""Search for actions of several tokens, too many for a tree: sample a few from the network, and simulate each."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from mousehive_core.sampling import Sampling
from policy_jax.game import State
from policy_jax.rewards import Futures, sample_futures
from policy_jax.search.simulator import Simulator

FUTURES_PER_GROUP = 16


def _candidates(
    simulator: Simulator, sampling: Sampling, states: State, keys: Key[Array, " games"]
) -> tuple[Int[Array, "games n length"], Float[Array, "games n"]]:
    """Actions and their log-probabilities. The first is greedy, so that the others may be drawn boldly."""
    agent, count = simulator.agent, simulator.settings.candidates
    states = jax.tree.map(lambda leaf: leaf.repeat(count, 0), states)
    keys = jax.vmap(partial(jax.random.split, num=count))(keys)
    is_first = jnp.arange(keys.size) % count == 0
    decoded = agent.sample(states, keys.ravel(), sampling, is_first)
    log_probabilities = (decoded.log_probabilities * agent.is_live(decoded.tokens)).sum(-1)
    return decoded.tokens.reshape(*keys.shape, -1), log_probabilities.reshape(keys.shape)


def _simulate(simulator: Simulator, state: State, action: Int[Array, " length"], key: Key[Array, ""]) -> Futures:
    """In groups, of each of which the value head will judge two."""
    future = partial(simulator.future, state, action)
    groups = max(simulator.settings.futures // FUTURES_PER_GROUP, 1)
    sample = partial(sample_futures, future, simulator.settings.futures // groups)
    return jax.vmap(sample)(jax.random.split(key, groups))


def sampled_search(
    simulator: Simulator, sampling: Sampling, states: State, keys: Key[Array, " games"]
) -> tuple[Int[Array, "games n length"], Float[Array, "games n"]]:
    """Actions, and what each is worth."""
    sample_keys, future_keys, later_keys = jax.vmap(partial(jax.random.split, num=3), out_axes=1)(keys)
    actions, log_probabilities = _candidates(simulator, sampling, states, sample_keys)

    # A game's candidates all meet the same futures, so that luck does not decide between them.
    simulate = jax.vmap(jax.vmap(partial(_simulate, simulator), (None, 0, None)))
    rewards, afters, shares = simulate(states, actions, future_keys)
    afters = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[4:]), afters)
    values = simulator.play_on(afters, later_keys.repeat(shares[0].size)).reshape(shares.shape)
    worth = (rewards + simulator.discount * (shares * values).sum(-1)).mean(-1)
    return actions, jnp.nan_to_num(worth + simulator.settings.prior_weight * log_probabilities)
