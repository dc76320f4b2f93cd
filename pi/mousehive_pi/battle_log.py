"""Battle logs: a row for each move, as JSON Lines or CSV. The service writes them, and training reads them."""

import csv
import json
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, Field

from mousehive_pi.battle import FEATURES, Action, Amount, Message, StatusCount
from mousehive_pi.errors import UserError, one_line
from mousehive_pi.settings import LOWER_CASE

FORMAT_VERSION = 1
MAX_LINE_BYTES, MAX_TITLE_LINES = 65_536, 20
SUFFIXES = (".jsonl", ".ndjson", ".csv", ".tsv")


class Row(Message):
    """One move. `outcome` is the battle's, from the AI's side, and `probability` the chance that this move had."""

    format_version: int = Field(default=FORMAT_VERSION, ge=1, le=FORMAT_VERSION)
    battle: Annotated[str, BeforeValidator(str)] | None = None
    actor: Annotated[Literal["ai", "player"], LOWER_CASE] = "ai"
    player_health: Amount
    player_energy: Amount
    ai_health: Amount
    ai_energy: Amount
    round: Amount
    player_status: StatusCount = 0
    ai_status: StatusCount = 0
    action: Action
    outcome: Annotated[Literal["win", "loss", "draw"], LOWER_CASE] | None = None
    difficulty: float | None = None
    probability: float | None = Field(default=None, gt=0, le=1)
    fallback: bool = False

    def seen_by_actor(self) -> tuple[float, ...]:
        """The features, with the sides swapped for a player's move, so that the actor is always the AI."""
        swap = {"ai": "player", "player": "ai"} if self.actor == "player" else {}
        sides = (name.partition("_") for name in FEATURES)
        return tuple(getattr(self, swap.get(side, side) + joint + rest) for side, joint, rest in sides)

    @property
    def actor_score(self) -> float | None:
        score = {"win": 1.0, "draw": 0.5, "loss": 0.0, None: None}[self.outcome]
        return 1 - score if score is not None and self.actor == "player" else score


REQUIRED = [name for name, field in Row.model_fields.items() if field.is_required()]


def _column(name: str) -> str:
    return re.sub(r"[\s.\-]+", "_", name.strip().lower())


def _lines(path: Path) -> Iterator[str]:
    with open(path, encoding="utf-8-sig", newline="") as file:
        try:
            while line := file.readline(MAX_LINE_BYTES):
                if len(line) == MAX_LINE_BYTES:
                    raise UserError(f"{path} has a line past the limit of {MAX_LINE_BYTES:,} characters")
                yield line
        except UnicodeDecodeError as error:
            raise UserError(f"{path} is not UTF-8 text: save it as UTF-8") from error


def _json_records(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(_lines(path), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            if line.lstrip().startswith("{") and not line.endswith(("\n", "\r")):
                return  # torn by a crash, or still being copied
            raise UserError(f"{path}, line {number}, column {getattr(error, 'colno', 1)}: this is not JSON") from None
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {number}: a row must be a JSON object")
        yield number, {_column(name): value for name, value in record.items()}


def _csv_records(path: Path, is_growing: bool) -> Iterator[tuple[int, dict[str, Any]]]:
    lines = (line for line in _lines(path) if not is_growing or line.endswith(("\n", "\r")))
    header_line = 0
    for line in islice(lines, MAX_TITLE_LINES):
        header_line += 1
        headers = {mark: list(map(_column, next(csv.reader([line], delimiter=mark), []))) for mark in ",;\t|"}
        separator = max(headers, key=lambda mark: len(Row.model_fields.keys() & headers[mark]))
        header = headers[separator]
        if len(Row.model_fields.keys() & header) > 1:
            break
    else:
        raise UserError(f"{path} has no header with the columns {', '.join(REQUIRED)}")
    for name in Row.model_fields:
        if header.count(name) > 1 or (name in REQUIRED and name not in header):
            raise UserError(f"{path}, line {header_line}: the header must have the column {name} exactly once")

    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            number, cells = header_line + reader.line_num, [cell.strip() for cell in cells]
            if any(cells[len(header) :]):
                raise UserError(f"{path}, line {number}: there are {len(cells)} cells under {len(header)} columns")
            if any(cells) and list(map(_column, cells)) != header:
                if separator == ";":  # as spreadsheets save where the decimal mark is a comma
                    cells = [re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", cell) for cell in cells]
                yield number, {name: cell for name, cell in zip(header, cells, strict=False) if cell}
    except csv.Error as error:
        raise UserError(f"{path}, line {header_line + reader.line_num}: {error}") from None


def read_log(path: Path, is_growing: bool = False) -> Iterator[Row]:
    """Every row, oldest first. A file that `is_growing` may end in half a CSV row, which is left out."""
    is_csv = path.suffix.lower() in (".csv", ".tsv")
    for number, record in _csv_records(path, is_growing) if is_csv else _json_records(path):
        try:
            yield Row.model_validate(record)
        except pydantic.ValidationError as error:
            raise UserError(f"{path}, line {number}, column {one_line(error)}") from None


class LogWriter:
    """Appends battles to a JSON Lines log, and returns only once they are on disk."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in (".jsonl", ".ndjson"):
            raise UserError(f"the service writes JSON Lines, so {path} must end in .jsonl")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.append([])

    def append(self, rows: list[dict[str, Any]]) -> None:
        # Opened each time, so that the log can be moved away while the service runs.
        with open(self.path, "a+b") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - MAX_LINE_BYTES))
            if unfinished := file.read().rpartition(b"\n")[2]:
                try:
                    json.loads(unfinished)
                    file.write(b"\n")
                except ValueError:
                    if not unfinished.startswith(b"{"):
                        raise UserError(f"{self.path} is not a battle log, so nothing is added to it") from None
                    file.truncate(size - len(unfinished))  # a torn row, which was never acknowledged
            file.write("".join(json.dumps({"format_version": FORMAT_VERSION, **row}) + "\n" for row in rows).encode())
            file.flush()
            os.fsync(file.fileno())
        if not size:  # a new file's name must reach the disk too
            folder = os.open(self.path.parent, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
