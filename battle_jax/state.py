"""The duel's numbers and its state, what a fighter's turn does to it, and what the AI sees of it."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mousehive_core.battle import feature_values, scaled
from policy_jax.checks import check_one_game

ATTACK, DEFEND, SPECIAL = range(3)
FULL, ROUNDS = 100, 20  # health and energy; the length of a duel
ATTACK_DAMAGE, SPECIAL_DAMAGE, LUCK = 11, 20, 4  # a hit is off by up to LUCK either way
SPECIAL_COST, DEFEND_ENERGY, ATTACK_ENERGY = 40, 25, 5
AFFLICTION_TURNS, BURN_DAMAGE, WEAKNESS = 2, 3, 3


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
    """A SPECIAL without the energy for it does nothing, as does any number that is not an action.

    It broadcasts, so the search runs it on whole plies.
    """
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


class BattleState(NamedTuple):
    """`round` counts from 1 and stays at the last one played; `reply` is the opponent's latest action."""

    ai: Fighter
    player: Fighter
    round: Int[Array, ""]
    reply: Int[Array, ""]
    won: Bool[Array, ""]
    invalid: Bool[Array, ""]
    reward: Float[Array, ""]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]


def _side(fighter: Fighter) -> dict[str, Array]:
    return fighter._asdict() | {"status": fighter.status}


def observe(state: BattleState) -> Float[Array, "7"]:
    """The seven numbers that the battle AI sees, scaled as the Pi's service scales them."""
    check_one_game(state)
    values = feature_values(_side(state.player), _side(state.ai), state.round)
    return jnp.stack(scaled([jnp.asarray(value, jnp.float32) for value in values]))
