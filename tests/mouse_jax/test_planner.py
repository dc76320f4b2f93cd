"""The planner on any maze, and its forecast of the cats."""

from collections import Counter
from dataclasses import dataclass
from functools import cache, partial

import jax
import numpy as np
import pytest

from mouse_jax import LEVEL_3, Maze, MouseGame, blind_planner, planner, random_player, running_max
from mouse_jax.policies.cells import Cells
from mouse_jax.policies.forecast import CERTAIN, forecast
from mouse_jax.policies.planner import DEFAULT_WEIGHTS, best_programs
from mousehive import make_game
from policy_jax import devices, rollout
from tests.mouse_jax.test_mazes import mixed_mazes
from tests.reference.mouse import STEPS

KEYS = jax.random.split(jax.random.key(0), 24)


def drawn(size, is_wall, **places):
    """`places` has the mouse's (row, column) and a list of the cats'."""
    symbols = {places["mouse"]: "M"} | {place: str(cat) for cat, place in enumerate(places.get("cats", []))}
    cells = [[symbols.get((r, c), "#" if is_wall(r, c) else ".") for c in range(size)] for r in range(size)]
    return Maze(tuple(map("".join, cells)))


def room(row, column):
    return False


def pillars(row, column):
    return row % 2 and column % 2


def winding(size):
    return lambda row, column: row % 2 and column != (size - 1 if row % 4 == 1 else 0)


WITHOUT_CATS = [
    drawn(5, room, mouse=(2, 2)),
    drawn(11, room, mouse=(5, 5)),
    drawn(21, room, mouse=(10, 10)),
    drawn(21, pillars, mouse=(10, 10)),
    drawn(21, winding(21), mouse=(10, 10)),  # once it has cleared one half, the next cheese is 120 steps away
]
WITH_CATS = [
    drawn(11, room, mouse=(5, 5), cats=[(0, 0), (10, 10)]),
    drawn(11, pillars, mouse=(4, 4), cats=[(0, 0), (10, 10)]),
    drawn(15, room, mouse=(7, 7), cats=[(0, 0), (0, 14), (14, 0), (14, 14), (0, 7), (14, 7)]),
]


def test_it_does_not_stall_at_any_size_or_number_of_cats():
    game = make_game("mouse", maze=WITHOUT_CATS + WITH_CATS)
    results = rollout(game, planner(game), 96)
    has_cats = results.kind >= len(WITHOUT_CATS)
    assert len(set(results.kind.tolist())) == len(WITHOUT_CATS + WITH_CATS)
    assert results.won[~has_cats].all()
    assert results.won[has_cats].mean() > 0.75


def plain_forecast(maze, cell, headings, moves):
    """One cat's chance of being in each cell after each move, by the rules as they are written."""

    def ways(place):
        beside = [(place[0] + down, place[1] + right) for down, right in STEPS]
        return {way: to for way, to in enumerate(beside) if min(to) >= 0 and max(to) < 11 and maze.floor[to]}

    place = divmod(cell, 11)
    headings = headings or [way ^ 1 for way in ways(place)]
    poses, chances = {(place, heading): 1 / len(headings) for heading in headings}, np.zeros((moves, 11, 11))
    for move in range(moves):
        following = Counter()
        for (place, heading), chance in poses.items():
            options = ways(place)
            if len(options) >= 3:
                options.pop(heading ^ 1, None)
            elif heading in options:
                options = {heading: options[heading]}
            for way, to in options.items():
                following[to, way] += chance / len(options)
                chances[move][to] += chance / len(options)
        poses = following
    return chances.reshape(moves, -1)


@cache
def mixed_states():
    game = make_game("mouse", maze=mixed_mazes(11, 6, 0))
    return game, jax.jit(jax.vmap(game.start))(game.params, KEYS)


@pytest.mark.parametrize("blind", [False, True])
def test_the_forecast_is_the_sum_of_each_cats_chances(blind):
    game, states = mixed_states()

    @jax.jit
    def arriving(states):
        board = game.board(states)
        return forecast(board, Cells.of(board), states.cats, blind, 8).arriving

    expected, cats = np.zeros((8, 121, len(KEYS))), jax.device_get(states.cats)
    for index, maze in enumerate(game.rules.maze.mazes):
        for cat in cats[: len(maze.cat_starts)]:
            headings = None if blind else [int(cat.heading[index])]
            expected[..., index] += plain_forecast(maze, int(cat.cell[index]), headings, 8)
    assert expected[-1].sum(0).max() == pytest.approx(6)
    np.testing.assert_allclose(np.asarray(arriving(states)) / CERTAIN, expected, atol=1e-3)


def test_a_maze_in_the_state_gives_the_programs_of_the_compiled_one_on_either_path():
    game = MouseGame()
    in_state = jax.jit(jax.vmap(partial(game.start, LEVEL_3.layout)))(KEYS)
    cheese = jax.random.bits(KEYS[0], (4, len(KEYS)))
    in_state = in_state._replace(small_cheese=tuple(np.array(in_state.small_cheese) & cheese))

    def programs(states):
        return jax.jit(lambda states: best_programs(game, False, DEFAULT_WEIGHTS, states, 1))(states)

    expected = programs(in_state._replace(board=None))
    assert len(np.unique(expected, axis=0)) > 4  # so that the comparison is of varied programs
    with devices.accelerator_path():
        np.testing.assert_array_equal(programs(in_state), expected)


@pytest.mark.parametrize("build", [random_player, planner, blind_planner, running_max])
def test_a_player_that_is_built_again_is_the_same_argument_to_a_compiled_program(build):
    first, second = (jax.tree.structure(build(make_game("mouse", maze="random"))) for _ in range(2))
    assert first == second and hash(first) == hash(second)


def test_running_max_simulates_the_game_that_it_is_given():
    @dataclass(frozen=True)
    class PaidForLeft(MouseGame):
        def step(self, state, action, key):
            return state._replace(reward=100 * (action == 2).sum().astype(np.float32))

    game = PaidForLeft()
    programs = jax.jit(running_max(game))(None, jax.jit(jax.vmap(game.init))(KEYS[:1]), KEYS[:1])
    assert programs[0, :10].tolist() == [2] * 10
