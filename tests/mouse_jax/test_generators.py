"""Properties of generated and mutated mazes, checked by plain breadth-first search."""

from collections import Counter
from functools import cache

import jax
import numpy as np
import pytest

from mouse_jax.generators import GENERATORS, HELD_OUT, MIX, generator, mutate
from mousehive_core.errors import UserError
from policy_jax.grid import rows

KEYS = jax.random.split(jax.random.key(3), 256)
CASES = [("random", 11, 2, 2), ("caves", 5, 6, 5), ("rings", 8, 0, 0), ("diagonals", 21, 1, 0)]


@cache
def generated(*case):
    return jax.jit(jax.vmap(generator(*case)))(KEYS)


def each(layouts):
    on_host = jax.device_get(layouts)
    return [jax.tree.map(lambda leaf, i=i: leaf[i], on_host) for i in range(len(on_host.floor))]


def cells_of(grid):
    return {(int(row), int(column)) for row, column in np.argwhere(grid)}


def neighbours(floor, cell):
    row, column = cell
    return floor & {(row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)}


def steps_from(floor, start):
    steps, queue = {start: 0}, [start]
    for cell in queue:
        for other in neighbours(floor, cell) - steps.keys():
            steps[other] = steps[cell] + 1
            queue.append(other)
    return steps


def assert_fair(layout):
    size, floor = len(layout.floor), cells_of(layout.floor)
    mouse, cats = divmod(int(layout.mouse), size), [divmod(int(cat), size) for cat in layout.cats]
    steps, radius = steps_from(floor, mouse), min(3, size // 2 - 1)
    assert steps.keys() == floor
    assert len(floor) > size * size / 4

    moving = [cell for plane in layout.moving_cheese for cell in cells_of(plane)]
    pieces = [mouse, *cats, *moving, *cells_of(layout.still_cheese)]
    assert len(set(pieces)) == len(pieces) == 1 + len(cats) + len(layout.moving_cheese) + 2
    assert set(pieces) <= floor
    assert len({row for row, _ in moving[:2]}) == len(moving[:2])

    assert all(steps[cat] > radius for cat in cats)
    junctions = [cell for cell in floor if len(neighbours(floor, cell)) >= 3]
    assert min((steps[cell] for cell in junctions), default=0) <= radius


@pytest.mark.parametrize("case", CASES, ids=str)
def test_mazes_are_connected_fair_and_all_different(case):
    _, size, cats, moving_cheeses = case
    layouts = generated(*case)
    assert layouts.cats.shape == (len(KEYS), cats)
    assert layouts.moving_cheese.shape == (len(KEYS), moving_cheeses, size, size)
    for layout in each(layouts):
        assert_fair(layout)
    assert len({b"".join(leaf.tobytes() for leaf in layout) for layout in each(layouts)}) == len(KEYS)


def test_the_mix_has_each_kind_in_its_share_and_no_held_out_kind():
    kinds = generator("random").kinds
    assert {"random", *kinds, *HELD_OUT} == set(GENERATORS)
    assert not set(kinds) & set(HELD_OUT)
    counts = Counter(kinds[kind] for kind in generated(*CASES[0]).kind.tolist())
    for kind in kinds:
        assert counts[kind] / len(KEYS) == pytest.approx(MIX.count(kind) / len(MIX), abs=0.08)


def test_kinds_look_like_their_names():
    layouts, kinds = jax.device_get(generated(*CASES[0])), generator("random").kinds
    floors = {name: layouts.floor[layouts.kind == kind] for kind, name in enumerate(kinds)}

    def open_squares(floor):
        return (floor[1:, 1:] & floor[1:, :-1] & floor[:-1, 1:] & floor[:-1, :-1]).sum()

    def is_symmetric(floor):
        return any((floor == np.flip(floor, axes)).all() for axes in (0, 1, (0, 1)))

    assert max(map(open_squares, floors["corridors"])) == 0
    assert np.mean([open_squares(floor) for floor in floors["blocks"]]) > 25
    assert np.mean([is_symmetric(floor) for floor in floors["mirrored"]]) > 0.9
    assert not any(map(is_symmetric, floors["scattered"]))


def test_mutation_makes_small_changes_that_add_up_and_stay_fair():
    first = layouts = generated(*CASES[0])
    mutate_all = jax.jit(lambda step, layouts: jax.vmap(mutate)(jax.random.split(jax.random.key(step), 256), layouts))
    for step in range(40):
        before, layouts = layouts, mutate_all(step, layouts)
        if step in (0, 39):
            for layout in each(layouts):
                assert_fair(layout)
    assert 2 < (before.floor != layouts.floor).sum((1, 2)).mean() < 5
    assert 0.75 < (before.mouse == layouts.mouse).mean() < 0.97
    assert (first.floor != layouts.floor).sum((1, 2)).mean() > 30
    np.testing.assert_array_equal(first.kind, layouts.kind)


@pytest.mark.parametrize("size", [5, 16, 21])
def test_pick_gives_each_cell_of_a_set_once_as_the_word_counts_up(size):
    grid = np.random.default_rng(size).random((size, size)) < 0.6
    picked = jax.jit(jax.vmap(lambda word: rows.number(rows.pick(word, rows.pack(grid)))))
    np.testing.assert_array_equal(picked(np.arange(grid.sum(), dtype=np.uint32)), np.flatnonzero(grid))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("room",), "choose from random, corridors"),
        (("rooms", 4), "size must be a whole number from 5 to 21, not 4"),
        (("rooms", 11.0), "size must be a whole number"),
        (("rooms", 11, 7), "cats must be a whole number from 0 to 6"),
        (("rooms", 11, 2, -1), "moving_cheeses must be a whole number from 0 to 5"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(UserError, match=cause):
        generator(*arguments)
