"""Reads grid maps from text."""

from collections.abc import Callable
from pathlib import Path
from statistics import mode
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


def _numbered_lines(text: str) -> list[tuple[int, str]]:
    """Ignores letter case, blank lines and separators between cells."""
    separators = str.maketrans("", "", ' \t,;"')
    lines = [(number, line.translate(separators).upper()) for number, line in enumerate(text.splitlines(), 1)]
    return [(number, line) for number, line in lines if line]


def _checked_rows(lines: list[tuple[int, str]], width: int, symbols: str) -> list[str]:
    for number, line in lines:
        for column, symbol in enumerate(line, 1):
            if symbol not in symbols:
                raise UserError(f"line {number}, cell {column}: {symbol!r} is not one of {' '.join(symbols)}")
        if len(line) != width:
            raise UserError(f"line {number} has {len(line)} cells, but every row needs {width}")
    return [line for _, line in lines]


def read_rows(text: str, size: int, symbols: str) -> list[str]:
    """The rows of a square map. Lines above it that hold other characters, or have another length, are a title."""
    lines = _numbered_lines(text)
    while len(lines) > size and (len(lines[0][1]) != size or set(lines[0][1]) - set(symbols)):
        lines.pop(0)
    rows = _checked_rows(lines, size, symbols)
    if len(rows) != size:
        raise UserError(f"there are {len(rows)} rows, but the grid needs {size}")
    return rows


def read_rectangle(text: str, shortest: int, longest: int, symbols: str) -> list[str]:
    """The rows of a map whose sides may have any length within limits, below any title."""
    lines = _numbered_lines(text)
    widths = [len(line) for _, line in lines if set(line) <= set(symbols)]
    width = mode(widths or [len(line) for _, line in lines] or [0])

    def is_title(line: str) -> bool:
        """A first row with a slip in it must not pass for one, or the map would silently lose that row."""
        if len(line) == width and set(line) <= set(symbols):
            return False
        return abs(len(line) - width) > width // 3 or 2 * (line.count("#") + line.count(".")) <= len(line)

    while len(lines) > shortest and is_title(lines[0][1]):
        lines.pop(0)
    rows = _checked_rows(lines, width, symbols)
    if not (shortest <= len(rows) <= longest and shortest <= width <= longest):
        raise UserError(f"there are {len(rows)} rows of {width} cells, but each side needs {shortest} to {longest}")
    return rows


def find(rows: tuple[str, ...], symbols: str) -> list[tuple[int, int]]:
    """The (row, column) of every cell that holds one of the symbols, in row order."""
    return [(r, c) for r, row in enumerate(rows) for c, symbol in enumerate(row) if symbol in symbols]


def find_one(rows: tuple[str, ...], symbols: str, what: str) -> tuple[int, int]:
    cells = find(rows, symbols)
    if len(cells) != 1:
        raise UserError(f"there must be exactly one {what} ({symbols[0]}), not {len(cells)}")
    return cells[0]
