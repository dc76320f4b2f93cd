"""The seven numbers that the battle AI sees, scaled as the Pi's service scales them."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from battle_jax.rules import Fighter
from battle_jax.state import BattleState
from mousehive_core.battle import feature_values, scaled
from policy_jax.checks import check_one_game

BOUNDS = 0, 1


def _side(fighter: Fighter) -> dict[str, Array]:
    return fighter._asdict() | {"status": fighter.status}


def observe(state: BattleState) -> Float[Array, "7"]:
    check_one_game(state)
    values = feature_values(_side(state.player), _side(state.ai), state.round)
    return jnp.stack(scaled([jnp.asarray(value, jnp.float32) for value in values]))
