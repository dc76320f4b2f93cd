"""How the hive game looks, and the changes of state that make its saliency maps.

What the player cannot see is marked as hidden: only a watcher sees it.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Int, Key

from hive_jax.maps import CELLS, OFFSETS, SIZE, Board, Cell, Place, every_cell, make_board
from hive_jax.rules import Rules
from hive_jax.state import ACTIONS, FIRE, INTERACT, STAY, STEPS, Fight, HiveState, hero_tries, in_view
from hive_jax.swarm import is_spotted, swarm_obeys
from policy_jax.batching import take
from policy_jax.grid import bitboard
from policy_jax.grid.bitboard import unpack_on_host
from policy_jax.render.scene import Bar, Look, Path, Piece, Scene, Shape, as_cells, ellipse, pair, polygon
from policy_jax.render.viewing import Button, Change, View, ending_text, numbered

BLUE, RED, PURPLE, GREEN, DARK, WHITE = "#3d8bfd", "#e5383b", "#b565f0", "#2fb56b", "#1b1e27", "#f4f6fb"

HERO = (
    ellipse("#2563c4", 0.5, 0.76, 0.33, 0.18),
    ellipse(BLUE, 0.5, 0.43, 0.31, 0.32),
    ellipse(DARK, 0.5, 0.45, 0.23, 0.14),
    *pair(ellipse("#9be7ff", 0.41, 0.45, 0.04, 0.06)),
)
MONSTER = (
    *pair(polygon("#ffb3a7", (0.22, 0.36), (0.13, 0.06), (0.4, 0.22))),
    ellipse(RED, 0.5, 0.48, 0.34, 0.31),
    polygon(RED, (0.16, 0.48), (0.84, 0.48), (0.84, 0.9), (0.67, 0.77), (0.5, 0.9), (0.33, 0.77), (0.16, 0.9)),
    *pair(polygon(WHITE, (0.25, 0.38), (0.46, 0.47), (0.43, 0.56), (0.28, 0.54))),
    *pair(ellipse(DARK, 0.38, 0.5, 0.04)),
)
GEM = (
    polygon(PURPLE, (0.3, 0.2), (0.7, 0.2), (0.87, 0.42), (0.5, 0.87), (0.13, 0.42)),
    polygon("#d9aefc", (0.3, 0.2), (0.7, 0.2), (0.87, 0.42), (0.13, 0.42)),
    polygon("#9340d6", (0.36, 0.42), (0.64, 0.42), (0.5, 0.87)),
)
SIGHTING = (ellipse("#8fb4ee", 0.5, 0.5, 0.3), ellipse("#4c5673", 0.5, 0.5, 0.22), ellipse("#8fb4ee", 0.5, 0.5, 0.08))
EXIT = (
    polygon(GREEN, (0.1, 0.1), (0.9, 0.1), (0.9, 0.9), (0.1, 0.9)),
    polygon(WHITE, (0.22, 0.42), (0.5, 0.42), (0.5, 0.25), (0.8, 0.5), (0.5, 0.75), (0.5, 0.58), (0.22, 0.58)),
)


def _small_gem(corner: float) -> tuple[Shape, ...]:
    return tuple(
        shape._replace(points=tuple((round(corner + x / 2, 3), round(corner + y / 2, 3)) for x, y in shape.points))
        for shape in GEM
    )


# A symbol that map files also use means the same here.
LEGEND = {
    "hero": Look("hero", "H", BLUE, shapes=HERO),
    "monster": Look("monster", "&", RED, shapes=MONSTER),
    "gem": Look("gem", "G", PURPLE, shapes=GEM),
    "carried gem": Look("", "H", PURPLE, shapes=_small_gem(0.5)),
    "gem underfoot": Look("", "G", PURPLE, shapes=_small_gem(-0.06)),
    "exit": Look("exit", "E", GREEN, shapes=EXIT),
    "wall": Look("wall", "#", "#8391b8", "#5b6b9e"),
    "floor": Look("in view", ".", "#364057", "#f7f5ee"),
    "fog": Look("fog", "~", "#1b1f2a", "#cfd2da"),
    "wall in fog": Look("", "#", "#4c5673", "#7c86a6"),
    "step": Look("step", "+", "#4fe0b0", "#0e9f74"),
    "shot": Look("shot", "!", "#ffd166", "#d98a00"),
    "health": Look("", "=", GREEN),
    "ammo": Look("", "=", "#ffd166", "#d98a00"),
}
SWARM_LEGEND = {key: look for key, look in LEGEND.items() if key != "shot"} | {
    "last seen": Look("hero last seen", "?", "#8fb4ee", shapes=SIGHTING),
    "floor": LEGEND["floor"]._replace(name="explored"),
    "fog": LEGEND["fog"]._replace(name="unexplored"),
    "wall in fog": LEGEND["wall in fog"]._replace(hidden_as="fog"),  # unlike the hero, the swarm has no map
}


class _Sight(NamedTuple):
    is_spotted: Bool[Array, ""]
    is_spotted_from_view: Bool[Array, ""]
    hero_fog: Bool[Array, "100"]


@jax.jit(static_argnums=0)
def _sight(rules: Rules, fight: Fight) -> _Sight:
    hero_fog = every_cell().distance(fight.hero) > rules.vision
    return _Sight(is_spotted(rules, fight), is_spotted(rules, in_view(rules, fight)), hero_fog)


@jax.jit(static_argnums=0)
def _is_legal_as_seen(rules: Rules, board: Board, fight: Fight, action: Int[Array, ""]) -> Bool[Array, ""]:
    return hero_tries(rules, board, in_view(rules, fight), action)[1]


_hero_tries = jax.jit(hero_tries, static_argnums=0)
_swarm_obeys = jax.jit(swarm_obeys, static_argnums=0)


def _step_arrow(before: Cell, after: Cell) -> Path:
    return Path("step", tuple(dict.fromkeys((place(before), place(after)))))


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
            yield Change(f"{verb} the monster", changed, place(monster.cell), f"monster {index}")


def _supplies(state: HiveState) -> Iterator[Change]:
    fight = state.fight
    if fight.hp > 1:
        yield Change("halve the hero's HP", _with_fight(state, hp=fight.hp // 2), target="hp")
    if fight.ammo:
        yield Change("take away the ammo", _with_fight(state, ammo=0 * fight.ammo), target="ammo")


def _hero_hidden(state: HiveState) -> HiveState:
    """On the floor that is furthest from every monster, and with no trace of where it was seen."""
    cells = Cell(*np.divmod(np.arange(CELLS, dtype=np.int16), SIZE))  # type: ignore[arg-type]
    nearest = np.min([cells.distance(monster.cell) for monster in state.fight.monsters if monster.alive], 0)
    furthest = np.argmax(nearest * bitboard.unpack_on_host(state.board.floor, CELLS))
    return _with_fight(state, hero=take(cells, furthest))._replace(has_target=np.False_)  # type: ignore[arg-type]


def _blows(before: Fight, after: Fight) -> tuple[list[str], list[str]]:
    """What the hero's shot did, and what the monsters' strikes did. Both sides know of both."""
    pairs = zip(before.monsters, after.monsters, strict=True)
    hit = [new for old, new in pairs if new.health < old.health]
    shots = [f"The hero {'shot' if monster.alive else 'killed'} a monster." for monster in hit]
    loss = int(before.hp) - max(int(after.hp), 0)
    return shots, [f"The hero was hit, and lost {loss} HP."] if loss else []


def _obstacle(state: HiveState, cell: Place) -> str:
    """For a cell on which a step does not end."""
    if not 0 <= min(cell) <= max(cell) < SIZE:
        return "The map ends there."
    if cell == place(state.fight.hero):
        return "The hero is in the way. A monster that stays beside it strikes."
    is_floor = unpack_on_host(state.board.floor, CELLS).reshape(SIZE, SIZE)[cell]
    return "A monster is in the way." if is_floor else "A wall is in the way."


def _neighbour(cell: Cell, direction: int) -> Place:
    down, right = OFFSETS[direction].tolist()
    return int(cell.row) + down, int(cell.column) + right


def _is_on_gem(state: HiveState) -> bool:
    return not state.fight.has_gem and place(state.fight.hero) == place(state.board.gem)


class HiveView(View):
    """The board as the hero knows it."""

    fps = 2.5
    token_names = numbered(ACTIONS)
    legend = LEGEND
    player = "hero", "the hero"
    owner = ""  # of the bars

    def events(
        self, state: HiveState, action: Int[np.ndarray, "1"], key: Key[Array, ""], after: HiveState
    ) -> list[str]:
        shots, strikes = _blows(state.fight, after.fight)
        deeds = {
            "The hero could not do that, and lost the turn.": after.invalid,
            "The hero stands on the gem, and has yet to take it.": _is_on_gem(after),
            "The hero took the gem.": after.fight.has_gem and not state.fight.has_gem,
            "The exit opens only with the gem.": place(after.fight.hero) == place(after.board.exit) and not after.won,
            "The hero escaped with the gem.": after.won,
        }
        return [*shots, *(text for text, has_happened in deeds.items() if has_happened), *strikes]

    def button(self, state: HiveState, draft: Sequence[int], token: int) -> Button:
        rules, fight, label = self.game.rules, state.fight, super().button(state, draft, token).label
        if token == INTERACT:
            return Button("Take the gem" if _is_on_gem(state) else "Wait")
        if _is_legal_as_seen(rules, state.board, fight, np.int32(token)):
            return Button(label)
        if token == FIRE:
            return Button(
                label, f"No monster is in view within {rules.range} cells." if fight.ammo else "No ammo is left."
            )
        return Button(label, _obstacle(state, _neighbour(fight.hero, token)))

    def changes(self, state: HiveState) -> Iterable[Change]:
        yield from _monsters(state, "hide")
        toggled = _with_fight(state, has_gem=~state.fight.has_gem)
        if state.fight.has_gem:
            yield Change("put the gem back", toggled, place(state.board.gem), "carried gem")
        else:
            yield Change("give the hero the gem", toggled, place(state.board.gem), "gem")
        yield from _supplies(state)
        yield from _walls(state)

    def paths(self, state: HiveState, action: Int[np.ndarray, "1"]) -> tuple[Path, ...]:
        fight = state.fight
        after, is_legal = jax.device_get(_hero_tries(self.game.rules, state.board, fight, np.int32(action[0])))
        if is_legal and action[0] == FIRE:
            hit = (old for old, new in zip(fight.monsters, after.monsters, strict=True) if new.health < old.health)
            return (Path("shot", (place(fight.hero), place(next(hit).cell))),)
        return (_step_arrow(fight.hero, after.hero if is_legal else fight.hero),)

    def _unseen(self, state: HiveState, sight: _Sight) -> tuple[Bool[np.ndarray, "100"], set[str]]:
        """The cells in the fog, and the ids of the hidden pieces."""
        monsters = enumerate(state.fight.monsters)
        return np.asarray(sight.hero_fog), {f"monster {i}" for i, m in monsters if sight.hero_fog[m.cell.flat]}

    def scene(self, state: HiveState) -> Scene:
        rules, fight, board = self.game.rules, state.fight, state.board
        sight = jax.device_get(_sight(rules, fight))
        fog, hidden = self._unseen(state, sight)
        is_floor = unpack_on_host(board.floor, CELLS)
        cells = np.select([is_floor & fog, is_floor, fog], ["fog", "floor", "wall in fog"], "wall")

        pieces = [Piece("exit", "exit", *place(board.exit))]
        fighters = [
            Piece(f"monster {index}", "monster", *place(monster.cell), str(monster.health))
            for index, monster in enumerate(fight.monsters)
            if monster.alive
        ]
        fighters.append(Piece("hero", "hero", *place(fight.hero)))
        if self._shows_gem(state):
            covered = {(piece.row, piece.column) for piece in fighters if piece.id not in hidden}
            pieces.append(Piece("gem", "gem underfoot" if place(board.gem) in covered else "gem", *place(board.gem)))
        pieces += [*self._sightings(state, sight), *fighters]
        if fight.has_gem:
            pieces.append(Piece("carried gem", "carried gem", *place(fight.hero)))
        return Scene(
            self.legend,
            as_cells(cells.reshape(SIZE, SIZE)),
            tuple(piece._replace(hidden=piece.id in hidden) for piece in pieces),
            bars=(
                Bar("hp", "health", f"{self.owner}HP", max(int(fight.hp), 0), rules.hp),
                Bar("ammo", "ammo", f"{self.owner}ammo", int(fight.ammo), rules.ammo),
            ),
            status=(("turn", f"{state.turn}/{self.game.max_turns}"), ("gem", self._gem_status(state))),
            banner=ending_text(self.game, state) or self._alarm(sight),
        )

    def _alarm(self, sight: _Sight) -> str:
        """A monster may see further than the hero does."""
        return "SPOTTED" if sight.is_spotted_from_view else ""

    def _sightings(self, state: HiveState, sight: _Sight) -> list[Piece]:
        return []

    def _shows_gem(self, state: HiveState) -> bool:
        return not state.fight.has_gem

    def _gem_status(self, state: HiveState) -> str:
        return "carried" if state.fight.has_gem else "not taken"


class SwarmView(HiveView):
    """The board as the swarm knows it."""

    token_names = numbered(STEPS)
    legend = SWARM_LEGEND
    player = "monster", "the monsters"
    owner = "hero's "

    def events(
        self, state: HiveState, action: Int[np.ndarray, " monsters"], key: Key[Array, ""], after: HiveState
    ) -> list[str]:
        assert state.memory is not None and after.memory is not None
        shots, strikes = _blows(state.fight, after.fight)
        saw, sees = (bool(_sight(self.game.rules, each.fight).is_spotted) for each in (state, after))
        news = {
            "The swarm found the gem.": after.memory.found_gem and not state.memory.found_gem,
            "The swarm has spotted the hero.": sees and not saw,
            "The swarm has lost sight of the hero.": saw and not sees and not after.terminated,
            "The hero has taken the gem.": after.memory.gem_taken and not state.memory.gem_taken,
            "The hero escaped with the gem.": after.won,
        }
        return [*strikes, *shots, *(text for text, has_happened in news.items() if has_happened)]

    def button(self, state: HiveState, draft: Sequence[int], token: int) -> Button:
        """`draft` holds the steps of the living monsters before this one."""
        label, monsters = self.token_names[token].capitalize(), state.fight.monsters
        living = [index for index, monster in enumerate(monsters) if monster.alive]
        if token == STAY or not self.game.rules.monster_vision:  # a blind monster cannot tell what would block it
            return Button(label)
        if not living:
            return Button(label, "No monster is left to move.")
        steps, mover = np.full(len(monsters), STAY, np.int32), living[len(draft)]
        steps[living[: len(draft) + 1]] = *draft, token
        goal = _neighbour(monsters[mover].cell, token)
        after = jax.device_get(_swarm_obeys(self.game.rules, state, steps))
        return Button(label, "" if place(after.monsters[mover].cell) == goal else _obstacle(state, goal))

    def changes(self, state: HiveState) -> Iterable[Change]:
        if any(monster.alive for monster in state.fight.monsters):
            yield Change("hide the hero", _hero_hidden(state), place(state.fight.hero), "hero")
        yield from _monsters(state, "remove")
        memory = state.memory
        if memory is not None and memory.found_gem and not memory.gem_taken:
            forgotten = state._replace(memory=memory._replace(found_gem=~memory.found_gem))
            yield Change("forget the gem", forgotten, place(state.board.gem), "gem")
        yield from _supplies(state)
        yield from _walls(state)

    def paths(self, state: HiveState, action: Int[np.ndarray, " monsters"]) -> tuple[Path, ...]:
        after = jax.device_get(_swarm_obeys(self.game.rules, state, np.asarray(action, np.int32)))
        moves = zip(state.fight.monsters, after.monsters, strict=True)
        return tuple(_step_arrow(old.cell, new.cell) for old, new in moves if old.alive)

    def _unseen(self, state: HiveState, sight: _Sight) -> tuple[Bool[np.ndarray, "100"], set[str]]:
        memory = state.memory
        assert memory is not None
        is_known = {
            "hero": sight.is_spotted,
            "carried gem": sight.is_spotted,
            "gem": memory.found_gem,
            "exit": memory.explored[state.board.exit.flat],
        }
        return ~np.asarray(memory.explored), {piece for piece, known in is_known.items() if not known}

    def _alarm(self, sight: _Sight) -> str:
        return "HERO IN SIGHT" if sight.is_spotted else ""

    def _sightings(self, state: HiveState, sight: _Sight) -> list[Piece]:
        is_lost = state.has_target and not sight.is_spotted
        return [Piece("last seen", "last seen", *place(state.target))] if is_lost else []

    def _shows_gem(self, state: HiveState) -> bool:
        """A gem that was taken unseen stays where the swarm remembers it."""
        assert state.memory is not None
        return not state.fight.has_gem or bool(state.memory.found_gem and not state.memory.gem_taken)

    def _gem_status(self, state: HiveState) -> str:
        assert state.memory is not None
        return "taken" if state.memory.gem_taken else "found" if state.memory.found_gem else "not found"
