"""How the mouse game looks, and the changes of state that make its saliency map."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path as FilePath
from typing import SupportsInt

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Key, UInt

from mouse_jax.game import MouseGame
from mouse_jax.layout import Layout
from mouse_jax.programs import MAX_MOVES, expand, program_to_text, token_words
from mouse_jax.rules import Limits
from mouse_jax.state import MouseState, board_of
from mouse_jax.wanderers import Wanderer
from mousehive_core.card import END, FIRST_NUM, LAST_LOOP_INDEX, LOOP, MAX_TOKENS
from mousehive_core.errors import UserError
from mousehive_core.files import atomic
from policy_jax.batching import take
from policy_jax.grid import paths
from policy_jax.grid.bitboard import pack_table, unpack_on_host
from policy_jax.render.scene import Look, Path, Piece, Scene, Shape, as_cells, ellipse, pair, polygon
from policy_jax.render.viewing import Button, Change, View, counted, ending_text

FUR, PINK, GINGER, DARK, YELLOW, ORANGE = "#8ec5f0", "#ff9eb5", "#f0524f", "#1b1e27", "#f5bd1f", "#ff8c1a"


def _wedge(colour: str, rind: str, holes: str) -> tuple[Shape, ...]:
    return (
        polygon(rind, (0.12, 0.46), (0.64, 0.2), (0.8, 0.3), (0.88, 0.46)),
        polygon(colour, (0.12, 0.46), (0.88, 0.46), (0.88, 0.78), (0.12, 0.78)),
        ellipse(holes, 0.3, 0.63, 0.07),
        ellipse(holes, 0.54, 0.57, 0.045),
        ellipse(holes, 0.72, 0.66, 0.06),
    )


MOUSE = (
    *pair(ellipse(FUR, 0.23, 0.27, 0.2)),
    *pair(ellipse(PINK, 0.23, 0.27, 0.12)),
    ellipse(FUR, 0.5, 0.56, 0.29, 0.27),
    polygon(FUR, (0.27, 0.72), (0.73, 0.72), (0.5, 0.92)),
    *pair(ellipse(DARK, 0.39, 0.56, 0.045, 0.055)),
    ellipse(PINK, 0.5, 0.85, 0.07, 0.06),
)
CAT = (
    *pair(polygon(GINGER, (0.12, 0.52), (0.14, 0.06), (0.46, 0.3))),
    *pair(polygon(PINK, (0.2, 0.36), (0.2, 0.18), (0.34, 0.29))),
    ellipse(GINGER, 0.5, 0.58, 0.39, 0.33),
    *pair(ellipse("#fff3b0", 0.34, 0.53, 0.09, 0.08)),
    *pair(ellipse(DARK, 0.34, 0.53, 0.028, 0.075)),
    polygon(DARK, (0.44, 0.67), (0.56, 0.67), (0.5, 0.75)),
    *pair(polygon("#ffe3e0", (0.02, 0.66), (0.34, 0.69), (0.34, 0.72))),
    *pair(polygon("#ffe3e0", (0.05, 0.84), (0.34, 0.75), (0.35, 0.78))),
)
WHEELS = (*pair(ellipse("#8a93a6", 0.28, 0.83, 0.09)), *pair(ellipse(DARK, 0.28, 0.83, 0.035)))

# A symbol that maze files also use means the same here.
LEGEND = {
    "mouse": Look("mouse", "M", FUR, shapes=MOUSE),
    "cat": Look("cat", "&", GINGER, shapes=CAT),
    "small cheese": Look("small cheese", ".", YELLOW, shapes=(ellipse(YELLOW, 0.5, 0.5, 0.1),)),
    "still cheese": Look("big cheese", "C", YELLOW, shapes=_wedge(YELLOW, "#ffdd6b", "#c48a0a")),
    "moving cheese": Look("moving cheese", "*", ORANGE, shapes=(*_wedge(ORANGE, "#ffb866", "#c25e00"), *WHEELS)),
    "wall": Look("wall", "#", "#44568c", "#5b6b9e"),
    "floor": Look("", " ", "#1d222e", "#f3f1ea"),
    "path": Look("program's path", "+", "#4fe0b0", "#0e9f74"),
}


def _floor_and_walls(floor: Bool[np.ndarray, "size size"]) -> tuple[tuple[str, ...], ...]:
    return as_cells(np.where(floor, "floor", "wall"))


def _pieces(look: str, numbered_cells: Iterable[tuple[int, SupportsInt]], size: int) -> list[Piece]:
    """Those that are on the board."""
    on_board = ((number, int(cell)) for number, cell in numbered_cells if 0 <= int(cell) < size**2)
    return [Piece(f"{look} {number}", look, *divmod(cell, size)) for number, cell in on_board]


def _still_pieces(look: str, is_there: Bool[np.ndarray, "..."], size: int) -> list[Piece]:
    return _pieces(look, ((cell, cell) for cell in np.flatnonzero(is_there).tolist()), size)


def layout_scene(layout: Layout) -> Scene:
    """A maze before play, with a moving cheese wherever one may start."""
    size = layout.size
    pieces = (
        *_still_pieces("still cheese", np.asarray(layout.still_cheese), size),
        *_still_pieces("moving cheese", np.any(layout.moving_cheese, 0), size),
        Piece("mouse", "mouse", *divmod(int(layout.mouse), size)),
        *_pieces("cat", enumerate(np.asarray(layout.cats)), size),
    )
    legend = {key: look for key, look in LEGEND.items() if key not in ("small cheese", "path")}
    return Scene(legend, _floor_and_walls(np.asarray(layout.floor)), pieces)


def save_gallery(path: FilePath, layouts: Sequence[Layout], titles: Sequence[str], columns: int) -> None:
    """Draws the mazes row by row, each under its title, and replaces `path`."""
    from policy_jax.render.picture import paint_gallery  # a rollout need not wait for Pillow

    picture = paint_gallery(list(map(layout_scene, layouts)), titles, columns)
    with atomic(path, overwrite=True) as draft:
        picture.save(draft)


@jax.jit
def _limits(game: MouseGame, state: MouseState) -> Limits:
    return game.limits(state)


@jax.jit
def _mouse_route(game: MouseGame, state: MouseState, program: Int[Array, "12"]) -> UInt[Array, " moves"]:
    """The mouse's cell after each move, if no cat stops it."""
    plan, board = expand(program, game.rules), board_of(state)

    def move(cell: UInt[Array, ""], index: Int[Array, ""]) -> tuple[Array, Array]:
        cell = jnp.where(index < plan.moves, board.neighbour(cell, plan.direction(index)), cell)
        return cell, cell

    return jax.lax.scan(move, state.mouse, jnp.arange(MAX_MOVES, dtype=jnp.int32))[1]


