"""A game as the original simulator's dict of lists. A place is [row, column], or [-1, -1] for what is gone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from mouse_jax.board import Board
from mouse_jax.game import MouseGame
from mouse_jax.state import MouseState, board_of
from mouse_jax.wanderers import Wanderer
from mousehive_core.errors import UserError
from policy_jax.grid import bitboard

GRIDS = "wall", "sc", "junc", "deadend"
LEVEL = 3
LARGEST = 2**30
UNUSED = {"func_chance": 4, "red_zone": 5}  # the original's, for function tokens and for cats that flee


def _still_cheese_cells(board: Board) -> Int[np.ndarray, " cells"]:
    return np.flatnonzero(bitboard.unpack_on_host(board.still_cheese, board.size**2))


def _words(grid: Bool[np.ndarray, "..."]) -> bitboard.Bitboard:
    return tuple(word[0] for word in bitboard.pack_table(grid.reshape(1, -1)))


def to_dict(
    game: MouseGame, state: MouseState, observation: Float[np.ndarray, " numbers"], last_cells: list[int] | None
) -> dict[str, Any]:
    """`last_cells` are where the mouse and each cat last came from, if they have moved."""
    board = board_of(state)
    size, still_cheese = board.size, _still_cheese_cells(board)
    grids = (observation[: len(GRIDS) * size**2] > 0).reshape(-1, size, size).astype(int)

    def place(cell: Any) -> list[int]:
        return [-1, -1] if cell == board.gone else list(divmod(int(cell), size))

    cells = [int(state.mouse), *(int(cat.cell) for cat in state.cats)]
    mouse_last, *cats_last = map(place, last_cells or cells)
    return dict(zip(GRIDS, grids.tolist(), strict=True)) | {
        "level": LEVEL,
        "mouse": place(state.mouse),
        "cat": [place(cat.cell) for cat in state.cats],
        "mouse_last_pos": mouse_last,
        "cat_last_pos": cats_last,
        "cat_direction": [int(cat.heading) for cat in state.cats],
        "crzbc": [place(cheese.cell) for cheese in state.moving_cheese],
        "crzbc_direction": [int(cheese.heading) for cheese in state.moving_cheese],
        "movbc": [place(cell if grids[1].flat[cell] else board.gone) for cell in still_cheese],
        **{name: int(getattr(state, name)) for name in ("score", "life", "run", "step")},
        "step_limit": int(np.asarray(game.limits(state).steps)),
        "win_sign": bool(state.won),
        "lose_sign": bool(state.terminated and not state.won),
        "maze": {
            "mouse": place(board.mouse_start),
            "cat": list(map(place, board.cat_starts)),
            "movbc": list(map(place, still_cheese)),
            "kind": int(board.kind),
        },
    }


def _numbers(data: Mapping, name: str, shape: tuple[int, ...], low: int, high: int, default: Any = None) -> np.ndarray:
    """Whole numbers, which may be given as floats or bools. A length of -1 is any."""
    if name not in data and default is None:
        raise UserError(f"the state has no '{name}'")
    problem = f"the state's '{name}' must hold whole numbers from {low} to {high}, in shape {list(shape)}"
    try:
        given = np.asarray(data.get(name, default), float)
        values = given.reshape(shape)
    except (TypeError, ValueError, OverflowError):
        raise UserError(problem) from None
    if (given.size and given.shape != values.shape) or not (
        (values >= low) & (values <= high) & (values % 1 == 0)
    ).all():
        raise UserError(problem)
    return values.astype(int)


def _places(data: Mapping, name: str, shape: tuple[int, ...], floor: Bool[np.ndarray, "size size"]) -> np.ndarray:
    """As cells. Only the mouse cannot be gone."""
    rows, columns = np.moveaxis(_numbers(data, name, (*shape, 2), -1 if shape else 0, len(floor) - 1), -1, 0)
    is_gone = (rows == -1) & (columns == -1)
    if not (is_gone | (floor[rows, columns] & (rows >= 0) & (columns >= 0))).all():
        raise UserError(f"the state's '{name}' is off the floor: {data[name]}")
    return np.where(is_gone, floor.size, rows * len(floor) + columns)


def _board(data: Mapping, floor: Bool[np.ndarray, "size size"], now: Board) -> Board:
    """The original's dicts do not say where games start, so they fit only the maze that is in play."""
    board = replace(now, floor=_words(floor))
    if isinstance(maze := data.get("maze"), Mapping):
        fields: dict[str, Any] = {
            "still_cheese": _words(np.isin(np.arange(floor.size), _places(maze, "movbc", (-1,), floor))),
            "mouse_start": _places(maze, "mouse", (), floor),
            "cat_starts": tuple(_places(maze, "cat", (len(now.cat_starts),), floor)),
            "kind": _numbers(maze, "kind", (), 0, LARGEST, 0),
        }
        board = replace(board, **fields)
    if (now.fixed or maze is None) and jax.tree.leaves(board) != jax.tree.leaves(now):
        raise UserError("the state is from another maze: restore it in a simulator with the same rules")
    return board


