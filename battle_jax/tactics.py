"""The duel's strong player: minimax over four turns, with average luck."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from battle_jax.rules import Fighter, act
from policy_jax.batching import with_rank

TURNS, KNOCKOUT = 4, 10_000
HEALTH_WORTH, ENERGY_WORTH, AFFLICTION_WORTH = 10, 3, 40


def _standing(fighter: Fighter) -> Int[Array, "..."]:
    return HEALTH_WORTH * fighter.health + ENERGY_WORTH * fighter.energy - AFFLICTION_WORTH * fighter.afflicted


def _values(actor: Fighter, foe: Fighter, ply: int) -> Int[Array, "3 ..."]:
    """What each action is worth to the actor. Each ply adds a leading axis."""
    actor, foe = act(*with_rank((actor, foe), ply + 1), jnp.arange(3).reshape(3, *(1,) * ply), 0)
    later = _standing(actor) - _standing(foe) if ply + 1 == TURNS else -_values(foe, actor, ply + 1).max(0)
    return jnp.where(foe.health == 0, KNOCKOUT - ply, later)


def best_action(actor: Fighter, foe: Fighter) -> Int[Array, ""]:
    return jax.lax.argmax(_values(actor, foe, 0), 0, jnp.int32)
