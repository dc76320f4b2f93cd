"""The tables behind the networks' cursors.

Those for any maze depend on the board's size, and not on its walls. Those for one maze hold facts about it, and how
wanderers spread through it.
"""

from collections.abc import Collection
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mouse_jax.layout import MAX_CATS
from mouse_jax.maze import CELLS, GONE, OFFSETS, SIZE, Maze
from mouse_jax.observation import observe
from mouse_jax.rules import Rules
from mouse_jax.state import MouseState
from mouse_jax.wanderers import DIE, TURNS, choices
from mousehive_core import card
from mousehive_core.errors import UserError
from mousehive_core.model_spec import CARD_SEGMENTS, Segment
from policy_jax.game import Features, PrivilegedFeatures

NEARBY = 2
SCENT_DECAYS = (0.1, 0.5, 0.8)  # per move: from "the nearest cheese" to "where most of it is"
HORIZON, ESCAPE_MOVES = 12, 4
HEADING_SLOTS = card.PADDING + 1 + np.arange(4, dtype=np.int32).reshape(2, 2)


def _token_tables(repeats: tuple[int, ...]) -> dict[str, np.ndarray]:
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
        **_token_tables(repeats),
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


def _presence(
    maze: Maze, cells: np.ndarray, headings: Float[np.ndarray, "start 4"]
) -> Float[np.ndarray, "start moves cell"]:
    """The chance that a lone wanderer is on a cell after some moves, given the odds of its heading."""
    step = np.eye(len(choices(maze)))[choices(maze)].sum(1) / DIE
    poses = np.zeros((len(cells), CELLS + 1, 4))
    poses[np.arange(len(cells)), cells] = headings / np.maximum(headings.sum(1, keepdims=True), 1)
    chances = []
    for _ in range(HORIZON + ESCAPE_MOVES + 2):
        chances.append(poses.sum(-1)[:, cells])
        poses = (poses.reshape(len(cells), -1) @ step).reshape(poses.shape)
    return np.stack(chances, 1)


def _encounters(presence: np.ndarray, beside: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """For a step onto a node: the chance of a wanderer there before and after, of no way on, and its lead."""
    before, after = presence[:, :-1], presence[:, 1:]
    cornered = np.zeros_like(presence)
    for _ in range(ESCAPE_MOVES):
        swaps = np.minimum(before[..., beside], after[..., None])
        cornered[:, :-1] = ((after + cornered[:, 1:])[..., beside] + swaps).min(-1)
    lead = distances[:, None] - np.arange(presence.shape[1])[:, None]
    chances = np.sqrt(np.minimum([before[:, :HORIZON], after[:, :HORIZON], cornered[:, 1 : HORIZON + 1]], 1))
    return np.round(255 * np.stack([*chances, np.clip(1 - lead[:, :HORIZON] / 8, 0, 1)], -1)).astype(np.uint8)


def _has_the_cards_shape(rules: Rules) -> bool:
    if not isinstance(rules.maze, Maze):
        return False
    layout = rules.maze.layout
    return (rules.maze.size, len(layout.cats), len(layout.moving_cheese)) == (SIZE, 2, 2)


def features(rules: Rules) -> Features:
    """Tables of the maze itself, if the game has just one and it is like the card's. Otherwise, those for any."""
    return features_like(rules, ["encounters" if _has_the_cards_shape(rules) else "turns"])


def features_like(rules: Rules, tables: Collection[str]) -> Features:
    if "encounters" not in tables:
        return any_maze_features(max(rules.maze.size, SIZE), rules.repeats)
    if not _has_the_cards_shape(rules):
        raise UserError("it reads tables of one 11x11 maze with two cats and two moving cheeses; mouse-any plays any")
    return _one_maze_features(rules)


def _one_maze_features(rules: Rules) -> Features:
    maze = rules.maze
    cells = np.append(np.flatnonzero(maze.floor), GONE)
    nowhere = len(cells) - 1
    node = np.full(CELLS + 1, nowhere)
    node[cells] = np.arange(len(cells))
    beside = node[maze.next_cell[cells]]
    distances = np.pad(maze.distances, (0, 1), constant_values=CELLS)[np.ix_(cells, cells)]

    jump = [np.repeat(np.arange(len(cells))[:, None], 4, 1)]
    for _ in range(max(rules.repeats)):
        jump.append(beside[jump[-1], np.arange(4)])
    starts = card.MOUSE, card.CATS, card.CATS + 2, card.MOVING_CHEESE, card.MOVING_CHEESE + 2
    # Far scents are floored, since numbers too small for float32 make processors slow.
    kernels = np.maximum(np.array(SCENT_DECAYS)[:, None] ** distances[:, None], 1e-30)

    whole_numbers = {
        "places": np.array(starts)[:, None] + np.arange(2),
        "node_at": np.pad(node[:CELLS].reshape(SIZE, SIZE), (1, 0), constant_values=nowhere),
        "item_index": np.append(card.SMALL_CHEESE + cells[:-1], card.PADDING),
        **_token_tables(rules.repeats),
        "jump": np.stack(jump, -1),
        "around": np.column_stack([np.arange(len(cells)), beside]),
        "distances": distances,
    }
    tables = {name: table.astype(np.int32) for name, table in whole_numbers.items()}
    presence = _presence(maze, cells, maze.is_open[cells][:, np.arange(4) ^ 1])  # it came from any open side
    tables |= {"kernels": kernels.astype(np.float32), "encounters": _encounters(presence, beside, distances)}
    walls = list(range(card.WALLS, card.WALLS + CELLS)), (~maze.floor).ravel().astype(float).tolist()
    return Features(tables, walls, segments=CARD_SEGMENTS)


@dataclass(frozen=True)
class _ObserveHeadings:
    """Not a closure, so that a search can be pickled."""

    rules: Rules
    rows_per_heading: int

    def __call__(self, state: MouseState) -> Float[Array, "828"]:
        places = [[cat.cell // SIZE + self.rows_per_heading * (1 + cat.heading), cat.cell % SIZE] for cat in state.cats]
        return observe(state, self.rules).at[HEADING_SLOTS].set(jnp.array(places, jnp.float32))


def privileged_features(rules: Rules) -> PrivilegedFeatures:
    """The same features, worked out from the cats' true headings.

    A cat's place moves to unused padding, with its heading folded into the row, and so finds a row of its own in
    `encounters`. The network itself is unchanged.
    """
    maze, tables = rules.maze, _one_maze_features(rules).tables
    cells, node_at = np.append(np.flatnonzero(maze.floor), GONE), tables["node_at"]
    known = (_presence(maze, cells, np.tile(heading, (len(cells), 1))) for heading in np.eye(4))
    encounters = [_encounters(presence, tables["around"][:, 1:], tables["distances"]) for presence in known]
    tables["places"][1:3] = HEADING_SLOTS
    tables["node_at"] = np.concatenate([node_at + len(cells) * block for block in range(5)])
    tables["encounters"] = np.concatenate([tables["encounters"], *encounters])
    return PrivilegedFeatures(tables, _ObserveHeadings(rules, len(node_at)))
