"""The duel's strong player: minimax over four turns, with average luck."""

from functools import reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int

from battle_jax.rules import Fighter, act
from policy_jax.batching import with_rank

TURNS, KNOCKOUT = 4, 10_000
ARRAY_PLIES = 2  # the later ones are unrolled
HEALTH_WORTH, ENERGY_WORTH, AFFLICTION_WORTH = 10, 3, 40


def _standing(fighter: Fighter) -> Int[Array, "..."]:
    return HEALTH_WORTH * fighter.health + ENERGY_WORTH * fighter.energy - AFFLICTION_WORTH * fighter.afflicted


def _value(actor: Fighter, foe: Fighter, action: Int[ArrayLike, "..."], ply: int) -> Int[Array, "..."]:
    """What an action is worth to the actor."""
    actor, foe = act(actor, foe, action, 0)
    later = _standing(actor) - _standing(foe) if ply + 1 == TURNS else -_best_value(foe, actor, ply + 1)
    return jnp.where(foe.health == 0, KNOCKOUT - ply, later)


def _values(actor: Fighter, foe: Fighter, ply: int) -> Int[Array, "3 ..."]:
    """Each such ply adds a leading axis."""
    actor, foe = with_rank((actor, foe), ply + 1)
    return _value(actor, foe, jnp.arange(3).reshape(3, *(1,) * ply), ply)


def _best_value(actor: Fighter, foe: Fighter, ply: int) -> Int[Array, "..."]:
    if ply < ARRAY_PLIES:
        return _values(actor, foe, ply).max(0)
    # Where the action is a constant, the compiler drops the rules of the other two.
    return reduce(jnp.maximum, [_value(actor, foe, action, ply) for action in range(3)])


def best_action(actor: Fighter, foe: Fighter) -> Int[Array, ""]:
    return jax.lax.argmax(_values(actor, foe, 0), 0, jnp.int32)
