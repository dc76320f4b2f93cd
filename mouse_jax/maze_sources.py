"""Where a game's mazes come from: one maze, a list, a generator's name, or a function.

Each source is a frozen dataclass whose fields are its description in saved files. It has a `size`, and names its
`kinds`. A maze and a list hold layouts, and the others are called with a key to make one.
"""

import hashlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self, TypeAlias

import jax
import numpy as np
from jaxtyping import Array, Key

from mouse_jax.generators import GENERATORS, MazeGenerator
from mouse_jax.layout import Generator, Layout, check_layout
from mouse_jax.maze import SIZE, SYMBOLS, Maze
from mousehive_core.errors import UserError
from mousehive_core.files import local_path, printable, read_text
from policy_jax.batching import take
from policy_jax.grid.text import holds_a_row
from policy_jax.pytrees import ByValue

MAX_MAZES = 10_000
VALIDATION_PART = 5  # one maze in this many is held out
MAZE_SUFFIXES = (".txt", ".csv", ".tsv")


@dataclass(frozen=True)
class MazeList:
    """Each game is played on one of these, chosen uniformly. Their sizes and counts may differ."""

    mazes: tuple[Maze, ...]
    names: tuple[str, ...]

    def __post_init__(self) -> None:
        _check_count(len(self.mazes))
        if len(set(self.names)) != len(self.mazes) or len(self.names) != len(self.mazes):
            raise UserError(f"{len(self.mazes)} mazes need as many different names")

    @cached_property
    def size(self) -> int:
        return max(maze.size for maze in self.mazes)

    @property
    def kinds(self) -> tuple[str, ...]:
        return self.names

    @cached_property
    def layouts(self) -> Layout:
        """All of them along a first axis, padded to one shape."""
        each = [maze.layout for maze in self.mazes]
        cats, cheeses = max(len(one.cats) for one in each), max(len(one.moving_cheese) for one in each)
        return Layout.stack([one.padded(max(self.size, SIZE), cats, cheeses) for one in each])

    def split_for_validation(self) -> tuple["MazeList", "MazeList"]:
        """The mazes to train on, and those to validate on. Their content decides, so copies of a maze stay together."""
        checksums = [_checksum(maze.rows) for maze in self.mazes]
        distinct = sorted(set(checksums))
        held_out = set(distinct[: len(distinct) // VALIDATION_PART])
        if not held_out:
            return self, self
        training = tuple(index for index, checksum in enumerate(checksums) if checksum not in held_out)
        validation = tuple(index for index, checksum in enumerate(checksums) if checksum in held_out)
        return MazeSubset(self.mazes, self.names, training), MazeSubset(self.mazes, self.names, validation)


@dataclass(frozen=True)
class MazeSubset(MazeList):
    """Only the `chosen` mazes are played. They keep the whole list's size and counts, so that one network fits all."""

    chosen: tuple[int, ...]

    @property
    def kinds(self) -> tuple[str, ...]:
        return tuple(self.names[index] for index in self.chosen)

    @cached_property
    def layouts(self) -> Layout:
        chosen = take(MazeList(self.mazes, self.names).layouts, np.array(self.chosen))
        return chosen._replace(kind=np.arange(len(self.chosen), dtype=np.int32))  # type: ignore[arg-type]

    def split_for_validation(self) -> tuple[MazeList, MazeList]:
        return self, self


@dataclass(frozen=True)
class TracedMazes:
    """What a compiled program knows of a maze or a list: `layouts` are its arguments, with a first axis for a list."""

    size: int
    layouts: ByValue

    kinds: ClassVar[tuple[str, ...]] = ()


@dataclass(frozen=True)
class MazeFunction:
    """A user's own `key -> Layout`. Files hold only its name, which is never imported."""

    function: str
    size: int
    kinds: tuple[str, ...] = ()

    @classmethod
    def of(cls, function: Generator, name: str | None = None) -> Self:
        named = function if hasattr(function, "__qualname__") else getattr(function, "func", type(function))
        name = name or f"{named.__module__}:{getattr(named, '__qualname__', 'function')}"

        def floor() -> Array:
            layout = function(jax.random.key(0))
            check_layout(layout, f"the result of the maze function {name}")
            return layout.floor

        source = cls(name, len(jax.eval_shape(floor)), tuple(getattr(function, "kinds", ())))
        vars(source)["_call"] = function  # not a field, since it cannot be saved
        return source

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MazeFunction) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.function)

    def __call__(self, key: Key[Array, ""]) -> Layout:
        if "_call" not in vars(self):
            raise UserError(
                f"these mazes came from the function {self.function}, and saved files hold no code: "
                "give that function as `maze`",
                in_a_command=", as in --maze FILE.py:FUNCTION, or choose other mazes with --maze",
            )
        return vars(self)["_call"](key)


MazeSource: TypeAlias = Maze | MazeList | MazeGenerator | MazeFunction | TracedMazes


def stored_layouts(source: MazeSource) -> Layout | None:
    if isinstance(source, Maze):
        return source.layout.padded(source.board_size)
    if isinstance(source, TracedMazes):
        return source.layouts.value
    return source.layouts if isinstance(source, MazeList) else None


