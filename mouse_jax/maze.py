"""The maze, and the look-up tables built from it. A cell is `row * 11 + column`."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Bool, Int, UInt8

from mousehive_core.errors import UserError
from policy_jax.grid import paths
from policy_jax.grid.text import find, find_one, load_grid, read_rows

SIZE = 11
CELLS = SIZE * SIZE
GONE = CELLS  # where an eaten moving cheese is: a cell that leads nowhere
OFFSETS = ((-1, 0), (1, 0), (0, -1), (0, 1))  # up, down, left, right; `direction ^ 1` reverses
SYMBOLS = "#.M01CABX"


@dataclass(frozen=True)
class Maze:
    """An 11x11 maze, one string a row.

    `#` is a wall and `.` floor. `M` is the mouse's start, `0` and `1` the cats', and `C` a still big cheese.
    The first moving cheese may start on any `A` and the second on any `B` (`X` is both), in different rows.
    Every floor cell but the mouse's start holds a small cheese.
    """

    rows: tuple[str, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "rows", tuple(read_rows("\n".join(self.rows), SIZE, SYMBOLS)))
        start = find_one(self.rows, "M", "mouse")
        for cat in "01":
            find_one(self.rows, cat, f"cat {cat}")
        cut_off = np.argwhere(self.floor & (paths.distances(self.floor, start) == paths.UNREACHABLE))
        if len(cut_off):
            row, column = cut_off[0] + 1
            raise UserError(f"the maze is disconnected: the mouse cannot reach row {row}, cell {column}")
        if not len(self.moving_cheese_starts):
            raise UserError("the moving cheeses need an A and a B in different rows to start on")

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls(tuple(text.splitlines()))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        return load_grid(path, cls.from_text)

    def cells(self, symbols: str) -> list[int]:
        return [row * SIZE + column for row, column in find(self.rows, symbols)]

    def mask(self, symbols: str) -> Bool[np.ndarray, "121"]:
        return np.isin(list("".join(self.rows)), list(symbols))

    @cached_property
    def floor(self) -> Bool[np.ndarray, "11 11"]:
        return ~self.mask("#").reshape(SIZE, SIZE)

    @cached_property
    def mouse_start(self) -> int:
        return self.cells("M")[0]

    @cached_property
    def cat_starts(self) -> tuple[int, int]:
        return self.cells("0")[0], self.cells("1")[0]

    @cached_property
    def moving_cheese_starts(self) -> UInt8[np.ndarray, "pairs 2"]:
        pairs = [(a, b) for a in self.cells("AX") for b in self.cells("BX") if a // SIZE != b // SIZE]
        return np.array(pairs, np.uint8)

    @cached_property
    def next_cell(self) -> UInt8[np.ndarray, "122 4"]:
        """Where a step leads: the same cell at a wall or the edge."""
        table = np.repeat(np.arange(CELLS + 1, dtype=np.uint8)[:, None], 4, axis=1)
        padded = np.pad(self.floor, 1)
        for row, column in np.argwhere(self.floor):
            for direction, (down, right) in enumerate(OFFSETS):
                if padded[row + down + 1, column + right + 1]:
                    table[row * SIZE + column, direction] = (row + down) * SIZE + column + right
        return table

    @cached_property
    def is_open(self) -> Bool[np.ndarray, "122 4"]:
        return self.next_cell != np.arange(CELLS + 1)[:, None]

    @cached_property
    def junctions(self) -> Bool[np.ndarray, "121"]:
        return self.is_open[:CELLS].sum(1) >= 3

    @cached_property
    def dead_ends(self) -> Bool[np.ndarray, "121"]:
        return self.is_open[:CELLS].sum(1) == 1

    @cached_property
    def distances(self) -> Int[np.ndarray, "121 121"]:
        """Fewest moves between two cells; `paths.UNREACHABLE` if either is a wall."""
        table = np.full((CELLS, CELLS), paths.UNREACHABLE)
        for cell in np.flatnonzero(self.floor):
            table[cell] = paths.distances(self.floor, divmod(int(cell), SIZE)).ravel()
        return table


LEVEL_3 = Maze(
    (
        "A...#.#...B",
        "A##.#C#.##B",
        "A.0.......B",
        "A#.##.##.#B",
        "A#.##.##.#B",
        "A#...1...#B",
        "A###.#.###B",
        "A....C....B",
        "###.###.###",
        "....###....",
        ".##.....##M",
    )
)
