"""Battle logs: a row for each move, as JSON Lines or CSV. The service writes them, and training reads them."""

import csv
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from functools import lru_cache
from io import FileIO
from itertools import islice, tee
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

import pydantic
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model, model_validator
from pydantic_core import from_json

from mousehive_core.battle import DUEL
from mousehive_core.battle_schema import BattleSchema, column_name
from mousehive_core.config import LOWER_CASE
from mousehive_core.errors import UserError, one_line
from mousehive_core.files import reporting_damage, reporting_failed_write

MAX_LINE_BYTES, MAX_TITLE_LINES = 65_536, 20
JSON_SUFFIXES, CSV_SUFFIXES = (".jsonl", ".ndjson"), (".csv", ".tsv")
SUFFIXES = JSON_SUFFIXES + CSV_SUFFIXES
LINE_ENDS, SEPARATORS = ("\n", "\r"), ",;\t|"


class Row(BaseModel):
    """One move. `row_type` adds the columns, which depend on the schema.

    Attributes:
        outcome: the battle's, from the AI's side.
        probability: the chance that this move had.
    """

    model_config = ConfigDict(allow_inf_nan=False, protected_namespaces=())
    battle_schema: ClassVar[BattleSchema]
    field_names: ClassVar[dict[str, str]]  # by column

    if TYPE_CHECKING:
        battle: str | None
        actor: str
        action: str
        outcome: str | None
        difficulty: float | None
        probability: float | None
        fallback: bool

    @model_validator(mode="after")
    def _can_be_learned(self) -> Self:
        if self.actor == "player" and self.battle_schema.why_one_sided:
            raise ValueError(f"actor: {self.battle_schema.why_one_sided}")
        if self.action not in self.legal_actions:
            raise ValueError(f"action: {self.action} is not among the row's legal actions")
        return self

    @property
    def legal_actions(self) -> Sequence[str]:
        return vars(self).get("legal") or self.battle_schema.action_names

    def seen_by_actor(self) -> tuple[Any, ...]:
        """The features, with the sides swapped for a player's move, so that the actor is always the AI."""
        columns = self.battle_schema.mirrored_columns if self.actor == "player" else self.battle_schema.columns
        return tuple(getattr(self, self.field_names[column]) for column in columns)

    @property
    def actor_score(self) -> float | None:
        score = {"win": 1.0, "draw": 0.5, "loss": 0.0, None: None}[self.outcome]
        return 1 - score if score is not None and self.actor == "player" else score


def log_version(schema: BattleSchema) -> int:
    """Version 2 adds arrays. Other logs stay at 1, which earlier releases read."""
    return 2 if schema.has_arrays else 1


def logs_legal_actions(schema: BattleSchema) -> bool:
    """Every action of the duel is legal, and its log has no column for them."""
    return schema != DUEL


@lru_cache(maxsize=8)
def row_type(schema: BattleSchema = DUEL) -> type[Row]:
    """The order of the columns is part of the checksums in `watch.json`."""
    columns: dict[str, tuple[Any, Any]] = {
        "format_version": (Annotated[int, Field(ge=1, le=log_version(schema))], log_version(schema)),
        "battle": (Annotated[str, BeforeValidator(str)] | None, None),
        "actor": (Annotated[Literal["ai", "player"], LOWER_CASE], "ai"),
    }
    for column, feature in zip(schema.columns, schema.features, strict=True):
        columns[column] = feature.value_type, 0 if feature.count else ...
    action: Any = schema.action_type
    columns |= {
        "action": (action, ...),
        "outcome": (Annotated[Literal["win", "loss", "draw"], LOWER_CASE] | None, None),
        "difficulty": (float | None, None),
        "probability": (Annotated[float, Field(gt=0, le=1)] | None, None),
        "fallback": (bool, False),
    }
    if logs_legal_actions(schema):
        split = BeforeValidator(lambda cell: cell.split("|") if isinstance(cell, str) else cell)
        columns["legal"] = Annotated[list[action], split] | None, None

    # A feature may be named like something that the class has already, such as `copy`.
    taken = {*dir(Row), *Row.__class_vars__}
    names = {column: f"column {column}" if column in taken else column for column in columns}
    fields: Any = {names[column]: (kind, Field(default, alias=column)) for column, (kind, default) in columns.items()}
    kind = create_model("Row", __base__=Row, **fields)
    kind.battle_schema, kind.field_names = schema, names
    return kind


