"""The changes of state that make the mouse's saliency map."""

from collections.abc import Iterator

import numpy as np

from mouse_jax.state import MouseState, board_of
from mouse_jax.wanderers import Wanderer
from policy_jax.grid import paths
from policy_jax.grid.bitboard import pack_table, unpack_on_host
from policy_jax.render.viewing import Change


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
        yield Change(f"move cat {index} far away", changed, divmod(cell, board.size), f"cat {index}")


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
        name, look = ("big cheese", "still cheese") if is_big[cell] else ("cheese", "small cheese")
        yield Change(
            f"remove the {name}", state._replace(small_cheese=left), divmod(cell, board.size), f"{look} {cell}"
        )


def changes(state: MouseState) -> list[Change]:
    return [*_cats_moved_away(state), *_cheeses_removed(state)]