def _without_unfinished_loop(program: Int[np.ndarray, "12"]) -> Int[np.ndarray, "12"]:
    program = np.array(program, np.int32)
    length = [*program.tolist(), END].index(END)
    while length and FIRST_NUM <= program[length - 1] <= LOOP:
        length -= 1
    program[length:] = END
    return program


def _moved(wanderers: tuple[Wanderer, ...], index: int, cell: int) -> tuple[Wanderer, ...]:
    moved = wanderers[index]._replace(cell=np.asarray(cell, wanderers[index].cell.dtype))  # type: ignore[arg-type]
    return *wanderers[:index], moved, *wanderers[index + 1 :]


def _cats_moved_away(state: MouseState) -> Iterator[Change]:
    """To the free cell that is furthest from the mouse. A network for one maze has never seen a cat missing."""
    board = board_of(state)
    floor = unpack_on_host(board.floor, board.size**2).reshape(board.size, board.size)
    steps = paths.distances(floor, divmod(int(state.mouse), board.size)).ravel()
    steps[steps == paths.UNREACHABLE] = -1
    cats = {index: int(cat.cell) for index, cat in enumerate(state.cats) if cat.cell != board.gone}
    for index, cell in cats.items():
        free = steps.copy()
        free[[other for other in cats.values() if other != cell]] = -1
        furthest = cell if free[cell] == free.max() else int(free.argmax())
        changed = state._replace(cats=_moved(state.cats, index, furthest))
        yield Change("send away the cat", changed, divmod(cell, board.size), f"cat {index}")


def _cheeses_removed(state: MouseState) -> Iterator[Change]:
    board = board_of(state)
    for index, cheese in enumerate(state.moving_cheese):
        if cheese.cell != board.gone:
            changed = state._replace(moving_cheese=_moved(state.moving_cheese, index, board.gone))
            yield Change(
                "remove the moving cheese", changed, divmod(int(cheese.cell), board.size), f"moving cheese {index}"
            )

    has_cheese, is_big = (unpack_on_host(cells, board.size**2) for cells in (state.small_cheese, board.still_cheese))
    cells = np.flatnonzero(has_cheese)
    all_but_one = pack_table(has_cheese & (np.arange(board.size**2) != cells[:, None]))
    for cell, left in zip(cells.tolist(), zip(*all_but_one, strict=True), strict=True):
        look = "still cheese" if is_big[cell] else "small cheese"
        name = LEGEND[look].name
        yield Change(
            f"remove the {name}", state._replace(small_cheese=left), divmod(cell, board.size), f"{look} {cell}"
        )


def _cheeses_left(state: MouseState) -> tuple[int, int]:
    """The small ones, and the big."""
    board = board_of(state)
    has_cheese, is_big = (unpack_on_host(cells, board.size**2) for cells in (state.small_cheese, board.still_cheese))
    moving = sum(int(cheese.cell != board.gone) for cheese in state.moving_cheese)
    return int(has_cheese.sum()), int((has_cheese & is_big).sum()) + moving