def _required(kind: type[Row]) -> list[str]:
    return [column for column, name in kind.field_names.items() if kind.model_fields[name].is_required()]


def _lines(path: Path) -> Iterator[str]:
    with open(path, encoding="utf-8-sig", newline="") as file:
        try:
            while line := file.readline(MAX_LINE_BYTES):
                if len(line) == MAX_LINE_BYTES:
                    raise UserError(f"{path} has a line past the limit of {MAX_LINE_BYTES:,} characters")
                yield line
        except UnicodeDecodeError as error:
            raise UserError(f"{path} is damaged, or is not UTF-8 text: save it as UTF-8") from error


@lru_cache(maxsize=64)
def _checked_columns(spellings: tuple[str, ...], kind: type[Row]) -> tuple[str, ...]:
    """A log may have columns of its own, but one that is nearly ours is a typo that would lose its values."""
    names = tuple(map(column_name, spellings))
    for name in kind.field_names:
        if names.count(name) > 1:
            raise ValueError(f"the column {name} is given twice")
        if name not in names and (alike := get_close_matches(name, set(names) - kind.field_names.keys(), 1, 0.85)):
            raise ValueError(f"the column {alike[0]} looks like {name}: correct it, or give it a name less alike")
    return names


def _is_torn(line: bytes) -> bool:
    """Whether this is only the start of a JSON row, as a crash or an unfinished copy leaves."""
    try:
        from_json(line.rstrip(b"\0"))
    except ValueError as error:
        return line.lstrip().startswith(b"{") and str(error).startswith("EOF")
    return False


def _json_records(path: Path, kind: type[Row]) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(_lines(path), 1):
        if not line.strip() or (not line.endswith(LINE_ENDS) and _is_torn(line.encode())):
            continue
        try:
            pairs = json.loads(line, object_pairs_hook=tuple)
            if not isinstance(pairs, tuple):
                raise ValueError("a row must be a JSON object")
            names = _checked_columns(tuple(name for name, _ in pairs), kind)
        except (json.JSONDecodeError, RecursionError) as error:
            place = f"line {number}, column {getattr(error, 'colno', 1)}"
            raise UserError(f"{path}, {place}: the log is damaged, or is not JSON") from None
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
        yield number, {name: value for name, (_, value) in zip(names, pairs, strict=True)}


class _Header(NamedTuple):
    names: tuple[str, ...]
    separator: str
    kind: type[Row]

    @classmethod
    def of(cls, line: str, kind: type[Row]) -> Self:
        """With the separator that finds the most of our columns."""
        readings = (next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for mark in SEPARATORS)
        names = (tuple(map(column_name, cells)) for cells in readings)
        headers = (cls(columns, mark, kind) for columns, mark in zip(names, SEPARATORS, strict=True))
        return max(headers, key=cls.known)

    def known(self) -> int:
        return len(self.kind.field_names.keys() & self.names)

    def record(self, cells: list[str]) -> dict[str, str]:
        if self.separator == ";":  # as spreadsheets save where the decimal mark is a comma
            cells = [re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", cell) for cell in cells]
        return {name: cell for name, cell in zip(self.names, cells, strict=False) if cell}

    def is_row(self, line: str) -> bool:
        """Whether a line is a move by itself, whatever quotes it holds."""
        try:
            self.kind.model_validate(self.record([cell.strip('" \t\r\n') for cell in line.split(self.separator)]))
        except pydantic.ValidationError:
            return False
        return True

    def is_one_row(self, lines: list[str]) -> bool:
        """A quoted note may run over several lines, if it closes at its cell's end and holds no other move."""
        try:
            next(csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True))
        except csv.Error:
            return False
        return sum(map(self.is_row, lines)) <= 1


