"""Shaped rewards, which weigh how much each of a game's measures changes in a turn, and their means over chance."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from mousehive_core.errors import UserError
from policy_jax.batching import take
from policy_jax.game import Game, State


def _measures(game: Game, state: State) -> dict[str, Array]:
    outcome = game.outcome(state)
    ends = {"won": outcome.won, "lost": state.terminated & ~outcome.won}
    return ends | {"score": outcome.score, "turns": outcome.turns} | game.progress(state)


@jax.jit
def _first_measures(game: Game) -> dict[str, Array]:
    return _measures(game, game.init(jax.random.key(0)))


def _check_known(game: Game, weights: dict[str, float], measures: dict[str, Array]) -> None:
    for unknown in weights.keys() - measures.keys():
        raise UserError(f"unknown reward '{unknown}': the {game.name} game measures {', '.join(measures)}")


def check_reward(game: Game, weights: dict[str, float]) -> None:
    """Refuses a measure that the game lacks, before any work is done."""
    _check_known(game, weights, _first_measures.eval_shape(game))


def shaped_reward(game: Game, weights: dict[str, float], before: State, after: State) -> Float[Array, ""]:
    old, new = _measures(game, before), _measures(game, after)
    _check_known(game, weights, old)
    changes = {name: jnp.float32(new[name]) - jnp.float32(old[name]) for name in weights}
    changes["score"] = jnp.float32(after.reward)  # which a score of whole numbers would round
    return sum((weight * changes[name] for name, weight in weights.items()), jnp.float32(0))


class Futures(NamedTuple):
    """What an action may lead to.

    Attributes:
        reward: the mean over all the futures.
        states: one future with a high reward and one with a low, which stand for the rest when values are wanted.
        shares: how many of the futures each of those stands for.
    """

    reward: Float[Array, ""]
    states: State
    shares: Float[Array, " 2"]


def sample_futures(
    future: Callable[[Key[Array, "2"]], tuple[Array, State]], count: int, key: Key[Array, ""]
) -> Futures:
    """Stratified sampling: a rare catch gets its true weight, at the cost of two values and not of `count`.

    `future` takes a key for what is hidden and one for the game's draws, and gives a reward and the next state.
    """
    rewards, states = jax.vmap(future)(jax.random.split(key, (count, 2)))
    is_low = rewards < (rewards.max() + rewards.min()) / 2
    low_share = jnp.where(is_low.any(), is_low.mean(dtype=jnp.float32), 0.5)
    # The first high one and the last low one, so that equal rewards still give two futures.
    chosen = jnp.stack([is_low.argmin(), count - 1 - is_low[::-1].argmax()])
    return Futures(rewards.mean(), take(states, chosen), jnp.stack([1 - low_share, low_share]))
