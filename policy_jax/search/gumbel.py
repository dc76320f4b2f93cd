"""Search for actions of one token: mctx's Gumbel search (Danihelka et al., 2022), with the game as its model.

mctx's trees are deterministic, so each of a game's trees fixes one guess at what is hidden and one run of dice.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mctx
from jaxtyping import Array, Bool, Float, Int, Key, PyTree, UInt32

from policy_jax.checks import typed_keys
from policy_jax.game import State
from policy_jax.nn.decoding import MASKED, Prediction
from policy_jax.search.simulator import Simulator

VISITS_OFFSET = 50  # the paper's c_visit: values weigh more against the prior as visits grow past this
SMALLEST_PRIOR_WEIGHT = 1e-4


class _Node(NamedTuple):
    """A child's key follows from its parent's alone, so all actions meet the same dice, and luck favours none."""

    state: State
    key: UInt32[Array, "trees 2"]


class Improved(NamedTuple):
    """The search's policy, which is the network's with the actions' values added, and the network's own value."""

    logits: Float[Array, "games vocabulary"]
    legal: Bool[Array, "games vocabulary"]
    values: Float[Array, " games"]


def _prior_logits(prediction: Prediction) -> Float[Array, "batch vocabulary"]:
    return jnp.where(prediction.legal, jnp.nan_to_num(prediction.logits), MASKED)[:, 0]


def _expand(
    simulator: Simulator, _: None, __: Key[Array, ""], actions: Int[Array, " trees"], nodes: _Node
) -> tuple[mctx.RecurrentFnOutput, _Node]:
    dice, later_dice, keys = jax.vmap(partial(jax.random.split, num=3), out_axes=1)(typed_keys(nodes.key))
    rewards, states = jax.vmap(simulator.step)(nodes.state, actions[:, None], dice)
    prediction = simulator.agent.predict(states)
    values = simulator.play_on(states, later_dice) if simulator.settings.depth else prediction.values[:, 0]
    output = mctx.RecurrentFnOutput(
        reward=rewards,
        discount=jnp.where(states.terminated, 0, jnp.float32(simulator.discount)),
        prior_logits=_prior_logits(prediction),
        value=jnp.where(states.terminated, 0, values),
    )
    return output, _Node(states, jax.random.key_data(keys))


def _search_one_game(
    simulator: Simulator, noise: float, state: State, prior: PyTree, key: Key[Array, ""]
) -> Float[Array, " vocabulary"]:
    """mctx draws a whole batch from one key, so its batch is one game's trees: other games then change nothing."""
    settings, trees = simulator.settings, simulator.settings.futures
    guess_key, dice_key, noise_key = jax.random.split(key, 3)
    guesses = jax.vmap(simulator.guess, (None, 0))(state, jax.random.split(guess_key, trees))
    nodes = _Node(guesses, jax.random.key_data(jax.random.split(dice_key, trees)))
    logits, legal, values = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (trees, *leaf.shape)), prior)
    # Values keep the reward's own scale. Stretched to 0..1, as by default, their noise outvotes a good prior.
    scaled_values = partial(
        mctx.qtransform_completed_by_mix_value,
        value_scale=1 / (VISITS_OFFSET * jnp.maximum(settings.prior_weight, SMALLEST_PRIOR_WEIGHT)),
        maxvisit_init=VISITS_OFFSET,
        rescale_values=False,
    )
    tree = mctx.gumbel_muzero_policy(
        None,
        noise_key,
        mctx.RootFnOutput(prior_logits=logits, value=values, embedding=nodes),
        partial(_expand, simulator),
        settings.simulations,
        invalid_actions=~legal,
        qtransform=scaled_values,
        max_num_considered_actions=min(settings.candidates, logits.shape[-1]),
        gumbel_scale=noise,
    ).search_tree
    return (logits + jax.vmap(scaled_values, (0, None))(tree, tree.ROOT_INDEX)).mean(0)


def gumbel_search(simulator: Simulator, states: State, keys: Key[Array, " games"], noise: float = 0.0) -> Improved:
    """With no `noise` it tries the likeliest actions. With 1 it samples those that it tries, as training should."""
    prediction = simulator.agent.predict(states)
    prior = _prior_logits(prediction), prediction.legal[:, 0], prediction.values[:, 0]
    with jax.enable_x64(False), jax.numpy_rank_promotion("allow"):  # mctx is written for JAX's defaults
        logits = jax.vmap(partial(_search_one_game, simulator, noise))(states, prior, keys)
    return Improved(jnp.nan_to_num(logits), *prior[1:])
