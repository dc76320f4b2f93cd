"""Reads grid maps from text."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from mousehive_core.errors import UserError
from mousehive_core.files import read_text

T = TypeVar("T")


def load_grid(path: str | Path, parse: Callable[[str], T]) -> T:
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
