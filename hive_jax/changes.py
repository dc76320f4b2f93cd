"""The changes of state that make the saliency maps of the hero and of the swarm."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from hive_jax.maps import CELLS, SIZE, Board, Cell, Place, make_board
from hive_jax.state import HiveState
from policy_jax.batching import take
from policy_jax.grid import bitboard
from policy_jax.render.viewing import Change


def place(cell: Cell) -> Place:
    return int(cell.row), int(cell.column)


def _with_fight(state: HiveState, **fields: Any) -> HiveState:
    return state._replace(fight=state.fight._replace(**fields))


@jax.jit
def _with_each_cell_flipped(board: Board) -> Board:
    floors = bitboard.unpack(board.floor, CELLS)[None] ^ np.eye(CELLS, dtype=bool)
    return jax.vmap(lambda floor: make_board(floor, board.gem, board.exit))(floors)


def _walls(state: HiveState) -> Iterator[Change]:
    """Opens each wall, and walls up each empty cell unless that cuts off the gem or the exit."""
    board, fight = state.board, state.fight
    is_floor = bitboard.unpack_on_host(board.floor, CELLS)
    taken = {int(cell.flat) for cell in (fight.hero, board.gem, board.exit)}
    taken |= {int(monster.cell.flat) for monster in fight.monsters if monster.alive}
    flipped = jax.device_get(_with_each_cell_flipped(board))
    cut_off = (flipped.to_go[:, 1] == 0) & (board.to_go[1] > 0)
    for cell in range(CELLS):
        if cell not in taken and not cut_off[cell, [fight.hero.flat, board.gem.flat]].any():
            text = "put a wall" if is_floor[cell] else "remove the wall"
            yield Change(text, state._replace(board=take(flipped, cell)), divmod(cell, SIZE))


def _monsters(state: HiveState, verb: str) -> Iterator[Change]:
    monsters = state.fight.monsters
    for index, monster in enumerate(monsters):
        if monster.alive:
            others = *monsters[:index], monster._replace(health=0 * monster.health), *monsters[index + 1 :]
            changed = _with_fight(state, monsters=others)
            yield Change(f"{verb} monster {index}", changed, place(monster.cell), f"monster {index}")


def _supplies(state: HiveState) -> Iterator[Change]:
    fight = state.fight
    if fight.hp > 1:
        yield Change("halve the hero's HP", _with_fight(state, hp=fight.hp // 2), target="hp")
    if fight.ammo:
        yield Change("take away the ammo", _with_fight(state, ammo=0 * fight.ammo), target="ammo")


def hero_changes(state: HiveState) -> Iterator[Change]:
    yield from _monsters(state, "hide")
    toggled = _with_fight(state, has_gem=~state.fight.has_gem)
    if state.fight.has_gem:
        yield Change("put the gem back", toggled, place(state.board.gem), "carried gem")
    else:
        yield Change("give the hero the gem", toggled, place(state.board.gem), "gem")
    yield from _supplies(state)
    yield from _walls(state)


def _hero_hidden(state: HiveState) -> HiveState:
    """On the floor that is furthest from every monster, and with no trace of where it was seen."""
    cells = Cell(*np.divmod(np.arange(CELLS, dtype=np.int16), SIZE))  # type: ignore[arg-type]
    nearest = np.min([cells.distance(monster.cell) for monster in state.fight.monsters if monster.alive], 0)
    furthest = np.argmax(nearest * bitboard.unpack_on_host(state.board.floor, CELLS))
    return _with_fight(state, hero=take(cells, furthest))._replace(has_target=np.False_)  # type: ignore[arg-type]


def swarm_changes(state: HiveState) -> Iterator[Change]:
    if any(monster.alive for monster in state.fight.monsters):
        yield Change("hide the hero", _hero_hidden(state), place(state.fight.hero), "hero")
    yield from _monsters(state, "remove")
    memory = state.memory
    if memory is not None and memory.found_gem and not memory.gem_taken:
        forgotten = state._replace(memory=memory._replace(found_gem=~memory.found_gem))
        yield Change("forget the gem", forgotten, place(state.board.gem), "gem")
    yield from _supplies(state)
    yield from _walls(state)
