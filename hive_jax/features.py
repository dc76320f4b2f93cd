"""The tables behind the networks' cursors: the picture as seen from the hero, and the parts that the swarm shares."""

import numpy as np

from hive_jax.maps import CELLS, OFFSETS, SIZE
from hive_jax.observation import AMMO, EXIT, GEM, HERO, HP, MONSTERS, WALLS
from hive_jax.rules import Rules
from hive_jax.state import ACTIONS, FIRE
from policy_jax.game import Features

CHANNELS = 8
WALL_RADIUS, VISIT_RADIUS = 5, 1


def features(rules: Rules) -> Features:
    entries = window_entries({MONSTERS: max(rules.vision, 1), WALLS: WALL_RADIUS, HERO: VISIT_RADIUS, HP: 0, AMMO: 0})
    tables = {
        "anchors": planes([HERO, GEM, EXIT], CHANNELS),
        "window": window(entries, CHANNELS, WALLS),
        "bearings": bearings(),
        "clauses": _clauses(rules, entries),
    }
    return Features(tables, masks_actions=True)


def window_entries(radii: dict[int, int]) -> list[tuple[int, int, int]]:
    """A window's entries, given each channel's reach: a channel, and an offset from the centre."""
    return [(channel, down, right) for channel, radius in radii.items() for down, right in _diamond(radius)]


def _diamond(radius: int) -> list[tuple[int, int]]:
    span = range(-radius, radius + 1)
    return [(down, right) for down in span for right in span if abs(down) + abs(right) <= radius]


def planes(wanted: list[int], channels: int) -> np.ndarray:
    """For each wanted channel, each cell's index in the flat observation."""
    return (np.arange(CELLS) * channels + np.array(wanted)[:, None]).astype(np.int32)


def window(entries: list[tuple[int, int, int]], channels: int, walls: int) -> np.ndarray:
    """For a centre on each cell, each entry's index in the flat observation, and then a 1. Off the grid is wall."""
    zero, one = CELLS * channels, CELLS * channels + 1  # the indices of two constants after the observation
    channel, down, right = np.array(entries).T
    centre_rows, centre_columns = np.divmod(np.arange(CELLS)[:, None], SIZE)
    rows = centre_rows + down
    columns = centre_columns + right
    on_grid = (rows >= 0) & (rows < SIZE) & (columns >= 0) & (columns < SIZE)
    index = (rows * SIZE + columns) * channels + channel
    indices = np.where(on_grid, index, np.where(channel == walls, one, zero))
    return np.pad(indices, ((0, 0), (0, 1)), constant_values=one).astype(np.int32)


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


def bearings() -> np.ndarray:
    """From each cell to each other: whether they are one, and whether the gap in each direction passes each step."""
    rows, columns = np.divmod(np.arange(CELLS)[:, None], SIZE)
    steps = np.array([0, 1, 2, 4, 6])
    gaps = rows.T - rows, rows - rows.T, columns.T - columns, columns - columns.T
    arrived = np.eye(CELLS, dtype=bool)[..., None]
    return np.concatenate([arrived, *(gap[..., None] > steps for gap in gaps)], -1).astype(np.uint8)
