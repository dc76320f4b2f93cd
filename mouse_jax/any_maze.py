"""The tables of the cursor that plays any maze. They depend on the board's size, and not on its walls."""

import numpy as np

from mouse_jax.layout import MAX_CATS
from mouse_jax.maze import OFFSETS
from mouse_jax.wanderers import TURNS
from mousehive_core import card
from mousehive_core.model_spec import Segment
from policy_jax.game import Features

NEARBY = 2


def token_tables(repeats: tuple[int, ...]) -> dict[str, np.ndarray]:
    """What each token means to a cursor."""
    tokens = np.arange(card.VOCABULARY)
    token_repeats = np.ones_like(tokens)
    token_repeats[card.FIRST_NUM : card.LOOP] = repeats
    return {"token_direction": np.where(tokens < 4, tokens, -1), "token_repeats": token_repeats}


def any_maze_features(size: int, repeats: tuple[int, ...]) -> Features:
    cells = size * size
    growth = 4 * cells - card.MOUSE  # how far the four planes push the rest of the observation
    mouse, scalars = card.MOUSE + growth, card.SCALARS + growth
    rows, columns = np.divmod(np.arange(cells), size)

    def moved_by(down: int, right: int) -> np.ndarray:
        row, column = rows + down, columns + right
        is_inside = (row >= 0) & (row < size) & (column >= 0) & (column < size)
        return np.append(np.where(is_inside, row * size + column, cells), cells)

    square = range(-NEARBY, NEARBY + 1)
    whole_numbers = {
        "places": mouse + np.arange(2 * (1 + MAX_CATS)).reshape(-1, 2),
        "cell_at": np.pad(np.arange(cells).reshape(size, size), (1, 0), constant_values=cells),
        "planes": np.arange(2 * cells).reshape(2, cells),
        "rays": [[moved_by(n * down, n * right) for down, right in OFFSETS] for n in range(max(repeats) + 1)],
        "nearby": [moved_by(down, right) for down in square for right in square],
        **token_tables(repeats),
    }
    tables = {name: np.array(table, np.int32) for name, table in whole_numbers.items()}
    tables["turns"] = np.eye(4, dtype=np.float32)[TURNS].mean(2)

    every_segment = (
        Segment(0, mouse, card.SCALE),
        Segment(mouse, card.PADDING + growth, levels=size + 1),
        Segment(scalars, scalars + 6, card.SCALE),
    )
    # Lives, runs and steps alone: no weight is then tied to a cell, so one network plays boards of every size.
    counters = Segment(scalars + 1, scalars + 6, card.SCALE)
    return Features(tables, segments=every_segment, cursor_segments=(counters,))
