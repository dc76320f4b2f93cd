"""What the hero sees, as a 10x10 picture with eight channels."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hive_jax.maps import CELLS, SIZE, Cell, every_cell
from hive_jax.rules import Rules
from hive_jax.state import HiveState, in_view
from policy_jax.checks import check_one_game
from policy_jax.grid import bitboard

HERO, MONSTERS, GEM, EXIT, WALLS, HP, AMMO, FOG = range(8)


def observe(state: HiveState, rules: Rules) -> Float[Array, "10 10 8"]:
    check_one_game(state)
    fight, board = in_view(rules, state.fight), state.board
    grid = every_cell()

    def at(cell: Cell) -> Array:
        return grid.flat == cell.flat

    channels = (
        state.visits / rules.max_turns + at(fight.hero),
        sum(at(monster.cell) * monster.health for monster in fight.monsters) / rules.monster_health,
        at(board.gem) & ~fight.has_gem,
        at(board.exit),
        ~bitboard.unpack(board.floor, CELLS),
        fight.hp / rules.hp,
        fight.ammo / max(rules.ammo, 1),
        grid.distance(fight.hero) > rules.vision,
    )
    return jnp.stack(jnp.broadcast_arrays(*channels), -1, dtype=jnp.float32).reshape(SIZE, SIZE, -1)


def bounds(rules: Rules) -> tuple[Float[np.ndarray, "8"], Float[np.ndarray, "8"]]:
    """The least and the most that each channel can be."""
    low, high = np.zeros(FOG + 1), np.ones(FOG + 1)
    rounding = 1 + 1e-6  # room for that of float32
    high[HERO] = ((rules.max_turns + 1) / rules.max_turns + 1) * rounding
    low[HP] = min(1 - rules.damage * len(rules.layout.monsters), 0) / rules.hp * rounding  # all strike the last point
    return low, high
