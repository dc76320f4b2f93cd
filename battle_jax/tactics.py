"""The duel's strong player: minimax over four turns, with average luck.

It alternates maxima and minima, and negates neither: as negamax it played other games on an H100 than on a CPU.
"""

from functools import reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int

from battle_jax.state import Fighter, act
from policy_jax.batching import with_rank

TURNS, KNOCKOUT = 4, 10_000
ARRAY_PLIES = 2  # the later ones are unrolled
HEALTH_WORTH, ENERGY_WORTH, AFFLICTION_WORTH = 10, 3, 40


def _standing(fighter: Fighter) -> Int[Array, "..."]:
    return HEALTH_WORTH * fighter.health + ENERGY_WORTH * fighter.energy - AFFLICTION_WORTH * fighter.afflicted


def _value(actor: Fighter, foe: Fighter, action: Int[ArrayLike, "..."], ply: int) -> Int[Array, "..."]:
    """What an action is worth to the fighter who moves at ply 0."""
    actor, foe = act(actor, foe, action, 0)
    first, second, knockout = (foe, actor, ply - KNOCKOUT) if ply % 2 else (actor, foe, KNOCKOUT - ply)
    later = _standing(first) - _standing(second) if ply + 1 == TURNS else _best_value(foe, actor, ply + 1)
    return jnp.where(foe.health == 0, knockout, later)


def _values(actor: Fighter, foe: Fighter, ply: int) -> Int[Array, "3 ..."]:
    """Each such ply adds a leading axis."""
    actor, foe = with_rank((actor, foe), ply + 1)
    return _value(actor, foe, jnp.arange(3).reshape(3, *(1,) * ply), ply)


def _best_value(actor: Fighter, foe: Fighter, ply: int) -> Int[Array, "..."]:
    best_of_all, best_of_two = (jnp.min, jnp.minimum) if ply % 2 else (jnp.max, jnp.maximum)
    if ply < ARRAY_PLIES:
        return best_of_all(_values(actor, foe, ply), 0)
    # Where the action is a constant, the compiler drops the rules of the other two.
    return reduce(best_of_two, [_value(actor, foe, action, ply) for action in range(3)])


def best_action(actor: Fighter, foe: Fighter) -> Int[Array, ""]:
    return jax.lax.argmax(_values(actor, foe, 0), 0, jnp.int32)