def _find_header(path: Path, lines: Iterator[str], kind: type[Row]) -> tuple[int, _Header]:
    """The header, and its line's number."""
    titles = list[str]()
    for line in islice(lines, MAX_TITLE_LINES):
        if (header := _Header.of(line, kind)).known() > 1:
            break
        titles.append(line)
    else:
        raise UserError(f"{path} is damaged, or has no header with the columns {', '.join(_required(kind))}")
    try:
        _checked_columns(header.names, kind)
        if missing := [name for name in _required(kind) if name not in header.names]:
            raise ValueError(f"the header must have the column {missing[0]}")
        if any(map(header.is_row, titles)):
            raise ValueError("the header must come before every row")
    except ValueError as error:
        raise UserError(f"{path}, line {len(titles) + 1}: {error}") from None
    return len(titles) + 1, header


def _csv_records(path: Path, kind: type[Row], is_growing: bool) -> Iterator[tuple[int, dict[str, Any]]]:
    lines = (line for line in _lines(path) if not is_growing or line.endswith(LINE_ENDS))
    header_line, header = _find_header(path, lines, kind)
    fewest_cells = max(place for place, name in enumerate(header.names, 1) if name in kind.field_names)
    parsed, copies = tee(lines)
    reader, number = csv.reader(parsed, delimiter=header.separator, skipinitialspace=True), header_line + 1
    try:
        for cells in reader:
            own_lines = list(islice(copies, header_line + reader.line_num + 1 - number))
            cells = [cell.strip() for cell in cells]
            if len(own_lines) > 1 and not header.is_one_row(own_lines):
                raise csv.Error("a quote is not closed")
            if any("\0" in line for line in own_lines):
                raise csv.Error("the log is damaged: it holds NUL bytes")
            if any(cells) and tuple(map(column_name, cells)) != header.names:
                if len(cells) < fewest_cells or any(cells[len(header.names) :]):
                    raise csv.Error(f"there are {len(cells)} cells under {len(header.names)} columns")
                yield number, header.record(cells)
            number += len(own_lines)
    except csv.Error as error:
        # No line is as long as the csv module's limit for a cell, so only an open quote reaches it.
        problem = "a quote is not closed" if "field limit" in str(error) else error
        raise UserError(f"{path}, line {number}: {problem}") from None


def read_log(path: Path, is_growing: bool = False, schema: BattleSchema = DUEL) -> Iterator[Row]:
    """Every row, oldest first. A file that `is_growing` may have none, or end in half a CSV row, which is left out."""
    is_csv, number, kind = path.suffix.lower() in CSV_SUFFIXES, 0, row_type(schema)
    for number, record in _csv_records(path, kind, is_growing) if is_csv else _json_records(path, kind):
        try:
            yield kind.model_validate(record)
        except pydantic.ValidationError as error:
            raise UserError(f"{path}, line {number}, column {one_line(error)}") from None
    if not number and not is_growing:
        raise UserError(f"{path} has no rows: it is empty, or damaged")


def _end_last_row(file: FileIO, path: Path) -> int:
    """Leaves the log ending in a whole line, and returns its size."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - MAX_LINE_BYTES))
    unfinished = file.read().rpartition(b"\n")[2]
    if _is_torn(unfinished):
        file.truncate(size - len(unfinished))  # it was never acknowledged
    elif unfinished:
        with reporting_damage(path, "a battle log"):
            json.loads(unfinished)
        file.write(b"\n")
    return file.seek(0, os.SEEK_END)


def _write_to_disk(file: FileIO, content: bytes, path: Path) -> None:
    is_new = file.tell() == 0
    while content:
        content = content[file.write(content) :]
    os.fsync(file.fileno())
    if is_new:  # its name must reach the disk too
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def append_to_log(path: Path, rows: list[dict[str, Any]], then: Callable[[], None] = lambda: None) -> None:
    """Appends rows to a JSON Lines log, waits for the disk, and calls `then`. A failure takes the rows out again."""
    content = "".join(json.dumps({"format_version": 1, **row}) + "\n" for row in rows).encode()
    # Opened each time, so that the log can be moved away while the service runs. A buffer would write again on closing.
    with open(path, "a+b", buffering=0) as file:
        with reporting_failed_write(path):
            size = _end_last_row(file, path)
        try:
            with reporting_failed_write(path):
                _write_to_disk(file, content, path)
            then()
        except BaseException:
            file.truncate(size)
            raise
