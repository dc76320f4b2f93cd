"""The original simulator's interface."""

import json
import random

import numpy as np
import pytest

from mouse_jax import LEVEL_3, LOOP, ORIGINAL, LightweightGameSimulator, Rules
from mousehive_core.errors import UserError
from tests.mouse_jax.test_game import COURTYARD
from tests.reference.mouse import STEPS, Mouse

UP, DOWN, LEFT, RIGHT = range(4)
ORIGINAL_KEYS = """level mouse mouse_last_pos cat cat_last_pos cat_direction sc wall junc deadend crzbc movbc score life
step step_limit run func_chance red_zone win_sign lose_sign catched"""


def simulator(rules="original", seed=0):
    return LightweightGameSimulator(level=3, rules=rules, seed=seed)


def with_last_cheese(game, row, column):
    cheese = np.zeros((11, 11), int)
    cheese[row, column] = 1
    return game.get_state_dict() | {"sc": cheese.tolist(), "movbc": [[-1, -1]] * 2}


def test_execute_program_returns_what_the_run_gained():
    game, plain = simulator(), Mouse(ORIGINAL, random.Random(0))
    for program in [UP, LOOP, 104, LEFT], [DOWN, UP]:  # out of any wanderer's reach
        score, step = plain.score, plain.step
        plain.execute(program)
        gains = {"score": plain.score - score, "steps": plain.step - step}
        assert game.execute_program(program) == gains | {"success": False, "final_score": plain.score}
    assert (game.mouse, game.run, game.life) == (list(plain.mouse), 2, 3)


@pytest.mark.parametrize("is_caught", [False, True])
def test_success_is_a_win_without_a_catch(is_caught):
    game = simulator()
    cats = {"cat": [[2, 2], [9, 9]], "cat_direction": [UP, RIGHT]} if is_caught else {}
    game.restore_state(with_last_cheese(game, 9, 10) | cats)
    assert game.execute_program([UP])["success"] != is_caught
    assert game.win_sign and game.catched == is_caught


def test_simulate_program_pays_no_bonus_and_changes_nothing():
    game, twin = simulator(), simulator()
    assert game.simulate_program([UP, LOOP, 104, LEFT]) == 30  # four cheeses and a wall
    long_way = [UP, LOOP, 103, LEFT, UP, UP, LOOP, 107, LEFT]
    assert len({game.simulate_program(long_way) for _ in range(60)}) > 1
    for _ in range(4):
        assert game.execute_program(long_way) == twin.execute_program(long_way)
        assert game.get_state_dict() == twin.get_state_dict()


def test_simulate_program_and_apply_spends_no_run():
    game = simulator()
    game.run = 19
    assert game.simulate_program_and_apply([UP]) == 20
    assert (game.run, game.mouse, game.lose_sign) == (19, [9, 10], False)


def test_each_of_the_originals_keys_is_an_attribute():
    game = simulator()
    state = game.get_state_dict()
    assert all(getattr(game, key) == state[key] for key in ORIGINAL_KEYS.split())
    assert (game.mouse_last_pos, game.cat_last_pos) == ([10, 10], [[2, 2], [5, 5]])
    assert (game.func_chance, game.red_zone) == (4, 5)


def test_last_positions_are_where_each_piece_last_came_from():
    game, asked_once = simulator(), simulator()
    for program in [UP, LOOP, 104, LEFT], [], [LEFT]:  # the first ends against a wall
        game.execute_program(program), asked_once.execute_program(program)
        assert (game.mouse, game.mouse_last_pos) == ([9, 7], [9, 8])
        came_from = np.subtract(game.cat, np.take(STEPS, game.cat_direction, 0))
        assert game.cat_last_pos == came_from.tolist()
    assert asked_once.get_state_dict() == game.get_state_dict()

    game.cat, game.cat_direction = [[2, 2], [9, 9]], [UP, LEFT]
    game.execute_program([RIGHT])
    assert (game.life, game.mouse_last_pos, game.cat_last_pos) == (2, [10, 10], [[2, 2], [5, 5]])


@pytest.mark.parametrize(("counter", "limit"), [("run", 20), ("life", 0), ("step", 200), ("lose_sign", True)])
def test_a_lost_game_goes_on_once_its_counter_is_set_back(counter, limit):
    game = simulator()
    before = getattr(game, counter)
    setattr(game, counter, limit)
    game.score = 5
    assert game.lose_sign and game.execute_program([UP])["steps"] == 0
    setattr(game, counter, before)
    assert not game.lose_sign and game.execute_program([UP])["steps"] == 1


@pytest.mark.parametrize("rules", [ORIGINAL, Rules([LEVEL_3, COURTYARD])])
def test_a_state_restores_to_the_same_game(rules):
    rng, game, other = random.Random(0), simulator(rules), simulator(rules, seed=1)
    for _ in range(80):
        if game.win_sign or game.lose_sign:
            game.reset()
        game.execute_program([LOOP, 105, rng.randrange(4), LOOP, 104, rng.randrange(4)])
        other.restore_state(json.loads(json.dumps(game.get_state_dict())))
        assert other.state == game.state._replace(reward=0) and other.get_state_dict() == game.get_state_dict()


def test_a_state_with_only_the_originals_keys_restores():
    game, other = simulator(), simulator(seed=1)
    game.execute_program([UP, LEFT])
    state = game.get_state_dict()
    other.restore_state(
        {key: state[key] for key in ORIGINAL_KEYS.split()} | {"score": float(game.score), "red_zone": 5}
    )
    assert other.get_state_dict() == state | {"crzbc_direction": [0, 0]}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"mouse": [1, 1]}, "'mouse' is off the floor"),
        ({"mouse": [-1, -1]}, "'mouse' must hold whole numbers from 0 to 10"),
        ({"cat": [[2, 2]]}, r"'cat' must .* shape \[2, 2\]"),
        ({"sc": [[1] * 11] * 11}, "cheese in a wall"),
        ({"movbc": [[-1, -1], [7, 5]]}, "disagree"),
        ({"wall": [[0] * 11] * 11}, "another maze"),
        ({"step_limit": 300}, "these rules have 200"),
        ({"score": "many"}, "'score' must hold whole numbers"),
        ({"life": 4}, "'life'"),
        ({"mouse_last_pos": [1, 1]}, "'mouse_last_pos' is off the floor"),
    ],
)
def test_a_bad_state_names_its_key_and_changes_nothing(changes, cause):
    game = simulator()
    before = game.get_state_dict()
    with pytest.raises(UserError, match=cause):
        game.restore_state(before | changes)
    assert game.get_state_dict() == before
