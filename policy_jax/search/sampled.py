"""Search for actions of several tokens, too many for a tree: sample a few from the network, and simulate each."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from mousehive_core.sampling import Sampling
from policy_jax.batching import take
from policy_jax.game import State
from policy_jax.search.simulator import Simulator


def _candidates(
    simulator: Simulator, sampling: Sampling, states: State, keys: Key[Array, " games"]
) -> tuple[Int[Array, "games n length"], Float[Array, "games n"]]:
    """Actions and their log-probabilities."""
    decoder, count = simulator.decoder, simulator.settings.candidates
    observations = jax.vmap(simulator.observe)(states).repeat(count, 0)
    keys = jax.vmap(partial(jax.random.split, num=count))(keys)
    decoded = decoder.sample(simulator.variables, observations, keys.ravel(), sampling)
    log_probabilities = (decoded.log_probabilities * decoder.is_live(decoded.tokens)).sum(-1)
    return decoded.tokens.reshape(*keys.shape, -1), log_probabilities.reshape(keys.shape)


def _simulate(
    simulator: Simulator, state: State, action: Int[Array, " length"], key: Key[Array, ""]
) -> tuple[Array, State, Array]:
    """The mean reward, the best and worst futures, and the shares of those two that give the same mean."""
    futures = simulator.settings.futures

    def future(keys: Key[Array, "2"]) -> tuple[Array, State]:
        return simulator.step(simulator.guess(state, keys[0]), action, keys[1])

    rewards, afters = jax.vmap(future)(jax.random.split(key, (futures, 2)))
    best = rewards.argmax()
    worst = futures - 1 - rewards[::-1].argmin()  # the last of equals, so that a tie gives two futures
    ranked = jnp.stack([best, worst])
    spread = rewards.max() - rewards.min()
    bad_luck = jnp.where(spread > 0, (rewards.max() - rewards.mean()) / spread, 0.5)
    shares = jnp.stack([1 - bad_luck, bad_luck]) if futures > 1 else jnp.ones(1, jnp.float32)
    return rewards.mean(), take(afters, ranked[: len(shares)]), shares


def sampled_search(
    simulator: Simulator, sampling: Sampling, states: State, keys: Key[Array, " games"]
) -> tuple[Int[Array, "games n length"], Float[Array, "games n"]]:
    """Actions, and what each is worth."""
    sample_keys, future_keys, later_keys = jax.vmap(partial(jax.random.split, num=3), out_axes=1)(keys)
    actions, log_probabilities = _candidates(simulator, sampling, states, sample_keys)

    # A game's candidates all meet the same futures, so that luck does not decide between them.
    simulate = jax.vmap(jax.vmap(partial(_simulate, simulator), (None, 0, None)))
    rewards, afters, shares = simulate(states, actions, future_keys)
    afters = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[3:]), afters)
    values = simulator.play_on(afters, later_keys.repeat(shares[0].size)).reshape(shares.shape)
    worth = rewards + simulator.discount * (shares * values).sum(-1)
    return actions, jnp.nan_to_num(worth + simulator.settings.prior_weight * log_probabilities)