def from_dict(game: MouseGame, data: Any, now: MouseState) -> MouseState:
    """`now` is any state of the game. As in the original, the counters and headings have defaults."""
    if not isinstance(data, Mapping):
        raise UserError(f"a state is a dict from get_state_dict, not a {type(data).__name__}")
    floor = _numbers(data, "wall", (game.size, game.size), 0, 1) == 0
    board = _board(data, floor, board_of(now))
    cheese = _numbers(data, "sc", floor.shape, 0, 1) == 1
    if (cheese & ~floor).any():
        raise UserError("the state's 'sc' has a cheese in a wall")
    still_cheese = {cell for cell in _still_cheese_cells(board) if cheese.flat[cell]}
    if "movbc" in data and set(_places(data, "movbc", (-1,), floor)) - {board.gone} != still_cheese:
        raise UserError("the state's 'movbc' and 'sc' disagree: a still cheese is eaten with the small one under it")

    def wanderers(name: str, count: int) -> tuple[Wanderer, ...]:
        headings = _numbers(data, f"{name}_direction", (count,), 0, 3, [0] * count)
        return tuple(map(Wanderer, _places(data, name, (count,), floor), headings))

    def number(name: str, low: int, high: int, default: int = 0) -> int:
        return int(_numbers(data, name, (), low, high, default))

    state = now._replace(board=None if board.fixed else board)
    steps, runs = (int(np.asarray(limit)) for limit in game.limits(state))
    if number("step_limit", 0, LARGEST, steps) != steps:
        raise UserError(f"the state's step_limit is {data['step_limit']}, but these rules have {steps}")
    # The original lets a double catch take lives below zero.
    life = max(number("life", -LARGEST, game.rules.lives, game.rules.lives), 0)
    step, run, won = number("step", 0, steps), number("run", 0, runs), bool(number("win_sign", 0, 1))
    fields: dict[str, Any] = {
        "mouse": _places(data, "mouse", (), floor),
        "cats": wanderers("cat", len(now.cats)),
        "moving_cheese": wanderers("crzbc", len(now.moving_cheese)),
        "small_cheese": _words(cheese),
        "score": number("score", -LARGEST, LARGEST),
        "terminated": bool(won or number("lose_sign", 0, 1) or life == 0 or step == steps or run == runs),
    }
    fields |= {"life": life, "step": step, "run": run, "won": won, "invalid": False, "reward": 0}
    return state._replace(**fields)


def last_cells(data: Mapping) -> list[int]:
    """Of a dict that `from_dict` has taken. As in the original, they are by default where the mouse and cats are."""
    floor = np.asarray(data["wall"], float) == 0
    given = {"mouse_last_pos": data["mouse"], "cat_last_pos": data["cat"], **data}
    cats = _places(given, "cat_last_pos", (len(data["cat"]),), floor)
    return [int(_places(given, "mouse_last_pos", (), floor)), *cats.tolist()]
