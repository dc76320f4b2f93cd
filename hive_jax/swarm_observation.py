"""What the swarm sees and remembers, as a 10x10 picture, and a guess at the rest."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Key

from hive_jax import observation
from hive_jax.maps import CELLS, SIZE, Cell, every_cell, make_board
from hive_jax.rules import Rules
from hive_jax.state import HiveState, Memory, one_visit
from hive_jax.swarm import is_spotted, sees
from mousehive_core.errors import UserError
from policy_jax.batching import select
from policy_jax.checks import check_one_game, one_key
from policy_jax.grid import bitboard

HERO, TARGET, GEM, EXIT, WALLS, EXPLORED, MONSTERS, HP, AMMO, GEM_TAKEN, TURN, FIRST_MONSTER = range(12)


def channels(rules: Rules) -> int:
    return FIRST_MONSTER + len(rules.layout.monsters)


def _memory(state: HiveState) -> Memory:
    check_one_game(state)
    if state.memory is None:
        raise UserError("this state is of the hero's plain game, which keeps no memory for the swarm")
    return state.memory


def _at(cell: Cell) -> Bool[Array, "100"]:
    return every_cell().flat == cell.flat


def observe(state: HiveState, rules: Rules) -> Float[Array, "10 10 channels"]:
    """The swarm knows the hero's HP and ammo, since it dealt every strike and took every shot."""
    memory, fight, board = _memory(state), state.fight, state.board
    planes = (
        _at(fight.hero) & is_spotted(rules, fight),
        _at(state.target) & state.has_target,
        _at(board.gem) & memory.found_gem & ~memory.gem_taken,
        _at(board.exit) & memory.explored,
        ~bitboard.unpack(board.floor, CELLS) & memory.explored,
        memory.explored,
        sum(_at(monster.cell) * monster.health for monster in fight.monsters) / rules.monster_health,
        fight.hp / rules.hp,
        fight.ammo / max(rules.ammo, 1),
        memory.gem_taken,
        state.turn / rules.max_turns,
        *(_at(monster.cell) & monster.alive for monster in fight.monsters),
    )
    return jnp.stack(jnp.broadcast_arrays(*planes), -1, dtype=jnp.float32).reshape(SIZE, SIZE, -1)


def bounds(rules: Rules) -> tuple[Float[np.ndarray, " channels"], Float[np.ndarray, " channels"]]:
    low, high = np.zeros(channels(rules)), np.ones(channels(rules))
    low[HP] = observation.bounds(rules)[0][observation.HP]
    return low, high


def imagine(state: HiveState, rules: Rules, key: Key[Array, ""]) -> HiveState:
    """A state with the same observation. A new board supplies what is unexplored, and an unseen hero is anywhere."""
    memory, fight, board = _memory(state), state.fight, state.board
    board_key, *keys = jax.random.split(one_key(key), 4)
    other, unexplored = rules.board(board_key), ~memory.explored
    floor = jnp.where(memory.explored, bitboard.unpack(board.floor, CELLS), bitboard.unpack(other.floor, CELLS))

    def guess(key: Key[Array, ""], possible: Bool[Array, "100"], likely: Bool[Array, "100"]) -> Cell:
        scores = jax.random.uniform(key, (CELLS,), jnp.float32) + (4 * possible + 2 * likely + floor)
        return Cell.of(divmod(scores.argmax(), SIZE))

    gem = select(memory.found_gem & ~memory.gem_taken, board.gem, guess(keys[0], unexplored, _at(other.gem)))
    found_exit = (_at(board.exit) & memory.explored).any()
    exit = select(found_exit, board.exit, guess(keys[1], unexplored, _at(other.exit)))
    could_hide = ~sees(rules, fight, every_cell()) & (floor | unexplored)
    hero = select(is_spotted(rules, fight), fight.hero, guess(keys[2], could_hide, floor))
    # A gem that is nowhere to be found has been taken.
    has_gem = memory.gem_taken | (~memory.found_gem & ~unexplored.any())
    floor |= (_at(gem) | _at(exit) | _at(hero)) & unexplored
    return state._replace(
        board=make_board(floor, gem, exit),
        fight=fight._replace(hero=hero, has_gem=has_gem),
        visits=one_visit(hero),
        target=select(state.has_target, state.target, hero),
    )
