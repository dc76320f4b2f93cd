"""Shaped rewards: weights on how much each of a game's measures changes in a turn."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from mousehive_core.errors import UserError
from policy_jax.game import Game, State


def _measures(game: Game, state: State) -> dict[str, Array]:
    outcome = game.outcome(state)
    ends = {"won": outcome.won, "lost": state.terminated & ~outcome.won}
    return ends | {"score": outcome.score, "turns": outcome.turns} | game.progress(state)


def shaped_reward(game: Game, weights: dict[str, float], before: State, after: State) -> Float[Array, ""]:
    old, new = _measures(game, before), _measures(game, after)
    unknown = weights.keys() - old.keys()
    if unknown:
        raise UserError(f"unknown reward '{unknown.pop()}': the {game.name} game measures {', '.join(old)}")
    changes = (weight * (jnp.float32(new[name]) - jnp.float32(old[name])) for name, weight in weights.items())
    return sum(changes, jnp.float32(0))


def imagined_reward(
    game: Game,
    weights: dict[str, float],
    futures: int,
    state: State,
    action: Int[Array, " tokens"],
    key: Key[Array, ""],
) -> Float[Array, ""]:
    """The mean reward of an action, over what the observation hides and over the game's draws."""

    def one(keys: Key[Array, "2"]) -> Float[Array, ""]:
        guess = game.imagine(state, keys[0])
        return shaped_reward(game, weights, guess, game.step(guess, action, keys[1]))

    return jax.vmap(one)(jax.random.split(key, (futures, 2))).mean()
