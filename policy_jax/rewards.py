"""Shaped rewards, which weigh how much each of a game's measures changes in a turn."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mousehive_core.errors import UserError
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


def has_own_measures(game: Game) -> bool:
    """Whether `Game.progress` gives any."""
    return bool(jax.eval_shape(lambda: game.progress(game.init(jax.random.key(0)))))


def shaped_reward(game: Game, weights: dict[str, float], before: State, after: State) -> Float[Array, ""]:
    old, new = _measures(game, before), _measures(game, after)
    _check_known(game, weights, old)
    changes = {name: jnp.float32(new[name]) - jnp.float32(old[name]) for name in weights}
    changes["score"] = jnp.float32(after.reward)  # which a score of whole numbers would round
    return sum((weight * changes[name] for name, weight in weights.items()), jnp.float32(0))
