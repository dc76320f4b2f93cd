"""The tables behind the network's cursor: the picture as seen from the hero, and which actions it allows."""

import numpy as np

from hive_jax.maps import CELLS, OFFSETS, SIZE
from hive_jax.observation import AMMO, EXIT, GEM, HERO, HP, MONSTERS, WALLS
from hive_jax.rules import Rules
from hive_jax.state import ACTIONS, FIRE
from policy_jax.game import Features

CHANNELS = 8
ZERO, ONE = CELLS * CHANNELS, CELLS * CHANNELS + 1  # the indices of two constants after the observation
WALL_RADIUS, VISIT_RADIUS = 5, 1


def _diamond(radius: int) -> list[tuple[int, int]]:
    span = range(-radius, radius + 1)
    return [(down, right) for down in span for right in span if abs(down) + abs(right) <= radius]


def features(rules: Rules) -> Features:
    # Each entry of the window is a channel, and an offset from the hero.
    radii = {MONSTERS: max(rules.vision, 1), WALLS: WALL_RADIUS, HERO: VISIT_RADIUS, HP: 0, AMMO: 0}
    entries = []
    for channel, radius in radii.items():
        entries += [(channel, down, right) for down, right in _diamond(radius)]

    anchors = np.arange(CELLS) * CHANNELS + np.array([[HERO], [GEM], [EXIT]])
    tables = {
        "anchors": anchors.astype(np.int32),
        "window": _window(entries).astype(np.int32),
        "bearings": _bearings().astype(np.uint8),
        "clauses": _clauses(rules, entries),
    }
    return Features(tables, masks_actions=True)


def _window(entries: list[tuple[int, int, int]]) -> np.ndarray:
    """For the hero on each cell, each entry's index in the flat observation, and then ONE. Off the grid is wall."""
    channel, down, right = np.array(entries).T
    hero_rows, hero_columns = np.divmod(np.arange(CELLS)[:, None], SIZE)
    rows = hero_rows + down
    columns = hero_columns + right
    on_grid = (rows >= 0) & (rows < SIZE) & (columns >= 0) & (columns < SIZE)
    index = (rows * SIZE + columns) * CHANNELS + channel
    window = np.where(on_grid, index, np.where(channel == WALLS, ONE, ZERO))
    return np.pad(window, ((0, 0), (0, 1)), constant_values=ONE)


def _clauses(rules: Rules, entries: list[tuple[int, int, int]]) -> np.ndarray:
    """Two weighted sums over the window for each action, which is legal if both are positive."""
    channel, down, right = np.array(entries).T
    clauses = np.zeros((len(entries) + 1, 2, len(ACTIONS)), np.float32)
    clauses[-1] = 1
    for direction, (row, column) in enumerate(OFFSETS[:4].tolist()):
        for blocker in WALLS, MONSTERS:  # the weakest monster shows as 1 / its full health
            clauses[entries.index((blocker, row, column)), 0, direction] = -2 * rules.monster_health
    clauses[-1, :, FIRE] = 0
    clauses[:-1, 0, FIRE] = channel == AMMO
    clauses[:-1, 1, FIRE] = (channel == MONSTERS) & (abs(down) + abs(right) <= rules.range)
    return clauses


def _bearings() -> np.ndarray:
    """From each cell to each other: whether they are one, and whether the gap in each direction passes each step."""
    rows, columns = np.divmod(np.arange(CELLS)[:, None], SIZE)
    steps = np.array([0, 1, 2, 4, 6])
    gaps = rows.T - rows, rows - rows.T, columns.T - columns, columns - columns.T
    arrived = np.eye(CELLS, dtype=bool)[..., None]
    return np.concatenate([arrived, *(gap[..., None] > steps for gap in gaps)], -1)
