"""What one fighter's turn does. These functions broadcast, so the search runs them on whole plies."""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int
from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

ATTACK, DEFEND, SPECIAL = range(3)
FULL, ROUNDS = 100, 20  # health and energy; the length of a duel
ATTACK_DAMAGE, SPECIAL_DAMAGE, LUCK = 11, 20, 4  # a hit is off by up to LUCK either way
SPECIAL_COST, DEFEND_ENERGY, ATTACK_ENERGY = 40, 25, 5
AFFLICTION_TURNS, BURN_DAMAGE, WEAKNESS = 2, 3, 3


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Rules:
    """`opponent_skill` is the chance that the opponent's move is the tactician's, and not a random one."""

    opponent_skill: Annotated[float, Field(ge=0, le=1)] = 0.6


class Fighter(NamedTuple):
    """`afflicted` counts down the turns for which a fighter is both burning and weakened."""

    health: Int[Array, "..."]
    energy: Int[Array, "..."]
    guarded: Bool[Array, "..."]
    afflicted: Int[Array, "..."]

    @property
    def status(self) -> Int[Array, "..."]:
        return self.guarded + jnp.int32(2) * (self.afflicted > 0)


def act(
    actor: Fighter, foe: Fighter, action: Int[ArrayLike, "..."], luck: Int[ArrayLike, "..."]
) -> tuple[Fighter, Fighter]:
    """A SPECIAL without the energy for it does nothing, as does any number that is not an action."""
    attacks, defends = jnp.equal(action, ATTACK), jnp.equal(action, DEFEND)
    casts = jnp.equal(action, SPECIAL) & (actor.energy >= SPECIAL_COST)
    suffers = (actor.afflicted > 0) & ~defends

    damage = jnp.where(casts, SPECIAL_DAMAGE, ATTACK_DAMAGE) + luck - WEAKNESS * suffers
    damage = jnp.where(foe.guarded, damage // jnp.where(casts, 4, 2), damage) * (attacks | casts)
    hit = foe._replace(
        health=jnp.maximum(foe.health - damage, 0),
        afflicted=jnp.where(casts & ~foe.guarded, AFFLICTION_TURNS, foe.afflicted),
    )
    after = Fighter(
        health=jnp.maximum(actor.health - BURN_DAMAGE * suffers, 1),  # a burn never deals the last blow
        energy=jnp.minimum(
            actor.energy + ATTACK_ENERGY * attacks + DEFEND_ENERGY * defends - SPECIAL_COST * casts, FULL
        ),
        guarded=defends,
        afflicted=(actor.afflicted - 1) * suffers,
    )
    return after, hit
