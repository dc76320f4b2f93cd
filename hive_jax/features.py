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
    radii = {MONSTERS: max(rules.vision, 1), WALLS: WALL_RADIUS, HERO: VISIT_RADIUS, HP: 0, AMMO: 0}
    entries = [(channel, *offset) for channel, radius in radii.items() for offset in _diamond(radius)]
    channel, down, right = np.array(entries).T
    rows, columns = np.divmod(np.arange(CELLS)[:, None], SIZE)
    on_grid = (np.minimum(rows + down, columns + right) >= 0) & (np.maximum(rows + down, columns + right) < SIZE)
    index = ((rows + down) * SIZE + columns + right) * CHANNELS + channel
    window = np.where(on_grid, index, np.where(channel == WALLS, ONE, ZERO))
    window = np.pad(window, ((0, 0), (0, 1)), constant_values=ONE)

    clauses = np.zeros((window.shape[1], 2, len(ACTIONS)), np.float32)
    clauses[-1] = 1
    for direction, (row, column) in enumerate(OFFSETS[:4].tolist()):
        for blocker in WALLS, MONSTERS:  # the weakest monster shows as 1 / its full health
            clauses[entries.index((blocker, row, column)), 0, direction] = -2 * rules.monster_health
    clauses[-1, :, FIRE] = 0
    clauses[:-1, 0, FIRE] = channel == AMMO
    clauses[:-1, 1, FIRE] = (channel == MONSTERS) & (abs(down) + abs(right) <= rules.range)

    steps = np.array([0, 1, 2, 4, 6])
    gaps = rows.T - rows, rows - rows.T, columns.T - columns, columns - columns.T
    arrived = np.eye(CELLS, dtype=bool)[..., None]
    bearings = np.concatenate([arrived, *(gap[..., None] > steps for gap in gaps)], -1)
    anchors = np.arange(CELLS) * CHANNELS + np.array([[HERO], [GEM], [EXIT]])
    tables = {
        "anchors": anchors.astype(np.int32),
        "window": window.astype(np.int32),
        "bearings": bearings.astype(np.uint8),
    }
    return Features(tables | {"clauses": clauses}, masks_actions=True)
