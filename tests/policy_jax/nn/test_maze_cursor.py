"""The any-maze cursor, against plain searches and its torch twin."""

from functools import cache

import jax
import numpy as np
import pytest
import torch

from mouse_jax.features import any_maze_features
from mousehive_core.card import END, LOOP
from mousehive_core.model_spec import region_radii
from policy_jax.devices import accelerator_path
from policy_jax.nn.cursor import cursor_features, cursor_tables
from policy_torch.maze_cursor import MazeTables
from tests.reference import maze_cursor as reference

GAMES, REPEATS = 12, tuple(range(1, 11))
REGIONS = slice(88, 248)  # of the features


class Case:
    """Scattered walls with 0 to 5 cats, and a program with a loop in it."""

    def __init__(self, size):
        random = np.random.default_rng(size)
        self.size, self.tables = size, any_maze_features(size, REPEATS).tables
        self.observations = np.zeros((GAMES, 4 * size * size + 344), np.float32)
        self.tokens = random.integers(0, 4, (GAMES, 9), np.int32)
        self.tokens[:, 2], self.tokens[:, 3], self.tokens[:, -1] = LOOP, random.integers(100, 110, GAMES), END
        self.games = []
        for number, observation in enumerate(self.observations):
            floor = set()
            while len(floor) < 30:
                scattered = {(row, column) for row, column in np.argwhere(random.random((size, size)) < 0.7).tolist()}
                mouse = sorted(scattered)[random.integers(len(scattered))]
                floor = reference.distances(scattered, mouse)
            cats = [list(floor)[index] for index in random.choice(range(1, 30), number % 6, replace=False)]
            items = {cell for cell in floor if cell != mouse and random.random() < 0.5}
            planes = observation[: 4 * size * size].reshape(4, size, size)
            planes[0] = 1
            planes[(0, *zip(*floor, strict=True))], planes[(1, *zip(*items, strict=True))] = 0, 10
            observation[4 * size * size :][:14] = np.ravel([mouse, *cats] + [(-1, -1)] * (6 - len(cats)))
            self.games.append((set(floor), mouse, cats, items))

        @jax.jit
        def along(observations, tokens):
            tables = cursor_tables(self.tables)
            features, last = tables.features_along(tables.begin(observations), tokens)
            return features, last.walker

        self.features, self.walker = jax.device_get(along(self.observations, self.tokens))

    def directions(self, number):
        first, second, _, count, looped, *rest, _ = self.tokens[number].tolist()
        return [first, second, *[looped] * (count - 99), *rest]


case_of = cache(Case)
sizes = pytest.mark.parametrize("size", [11, 21])


@sizes
def test_the_cursor_walks_eats_and_meets_cats_as_a_plain_simulation_does(size):
    case = case_of(size)
    for number, (floor, mouse, cats, items) in enumerate(case.games):
        path, meetings = reference.walk(floor, mouse, cats, case.directions(number))
        assert divmod(case.walker.cell[number], size) == path[-1]
        rows = case.walker.items[:, number].tolist()
        left = {(row, column) for row, column in np.ndindex(size, size) if rows[row] >> column & 1}
        assert left == items - set(path)
        assert case.walker.exposure[number] == pytest.approx(meetings, abs=1e-5)
    assert case.walker.exposure.max() > 0.5


@sizes
def test_regions_hold_what_a_breadth_first_search_finds_each_way(size):
    case = case_of(size)
    for number, (floor, mouse, cats, items) in enumerate(case.games):
        path, _ = reference.walk(floor, mouse, cats, case.directions(number))
        items = items - set(path)
        ends = {cell for cell in items if sum(reference.ahead(cell, side) in items for side in range(4)) <= 1}
        regions = [
            [reference.region(floor, path[-1], way, radius) for way in range(4)] for radius in region_radii(size)
        ]
        expected = [
            [[len(region & cells) for region in ring] for ring in regions] for cells in (floor, items, ends, set(cats))
        ]
        np.testing.assert_allclose(case.features[number, -1, REGIONS], np.log1p(expected).ravel() / 2, atol=1e-6)


@sizes
def test_the_twin_has_the_same_features(size):
    case = case_of(size)
    twin = MazeTables({name: table.shape for name, table in case.tables.items()})
    twin.load_state_dict({name: torch.tensor(table) for name, table in case.tables.items()})
    cursor = twin.begin(torch.tensor(case.observations))
    features = [twin.features(cursor)]
    for token in torch.tensor(case.tokens).T:
        cursor = twin.follow(cursor, token)
        features.append(twin.features(cursor))
    assert case.features.shape[-1] == twin.feature_count
    np.testing.assert_allclose(torch.stack(features, 1), case.features, atol=1e-5)


def test_an_accelerators_path_has_the_same_features():
    case = case_of(11)
    with accelerator_path():
        features, _ = jax.jit(cursor_features)(case.tables, case.observations, case.tokens)
    np.testing.assert_allclose(features, case.features, atol=1e-6)
