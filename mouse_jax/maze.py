"""One maze on the host: its text, its checks, and look-up tables."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jaxtyping import Bool, Int, UInt, UInt8

from mouse_jax.layout import MAX_SIZE, MIN_SIZE, Layout, check_layout
from mousehive_core.errors import UserError
from mousehive_core.files import atomic
from policy_jax.grid import paths
from policy_jax.grid.text import find, find_one, load_grid, read_rectangle

SIZE = 11  # the card's; a smaller maze is padded to it with walls
CELLS = SIZE * SIZE
GONE = CELLS  # `Board.gone` at that size
OFFSETS = ((-1, 0), (1, 0), (0, -1), (0, 1))  # up, down, left, right; `direction ^ 1` reverses
CATS, MOVING_CHEESES = "012345", ("AX", "BX", "D", "E", "F")
SYMBOLS = f"#.M{CATS}CABXDEF"


def cell_type(size: int) -> np.dtype:
    """The narrowest that holds a board's cells, and a row more."""
    return np.min_scalar_type(size**2 + size)


@dataclass(frozen=True)
class Maze:
    """A rectangular maze, one string a row, with sides of 5 to 21.

    `#` is a wall and `.` floor. `M` is the mouse's start, `0` to `5` the cats', and `C` a still big cheese.
    The first moving cheese may start on any `A` and the second on any `B` (`X` is both), in different rows.
    `D`, `E` and `F` are for three more. Every floor cell but the mouse's start holds a small cheese.

    Its tables cover the board that it is played on, where a cell is `row * board_size + column`.
    """

    rows: tuple[str, ...]

    kinds: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "rows", tuple(read_rectangle("\n".join(self.rows), MIN_SIZE, MAX_SIZE, SYMBOLS)))
        start = find_one(self.rows, "M", "mouse")
        for cat in CATS[: self._count(tuple(CATS))]:
            find_one(self.rows, cat, f"cat {cat}")
        cut_off = np.argwhere(self.floor & (paths.distances(self.floor, start) == paths.UNREACHABLE))
        if len(cut_off):
            row, column = cut_off[0] + 1
            raise UserError(f"the maze is disconnected: the mouse cannot reach row {row}, cell {column}")
        if self.floor.sum() < 2:
            raise UserError("the maze has no floor but the mouse's start, and so no cheese")
        rows = [{row for row, _ in find(self.rows, symbols)} for symbols in self._cheese_symbols]
        if len(rows) >= 2 and not any(first != second for first in rows[0] for second in rows[1]):
            raise UserError("the moving cheeses need an A and a B in different rows to start on")
        if not all(rows):
            missing = self._cheese_symbols[rows.index(set())]
            raise UserError(f"the moving cheeses are A, B, D, E and F in that order, but there is no {missing}")

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Reads the symbols of a maze file."""
        return cls(tuple(text.splitlines()))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Reads a maze file."""
        return load_grid(path, cls.from_text)

    @classmethod
    def from_layout(cls, layout: Layout) -> Self:
        """Text has one symbol a cell, so only the first two moving cheeses may share a start."""
        check_layout(layout)
        layout = jax.device_get(layout)
        places: list[tuple[str, Any]] = [("M", [layout.mouse]), ("C", np.flatnonzero(layout.still_cheese))]
        places += [(symbol, [cell]) for symbol, cell in zip(CATS, layout.cats, strict=False) if cell >= 0]
        places += zip("ABDEF", map(np.flatnonzero, layout.moving_cheese), strict=False)
        symbols = np.where(layout.floor, ".", "#").ravel()
        for symbol, cells in places:
            for cell in map(int, cells):
                there = symbols[cell] if 0 <= cell < symbols.size else "the outside"
                if there != "." and there + symbol != "AB":
                    row, column = divmod(cell, layout.size)
                    raise UserError(f"the layout puts {symbol} on {there} at row {row + 1}, cell {column + 1}")
                symbols[cell] = symbol if there == "." else "X"
        return cls(tuple(map("".join, symbols.reshape(layout.floor.shape))))

    @property
    def text(self) -> str:
        """What `from_text` reads."""
        return "".join(f"{row}\n" for row in self.rows)

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Writes a maze file."""
        with atomic(path, overwrite) as draft:
            draft.write_text(self.text)

    @property
    def size(self) -> int:
        """Its longer side."""
        return max(len(self.rows), len(self.rows[0]))

    @property
    def board_size(self) -> int:
        return max(self.size, SIZE)

    @cached_property
    def layout(self) -> Layout:
        """As NumPy arrays, padded to a square."""
        size = self.size
        grid = self._grid[:size, :size]

        def cell(symbol: str) -> int:
            return int(np.argmax(grid == symbol))

        moving_cheese = [np.isin(grid, list(symbols)) for symbols in self._cheese_symbols]
        return Layout(
            floor=grid != "#",
            mouse=np.array(cell("M"), np.int32),  # type: ignore[arg-type]
            cats=np.array([cell(cat) for cat in CATS[: len(self.cat_starts)]], np.int32),  # type: ignore[arg-type]
            still_cheese=grid == "C",
            moving_cheese=np.array(moving_cheese, bool).reshape(-1, size, size),  # type: ignore[arg-type]
            kind=np.array(0, np.int32),  # type: ignore[arg-type]
        )

    def _count(self, symbols_of_each: tuple[str, ...]) -> int:
        """How many wanderers there are, by the last whose symbol appears."""
        used = set("".join(self.rows))
        return max((number for number, symbols in enumerate(symbols_of_each, 1) if used & set(symbols)), default=0)

    @property
    def _cheese_symbols(self) -> tuple[str, ...]:
        return MOVING_CHEESES[: self._count(MOVING_CHEESES)]

    @cached_property
    def _grid(self) -> np.ndarray:
        rows = self.rows + ("",) * (self.board_size - len(self.rows))
        return np.array([list(row.ljust(self.board_size, "#")) for row in rows])

    def cells(self, symbols: str) -> list[int]:
        return np.flatnonzero(self.mask(symbols)).tolist()

    def mask(self, symbols: str) -> Bool[np.ndarray, " cells"]:
        return np.isin(self._grid, list(symbols)).ravel()

    @cached_property
    def floor(self) -> Bool[np.ndarray, "size size"]:
        return self._grid != "#"

    @cached_property
    def mouse_start(self) -> int:
        return self.cells("M")[0]

    @cached_property
    def cat_starts(self) -> tuple[int, ...]:
        return tuple(cell for cat in CATS for cell in self.cells(cat))

    @cached_property
    def next_cell(self) -> UInt[np.ndarray, "cells+1 4"]:
        """Where a step leads: the same cell at a wall or the edge. The last row is for `Board.gone`."""
        size = self.board_size
        table = np.repeat(np.arange(size**2 + 1, dtype=cell_type(size))[:, None], 4, axis=1)
        padded = np.pad(self.floor, 1)
        for row, column in np.argwhere(self.floor):
            for direction, (down, right) in enumerate(OFFSETS):
                if padded[row + down + 1, column + right + 1]:
                    table[row * size + column, direction] = (row + down) * size + column + right
        return table

    @cached_property
    def is_open(self) -> Bool[np.ndarray, "cells+1 4"]:
        return self.next_cell != np.arange(len(self.next_cell))[:, None]

    @cached_property
    def open_sides(self) -> UInt8[np.ndarray, " cells+1"]:
        return np.packbits(self.is_open, 1, "little").ravel()

    @cached_property
    def distances(self) -> Int[np.ndarray, "cells cells"]:
        """Fewest moves between two cells; `paths.UNREACHABLE` if either is a wall."""
        table = np.full((self.floor.size, self.floor.size), paths.UNREACHABLE)
        for cell in np.flatnonzero(self.floor):
            table[cell] = paths.distances(self.floor, divmod(int(cell), self.board_size)).ravel()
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
