"""Fixed and user-written maps, random ones, and the path lengths on each."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, Key, UInt8

from mousehive_core.errors import UserError
from policy_jax.grid import bitboard, paths
from policy_jax.grid.bitboard import Bitboard
from policy_jax.grid.text import cell_text, find, find_one, load_grid, read_rectangle
from policy_jax.randomness import below, random_word, stream

SIZE = 10
CELLS = SIZE * SIZE
MAX_MONSTERS = 6
SYMBOLS = "#.HGE012345"
OFFSETS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1), (0, 0)], np.int16)  # north, east, south, west, stay
WALL_ROWS = np.array([1, 3, 5, 7])

Place = tuple[int, int]


class Cell(NamedTuple):
    row: Int[Array, "..."]
    column: Int[Array, "..."]

    @classmethod
    def of(cls, place: tuple[ArrayLike, ArrayLike]) -> Self:
        return cls(*(jnp.asarray(value, jnp.int16) for value in place))

    @property
    def flat(self) -> Int[Array, "..."]:
        return self.row * SIZE + self.column

    def distance(self, other: "Cell") -> Int[Array, "..."]:
        return abs(self.row - other.row) + abs(self.column - other.column)

    def towards(self, direction: Int[ArrayLike, "..."]) -> "Cell":
        """The neighbour in direction 0-3; any other number stays."""
        north, east, south, west = (jnp.asarray(direction == way, self.row.dtype) for way in range(4))
        return Cell(self.row + south - north, self.column + east - west)


def every_cell() -> Cell:
    return Cell.of(divmod(np.arange(CELLS), SIZE))


@dataclass(frozen=True)
class Map:
    """A 10x10 map. Places are (row, column) from the top left."""

    walls: tuple[Place, ...]
    hero: Place
    gem: Place
    exit: Place
    monsters: tuple[Place, ...]

    def __post_init__(self) -> None:
        for place in *self.walls, self.hero, self.gem, self.exit, *self.monsters:
            if not 0 <= min(place) <= max(place) < SIZE:
                raise UserError(f"{place} is off the grid: rows and columns run from 0 to {SIZE - 1}")
        if not 1 <= len(self.monsters) <= MAX_MONSTERS:
            raise UserError(f"there must be 1 to {MAX_MONSTERS} monsters, not {len(self.monsters)}")
        starts = self.hero, *self.monsters
        for index, place in enumerate(starts):
            if place in self.walls or place in starts[:index]:
                raise UserError(f"nobody can start at {place}: it is a wall, or someone else starts there")
        steps = paths.distances(self.floor, self.hero)
        for name, place in ("gem", self.gem), ("exit", self.exit):
            if steps[place] == paths.UNREACHABLE:
                raise UserError(f"the map is disconnected: the hero cannot reach the {name} at {cell_text(*place)}")

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Reads `#` wall, `.` floor, `H` hero, `G` gem, `E` exit, and monsters 0-5, which act in that order."""
        rows = tuple(read_rectangle(text, SIZE, SIZE, SYMBOLS))
        places = (find_one(rows, name[0].upper(), name) for name in ("hero", "gem", "exit"))
        monsters = (find_one(rows, digit, f"monster {digit}") for digit in "012345" if digit in "".join(rows))
        return cls(tuple(find(rows, "#")), next(places), next(places), next(places), tuple(monsters))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Reads a map file."""
        return load_grid(path, cls.from_text)

    @property
    def floor(self) -> Bool[np.ndarray, "10 10"]:
        return np.array([place not in self.walls for place in np.ndindex(SIZE, SIZE)]).reshape(SIZE, SIZE)


DEFAULT_MAP = Map.from_text("""
    H.........
    ..##...#..
    .......G..
    .#..##..#.
    ..........
    ..##.0.##.
    ......1...
    ..2.##.#..
    ..........
    .........E
""")


class Board(NamedTuple):
    """What stays the same throughout one game.

    Attributes:
        to_go: for each cell, the actions that victory takes from there without the gem, and with it.
    """

    floor: Bitboard
    gem: Cell
    exit: Cell
    to_go: UInt8[Array, "2 100"]

    def is_floor(self, cell: Cell) -> Bool[Array, "..."]:
        # A row off the grid gives an index that no floor has, but a column would wrap around.
        return bitboard.contains(self.floor, cell.flat) & (cell.column >= 0) & (cell.column < SIZE)


def make_board(floor: Bool[ArrayLike, "10 10"], gem: Cell, exit: Cell) -> Board:
    cells = bitboard.pack(floor)
    to_gem, to_exit = jax.vmap(lambda goal: bitboard.path_lengths(cells, goal, SIZE))(jnp.stack([gem.flat, exit.flat]))
    return Board(cells, gem, exit, jnp.stack([to_gem + 1 + to_exit[gem.flat], to_exit]))


def random_board(key: Key[Array, ""], starts: tuple[Place, ...]) -> Board:
    """Every other row has walls and at least one gap, so all floor is connected."""
    seed = random_word(key)
    draws = below(stream(seed, jnp.arange(len(WALL_ROWS) * (SIZE + 1))), SIZE).reshape(-1, SIZE + 1)
    walls = (draws[:, :SIZE] < 3) & (np.arange(SIZE)[None] != draws[:, SIZE:])
    floor = jnp.ones((SIZE, SIZE), bool).at[1:8:2].set(~walls)
    floor |= np.isin(np.arange(CELLS), [row * SIZE + column for row, column in starts]).reshape(SIZE, SIZE)
    gem_row, gem_column, exit_column = (below(stream(seed, draws.size + i), n) for i, n in enumerate((2, 5, 5)))
    return make_board(floor, Cell.of((2 * gem_row, 5 + gem_column)), Cell.of((9, 5 + exit_column)))
