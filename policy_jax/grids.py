"""Grid maps on the host: reading them from text, and distances over their floor."""

from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
from jaxtyping import Bool, Int

from mousehive_pi.errors import UserError
from mousehive_pi.files import read_text

UNREACHABLE = 127
T = TypeVar("T")


def load(path: str | Path, parse: Callable[[str], T]) -> T:
    text = read_text(path)
    try:
        return parse(text)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def read_rows(text: str, size: int, symbols: str) -> list[str]:
    """The rows of a square map, ignoring letter case, blank lines and separators between cells.

    Lines above the grid that hold other characters, or have another length, are a title.
    """
    separators = str.maketrans("", "", ' \t,;"')
    lines = [(number, line.translate(separators).upper()) for number, line in enumerate(text.splitlines(), 1)]
    lines = [(number, line) for number, line in lines if line]
    while len(lines) > size and (len(lines[0][1]) != size or set(lines[0][1]) - set(symbols)):
        lines.pop(0)
    for number, line in lines:
        for column, symbol in enumerate(line, 1):
            if symbol not in symbols:
                raise UserError(f"line {number}, cell {column}: {symbol!r} is not one of {' '.join(symbols)}")
        if len(line) != size:
            raise UserError(f"line {number} has {len(line)} cells, but every row needs {size}")
    if len(lines) != size:
        raise UserError(f"there are {len(lines)} rows, but the grid needs {size}")
    return [line for _, line in lines]


def find(rows: tuple[str, ...], symbols: str) -> list[tuple[int, int]]:
    """The (row, column) of every cell that holds one of the symbols, in row order."""
    return [(r, c) for r, row in enumerate(rows) for c, symbol in enumerate(row) if symbol in symbols]


def find_one(rows: tuple[str, ...], symbols: str, what: str) -> tuple[int, int]:
    cells = find(rows, symbols)
    if len(cells) != 1:
        raise UserError(f"there must be exactly one {what} ({symbols[0]}), not {len(cells)}")
    return cells[0]


def distances(floor: Bool[np.ndarray, "rows columns"], start: tuple[int, int]) -> Int[np.ndarray, "rows columns"]:
    """Fewest steps over floor from `start`, or UNREACHABLE."""
    steps = np.full(floor.shape, UNREACHABLE)
    steps[start] = 0
    queue = deque([start])
    while queue:
        row, column = queue.popleft()
        for cell in (row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1):
            if 0 <= min(cell) <= max(cell) < len(floor) and floor[cell] and steps[cell] == UNREACHABLE:
                steps[cell] = steps[row, column] + 1
                queue.append(cell)
    return steps