def _checksum(rows: Sequence[str]) -> str:
    """Without the walls to the right and below, which only pad a maze."""
    return hashlib.sha256("\n".join(row.rstrip("#") for row in rows).rstrip().encode()).hexdigest()[:12]


def maze_checksums(description: Mapping[str, Any]) -> tuple[str, ...]:
    """One for each maze that a source plays, from its description in a saved file. Generated mazes have none."""
    mazes = description.get("mazes", [description] if "rows" in description else [])
    return tuple(_checksum(mazes[index]["rows"]) for index in description.get("chosen", range(len(mazes))))


def read_mazes(given: Any) -> MazeSource:
    """A source from whatever a user may give as `maze`, or from its description in a saved file."""
    if isinstance(given, MazeSource):
        return given
    if isinstance(given, Layout):
        return Maze.from_layout(given)
    if isinstance(given, Mapping):
        return _from_description(given)
    if isinstance(given, str) and given.strip().lower() in GENERATORS:
        return MazeGenerator(given.strip().lower())
    if isinstance(given, str | PathLike):
        path = _existing(given)
        return _listed([path]) if path.is_dir() else Maze.load(path)
    if isinstance(given, Sequence):
        return read_mazes(given[0]) if len(given) == 1 else _listed(given)
    if callable(given):
        return MazeFunction.of(given)
    raise UserError(f"maze takes files, a folder, a generator's name, a Maze or a function, not {given!r:.60}")


def with_settings(source: MazeSource, **settings: int | None) -> MazeSource:
    """Changes a generator's size, cats or moving cheeses."""
    given = {name: value for name, value in settings.items() if value is not None}
    if given and not isinstance(source, MazeGenerator):
        raise UserError(
            "maze_size, cats and moving_cheeses are for generated mazes: "
            f"give one of {', '.join(GENERATORS)} as the maze"
        )
    return replace(source, **given) if given else source  # type: ignore[arg-type]


def _existing(given: str | PathLike) -> Path:
    path = local_path(Path(given))
    if not str(given).strip() or not path.exists():
        raise UserError(f"'{given}' is no maze file or folder, nor one of the generators {', '.join(GENERATORS)}")
    return path


def _check_count(count: int) -> None:
    if not 1 <= count <= MAX_MAZES:
        raise UserError(f"a list of mazes holds 1 to {MAX_MAZES:,}, not {count:,}")


def _files(given: str | PathLike) -> list[Path]:
    if isinstance(given, str) and given.strip().lower() in GENERATORS:
        raise UserError(f"the generator {given} cannot be part of a list: give it alone, or `random` for a mix")
    path = _existing(given)
    return _maze_files_in(path) if path.is_dir() else [path]


def _maze_files_in(folder: Path) -> list[Path]:
    """Subfolders are not read, since one may hold mazes that are kept for evaluation."""
    entries = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
    subfolders = [path for path in entries if path.is_dir()]
    texts = [path for path in entries if path.suffix.lower() in MAZE_SUFFIXES and not path.is_dir()]
    texts = [path for path in texts if path.stem.lower() != "readme"]
    is_maze = {path: holds_a_row(read_text(path), SYMBOLS) for path in texts}
    left_out = {
        "subfolders are not read unless they are given too": subfolders,
        "files with no row of a maze are left out": [path for path in texts if not is_maze[path]],
    }
    notes = [f"{why} ({', '.join(path.name for path in paths):.200})" for why, paths in left_out.items() if paths]
    if not any(is_maze.values()):
        problem = f"{folder} holds no maze files, whose names end in {', '.join(MAZE_SUFFIXES)}"
        raise UserError("; ".join([problem, *notes]))
    for note in notes:
        warnings.warn(printable(f"in {folder}, {note}"), stacklevel=1)
    return [path for path in texts if is_maze[path]]


def _listed(items: Sequence[Any]) -> MazeList:
    """Files are named by their stems, and other mazes by their places in the list."""
    parts = [part for item in items for part in (_files(item) if isinstance(item, str | PathLike) else [item])]
    _check_count(len(parts))
    named: dict[str, Maze] = {}
    for number, part in enumerate(parts, 1):
        maze = read_mazes(part)
        if not isinstance(maze, Maze):
            raise UserError(f"item {number} of the list of mazes is not a file, a folder or a Maze")
        name = printable(part.stem) if isinstance(part, Path) else f"maze {number}"
        while name in named:
            name = f"{name} ({number})"
        named[name] = maze
    return MazeList(tuple(named.values()), tuple(named))


def _from_description(data: Mapping[str, Any]) -> MazeSource:
    try:
        if "mazes" in data:
            mazes, names = tuple(Maze(**maze) for maze in data["mazes"]), tuple(map(str, data["names"]))
            return MazeSubset(mazes, names, tuple(data["chosen"])) if "chosen" in data else MazeList(mazes, names)
        if "function" in data:
            return MazeFunction(str(data["function"]), int(data["size"]), tuple(data["kinds"]))
        return MazeGenerator(**data) if "name" in data else Maze(**data)
    except (KeyError, TypeError) as error:
        raise UserError(f"this describes no mazes: {data!r:.80}") from error
