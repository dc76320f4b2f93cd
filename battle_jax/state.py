"""The state of one duel."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float, Int

from battle_jax.rules import Fighter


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
