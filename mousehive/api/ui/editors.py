"""What the editor needs to know of a mouse's maze and of a hive's map. The games themselves judge a drawing."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Key

from hive_jax import maps
from hive_jax.render import LEGEND as MAP_LEGEND
from hive_jax.render import place
from hive_jax.rules import RANDOM_MAPS
from mouse_jax import maze
from mouse_jax.generators import GENERATORS, MazeGenerator
from mouse_jax.layout import MAX_SIZE, MIN_SIZE
from mouse_jax.render import LEGEND as MAZE_LEGEND
from mousehive.api.ui.requests import BLOCK, MAX_BOARD_CHARACTERS, MAX_RATED_GAMES, Check, Generate, OfGame
from mousehive_core.errors import UserError
from policy_jax.grid import bitboard
from policy_jax.grid.text import read_rectangle
from policy_jax.randomness import Purpose, root_key
from policy_jax.render.scene import Look, Scene, to_json


class Tool(NamedTuple):
    """One thing to draw.

    Attributes:
        look: its key in the game's legend.
        symbols: what stands for it in a file. Several are numbered, and each of those may have several symbols.
        is_single: placing it takes it away from where it was.
    """

    look: str
    symbols: tuple[str, ...]
    is_single: bool = False


class Editor(NamedTuple):
    """One kind of board.

    Attributes:
        tools: the first two are the wall and the floor.
        read: the rows in a file's text, which need not be playable.
        rules_for: the changes of rules that play on such a text.
        generate: `(kind, size, key) -> rows`.
    """

    noun: str
    legend: dict[str, Look]
    tools: tuple[Tool, ...]
    sides: tuple[int, int]
    example: Sequence[str]
    read: Callable[[str], list[str]]
    rules_for: Callable[[str], dict[str, Any]]
    generate: Callable[[str, int, Key[Array, ""]], Sequence[str]]
    generators: tuple[str, ...]
    generators_in_play: tuple[str, ...] = ()


_random_board = jax.jit(RANDOM_MAPS.board)


def _map_rows(layout: maps.Map) -> list[str]:
    symbols = np.where(layout.floor, ".", "#")
    for symbol, cell in ("G", layout.gem), ("E", layout.exit), ("H", layout.hero), *enumerate(layout.monsters):
        symbols[cell] = str(symbol)
    return ["".join(row) for row in symbols]


def _random_map(kind: str, size: int, key: Key[Array, ""]) -> list[str]:
    if kind != "random" or size != maps.SIZE:
        raise UserError(f"the hive has one generator, random, whose maps have a side of {maps.SIZE}")
    board, starts = jax.device_get(_random_board(key)), RANDOM_MAPS.layout
    floor = bitboard.unpack_on_host(board.floor, maps.CELLS).reshape(size, size)
    walls = tuple((row, column) for row, column in np.argwhere(~floor).tolist())
    return _map_rows(maps.Map(walls, starts.hero, place(board.gem), place(board.exit), starts.monsters))


MAZE_EDITOR = Editor(
    noun="maze",
    legend=MAZE_LEGEND,
    tools=(
        Tool("wall", ("#",)),
        Tool("floor", (".",)),
        Tool("mouse", ("M",), is_single=True),
        Tool("cat", tuple(maze.CATS)),
        Tool("still cheese", ("C",)),
        Tool("moving cheese", maze.MOVING_CHEESES),
    ),
    sides=(MIN_SIZE, MAX_SIZE),
    example=maze.LEVEL_3.rows,
    read=lambda text: read_rectangle(text, MIN_SIZE, MAX_SIZE, maze.SYMBOLS),
    rules_for=lambda text: {"maze": maze.Maze.from_text(text)},
    generate=lambda kind, size, key: maze.Maze.from_layout(MazeGenerator(kind, size)(key)).rows,
    generators=GENERATORS,
    generators_in_play=GENERATORS,
)
MAP_EDITOR = Editor(
    noun="map",
    legend=MAP_LEGEND,
    tools=(
        Tool("wall", ("#",)),
        Tool("floor", (".",)),
        Tool("hero", ("H",), is_single=True),
        Tool("monster", tuple(map(str, range(maps.MAX_MONSTERS)))),
        Tool("gem", ("G",), is_single=True),
        Tool("exit", ("E",), is_single=True),
    ),
    sides=(maps.SIZE, maps.SIZE),
    example=_map_rows(maps.DEFAULT_MAP),
    read=lambda text: read_rectangle(text, maps.SIZE, maps.SIZE, maps.SYMBOLS),
    rules_for=lambda text: {"map": maps.Map.from_text(text)},
    generate=_random_map,
    generators=("random",),
)
EDITORS = {"mouse": MAZE_EDITOR, "hive": MAP_EDITOR, "swarm": MAP_EDITOR}


def editor_of(game: str) -> Editor:
    if game not in EDITORS:
        raise UserError(f"the {game} game has no board to draw")
    return EDITORS[game]


def describe_editor(request: OfGame) -> dict[str, Any]:
    editor = editor_of(request.game)
    return {
        "noun": editor.noun,
        "legend": Scene(editor.legend).to_dict()["legend"],
        "tools": to_json(editor.tools),
        "sides": editor.sides,
        "generators": editor.generators,
        "example": editor.example,
        "limits": {"board_characters": MAX_BOARD_CHARACTERS, "rated_block": BLOCK, "rated_games": MAX_RATED_GAMES},
    }


def check_board(request: Check) -> dict[str, Any]:
    """The rows in a text, and why they cannot be played, if so. A text that is no grid at all is an error."""
    editor = editor_of(request.game)
    rows = editor.read(request.text)
    try:
        editor.rules_for(request.text)
    except UserError as error:
        return {"rows": rows, "problem": str(error), "cell": _cell_named_in(str(error))}
    return {"rows": rows, "problem": None, "cell": None}


def _cell_named_in(message: str) -> list[int] | None:
    found = re.search(r"row (\d+), cell (\d+)", message)
    return [int(number) - 1 for number in found.groups()] if found else None


def generate_board(request: Generate) -> dict[str, Any]:
    key = root_key(request.seed, Purpose.EVALUATION)
    return {"rows": editor_of(request.game).generate(request.kind, request.size, key)}
