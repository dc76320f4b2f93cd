"""Reads grid maps from text."""

import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from statistics import mode
from typing import TypeVar

from mousehive_core.errors import UserError
from mousehive_core.files import read_text

T = TypeVar("T")
SEPARATORS = re.compile(r'[ \t,;"]+')
RULE_OR_DATE = re.compile(r"[=*-]+|[\d:]+([/-][\d:]+)+")
WORD = re.compile(r"[^ #.]+")


def load_grid(path: str | Path, parse: Callable[[str], T]) -> T:
    text = read_text(path)
    try:
        return parse(text)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _is_title(cells: list[str], symbols: str) -> bool:
    """Only words, a rule or a date. A damaged first row must not pass for one, or the map would silently lose it."""
    line = "".join(cells)
    words = [word for word in WORD.findall(" ".join(cells)) if len(set(word)) > 1]
    has_word = any(letter.isalpha() and letter not in symbols for letter in "".join(words))
    is_mostly_drawn = 2 * (line.count("#") + line.count(".")) >= len(line)
    return bool(RULE_OR_DATE.fullmatch(line)) or (has_word and not is_mostly_drawn)


def _counts_up(cells: list[str]) -> bool:
    """Whether these are the numbers that pandas or R gives to a table's columns or rows."""
    counts = [[str(first + index) for index in range(len(cells))] for first in (0, 1)]
    return len(cells) > 1 and cells in counts


def _numbered_rows(text: str, symbols: str) -> dict[int, str]:
    """By line number, without letter case, blank lines, separators, a title, or a table's own numbers."""
    text = unicodedata.normalize("NFKC", text).upper()  # which also undoes an editor's ellipses
    split = (list(filter(None, SEPARATORS.split(line))) for line in text.splitlines())
    lines = [(number, cells) for number, cells in enumerate(split, 1) if cells]
    while len(lines) > 1 and (_is_title(lines[0][1], symbols) or _counts_up(lines[0][1])):
        lines.pop(0)
    has_index = _counts_up([cells[0] for _, cells in lines])
    return {number: "".join(cells[1:] if has_index else cells) for number, cells in lines}


def holds_a_row(text: str, symbols: str) -> bool:
    """Whether any line could be a row of a map, as none in a file of notes or figures can."""
    rows = _numbered_rows(text, symbols).values()
    return any(len(row) > 2 and set(row) <= set(symbols) for row in rows)


def read_rectangle(text: str, shortest: int, longest: int, symbols: str) -> list[str]:
    """The rows of a map whose sides may have any length within limits."""
    rows = _numbered_rows(text, symbols)
    width = mode(map(len, rows.values())) if rows else 0
    for number, row in rows.items():
        for column, symbol in enumerate(row, 1):
            if symbol not in symbols:
                raise UserError(f"line {number}, cell {column}: {symbol!r} is not one of {' '.join(symbols)}")
        if len(row) != width:
            raise UserError(f"line {number} has {len(row)} cells, but every row needs {width}")
    if not (shortest <= len(rows) <= longest and shortest <= width <= longest):
        sides = shortest if shortest == longest else f"{shortest} to {longest}"
        raise UserError(f"there are {len(rows)} rows of {width} cells, but each side needs {sides}")
    return list(rows.values())


def cell_text(row: int, column: int) -> str:
    """A place as people count it, from 1."""
    return f"row {row + 1}, cell {column + 1}"


def find(rows: tuple[str, ...], symbols: str) -> list[tuple[int, int]]:
    """The (row, column) of every cell that holds one of the symbols, in row order."""
    return [(r, c) for r, row in enumerate(rows) for c, symbol in enumerate(row) if symbol in symbols]


def find_one(rows: tuple[str, ...], symbols: str, what: str) -> tuple[int, int]:
    cells = find(rows, symbols)
    if len(cells) != 1:
        raise UserError(f"there must be exactly one {what} ({symbols[0]}), not {len(cells)}")
    return cells[0]