def _objection(draft: Sequence[int], token: int) -> str:
    is_count = FIRST_NUM <= token < LOOP
    if draft and draft[-1] == LOOP:
        return "" if is_count else "Loop needs a number next, which says how often to move."
    if draft and FIRST_NUM <= draft[-1] < LOOP:
        return "" if token < FIRST_NUM else "The loop needs an arrow next."
    if token == END:
        return "" if draft else "There is no program to run yet: add an arrow first."
    if len(draft) == MAX_TOKENS:
        return f"A program holds at most {MAX_TOKENS} tokens: Run it, or Erase one."
    if token == LOOP and len(draft) > LAST_LOOP_INDEX:
        return f"Loop must be among the first {LAST_LOOP_INDEX + 1} tokens of a program."
    return "A number can only follow Loop." if is_count else ""


class MouseView(View):
    game: MouseGame
    fps = 8.0
    player = "mouse", "the mouse"

    def __init__(self, game: MouseGame) -> None:
        super().__init__(game)
        self.token_names = token_words(game.rules)

    def action_text(self, action: Int[np.ndarray, "12"]) -> str:
        try:
            return program_to_text(action, self.game.rules)
        except UserError:
            return f"invalid program {action.tolist()}"

    def between(self, state: MouseState, action: Int[np.ndarray, "12"], key: Key[Array, ""]) -> list[MouseState]:
        runs = jax.device_get(self.game.after_each_move(state, action, key))
        shown = (take(runs, move) for move in range(1, runs.moves[-1] + (runs.catches[-1] > 0)))
        return [run.applied_to(state) for run in shown]

    def paths(self, state: MouseState, action: Int[np.ndarray, "12"]) -> tuple[Path, ...]:
        """Of a whole program, or of one that is still being written."""
        route = np.append(state.mouse, _mouse_route(self.game, state, _without_unfinished_loop(action))).astype(int)
        cells = route[np.diff(route, prepend=-1) != 0].tolist()
        return (Path("path", tuple(divmod(cell, board_of(state).size) for cell in cells)),)

    def events(
        self, state: MouseState, action: Int[np.ndarray, "12"], key: Key[Array, ""], after: MouseState
    ) -> list[str]:
        run = take(jax.device_get(self.game.after_each_move(state, action, key)), -1)
        small, big = np.subtract(_cheeses_left(state), _cheeses_left(after))
        meals = [counted(count, name) for count, name in ((small, "small cheese"), (big, "big cheese")) if count]
        events = [f"The mouse ate {' and '.join(meals) or 'nothing'}."]
        if bumps := int(run.moves - run.steps):
            events.append(f"It walked into a wall {counted(bumps, 'time')}.")
        if run.catches:
            sequel = "" if after.terminated else " It went back to its start."
            lives = counted(int(state.life - after.life), "life", "lives")
            events.append(f"It was caught by a cat, and lost {lives}.{sequel}")
        return events

    def button(self, state: MouseState, draft: Sequence[int], token: int) -> Button:
        return Button("Run" if token == END else super().button(state, draft, token).label, _objection(draft, token))

    def changes(self, state: MouseState) -> Iterable[Change]:
        return [*_cats_moved_away(state), *_cheeses_removed(state)]

    def input_name(self, start: int) -> str:
        grids = 4 * self.game.size**2
        return "maze" if start < grids else "positions" if start == grids else "counters"

    def scene(self, state: MouseState) -> Scene:
        board = board_of(state)
        size = board.size
        floor = unpack_on_host(board.floor, size**2).reshape(size, size)
        shown = max(self.game.rules.maze.size, np.argwhere(floor).max() + 1)  # without the walls that pad a maze
        is_small, is_big = (unpack_on_host(cells, size**2) for cells in (state.small_cheese, state.still_cheese(board)))
        pieces = (
            *_still_pieces("small cheese", is_small & ~is_big, size),
            *_still_pieces("still cheese", is_big, size),
            *_pieces("moving cheese", enumerate(cheese.cell for cheese in state.moving_cheese), size),
            Piece("mouse", "mouse", *divmod(int(state.mouse), size)),
            *_pieces("cat", enumerate(cat.cell for cat in state.cats), size),
        )
        steps, runs = jax.device_get(_limits(self.game, state))
        status = (
            ("turn", f"{state.run}/{runs}"),
            ("moves", f"{state.step}/{steps}"),
            ("lives", str(state.life)),
            ("score", str(state.score)),
        )
        return Scene(
            LEGEND, _floor_and_walls(floor[:shown, :shown]), pieces, status=status, banner=ending_text(self.game, state)
        )
