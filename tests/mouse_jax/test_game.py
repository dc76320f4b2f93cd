import random
from collections import Counter
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mouse_jax import (
    END,
    LEVEL_3,
    LOOP,
    ORIGINAL,
    STANDARD,
    Maze,
    MouseGame,
    Rules,
    check_program,
    program_from_text,
    program_to_text,
)
from mouse_jax.board import fixed_board
from mouse_jax.maze import GONE
from mouse_jax.wanderers import Wanderer, draw_route
from mousehive_core.errors import UserError
from tests.conftest import ROOT
from tests.reference.mouse import Mouse
from tests.replaying import mouse_inputs, mouse_player, mouse_state, replay_mouse, stack

pytestmark = pytest.mark.quick

COURTYARD = Maze.load(ROOT / "examples" / "courtyard.txt")
CLOSET = Maze(("M.0AC######", "#B..1######", *["#" * 11] * 9))
UP, DOWN, LEFT, RIGHT = range(4)


def any_program(rng):
    """Mostly valid, of any length, with or without END, and with rubbish after it."""
    program = []
    for _ in range(rng.choice([0, 3, 12, 12])):
        loops = len(program) <= 7 and rng.random() < 0.25
        program += [LOOP, rng.randrange(100, 110), rng.randrange(4)] if loops else [rng.randrange(4)]
    program = program[:12]
    if len(program) < 12:
        program += [END] + [rng.randrange(-5, 300) for _ in range(11 - len(program))]
    if rng.random() < 0.1:
        program[rng.randrange(12)] = rng.choice([-1, 4, 100, LOOP, 111, END, 113, 256, 368])
    return program


def record(rules, rng):
    game = Mouse(rules, rng)
    recording = {"start": game.record(), "runs": []}
    while not (game.win or game.lose):
        program = any_program(rng)
        draws = dict(
            zip(("cat_routes", "moving_cheese_routes", "respawn_headings"), game.execute(program), strict=True)
        )
        recording["runs"].append({"program": program, **draws, "after": game.record()})
    return recording


@pytest.mark.parametrize(
    ("rules", "endings"),
    [
        (STANDARD, {"caught", "out of runs"}),
        (replace(ORIGINAL, max_steps=40), {"caught", "out of steps"}),
        (Rules(COURTYARD, lives=2, wall_penalty=3, catch_penalty=77, big_cheese_points=41), {"caught"}),
        (replace(ORIGINAL, maze=CLOSET, lives=12, max_runs=30, win_points_per_run=7), {"won", "caught"}),
    ],
)
def test_lockstep_with_the_plain_game(rules, endings):
    rng, game = random.Random(1), MouseGame(rules)
    states = replay_mouse(rules, [record(rules, rng) for _ in range(200)])
    assert endings <= {game.endings[ending] for ending in jax.jit(jax.vmap(game.outcome))(states).ending.tolist()}


def one_run(program, cat_routes, cheese_routes=([], []), **changes):
    """Plays from the opening position with some fields changed, and with given routes."""
    start = Mouse(STANDARD, random.Random(0)).record() | {"moving_cheese": [None, None]} | changes
    run = {"program": program, "cat_routes": [*cat_routes], "moving_cheese_routes": [*cheese_routes]}
    inputs = stack([(mouse_state(start), *mouse_inputs(run | {"respawn_headings": [1, 2]}))])
    return jax.tree.map(lambda leaf: leaf[0].item(), mouse_player(STANDARD)(*inputs)[0])


def test_swapping_cells_with_a_cat_is_a_catch():
    after = one_run([LEFT, LEFT], ([UP], [RIGHT]), mouse=[7, 3], cats=[[0, 0], [7, 2]])
    assert (after.life, after.score, after.step, after.mouse) == (2, -490, 1, 120)
    assert after.cats == (Wanderer(24, 1), Wanderer(60, 2))


def test_swapping_cells_with_a_cheese_eats_it():
    after = one_run([LEFT], ([UP], [UP]), ([RIGHT], []), mouse=[7, 3], moving_cheese=[[7, 2], None])
    assert (after.score, after.moving_cheese[0].cell) == (510, GONE)


@pytest.mark.parametrize(("life", "left"), [(3, 1), (1, 0)])
def test_a_double_catch_costs_twice_but_lives_stop_at_zero(life, left):
    after = one_run([LEFT], ([RIGHT], [RIGHT]), mouse=[7, 3], cats=[[7, 1], [7, 2]], life=life)
    assert (after.life, after.score, after.terminated) == (left, -990, left == 0)


def test_a_catch_at_the_step_limit_loses_without_respawning():
    after = one_run([LEFT], ([UP], [RIGHT]), mouse=[7, 3], cats=[[0, 0], [7, 1]], step=199)
    assert (after.terminated, after.won, after.life, after.mouse) == (True, False, 2, 79)


@pytest.mark.parametrize(("life", "won", "score"), [(2, True, -490 + 190 + 200), (1, False, -490)])
def test_the_last_cheese_wins_in_a_catch_and_at_every_limit_unless_no_life_is_left(life, won, score):
    last = "0" * 79 + "1" + "0" * 41
    after = one_run(
        [LEFT], ([UP], [RIGHT]), mouse=[7, 3], cats=[[0, 0], [7, 1]], small_cheese=last, life=life, step=199, run=19
    )
    assert (after.terminated, after.won, after.score, after.run) == (True, won, score, 20)


def test_an_invalid_program_is_an_error_outside_jit_and_a_flag_inside():
    game, key = MouseGame(ORIGINAL), jax.random.key(0)
    state, program = jax.jit(game.init)(key), jnp.array([UP, LOOP, 104, END] + [END] * 8)
    with pytest.raises(UserError, match="END cannot be the token at index 3"):
        game.step(state, program, key)
    after = jax.jit(lambda state: game.step(state, program, key))(state)
    assert jax.tree.all(jax.tree.map(np.array_equal, after, state._replace(run=1, invalid=True)))


def test_routes_follow_the_plain_games_distribution():
    reference, count = Mouse(STANDARD, random.Random(2)), 30_000

    @jax.jit
    @jax.vmap
    def route(cell, heading, seed):
        drawn = draw_route(fixed_board(LEVEL_3), Wanderer(cell, heading), seed, 7)
        return jax.vmap(drawn.direction)(jnp.arange(7))

    for cell, heading in ((5, 5), UP), ((2, 5), LEFT), ((0, 0), UP), ((9, 3), DOWN):
        starts = np.full(count, cell[0] * 11 + cell[1], np.uint8), np.full(count, heading, np.uint8)
        ours = Counter(map(tuple, route(*starts, jax.random.bits(jax.random.key(3), (count,))).tolist()))
        plain = Counter(tuple(reference.route(cell, heading, 7)) for _ in range(count))
        assert ours.keys() == plain.keys()
        assert all(abs(ours[way] - plain[way]) < 4.5 * (ours[way] + plain[way]) ** 0.5 for way in ours)


def test_moving_cheeses_start_in_every_pair_of_different_rows():
    states = jax.jit(jax.vmap(MouseGame().init))(jax.random.split(jax.random.key(0), 4000))
    pairs = set(zip(*(cheese.cell.tolist() for cheese in states.moving_cheese), strict=True))
    assert pairs == {(11 * a, 11 * b + 10) for a in range(8) for b in range(8) if a != b}


def test_text_counts_mean_the_same_under_both_rule_sets():
    assert program_from_text("UP LOOP 5 LEFT END").tolist() == [UP, LOOP, 104, LEFT] + [END] * 8
    assert program_from_text("up, loop 5 left", ORIGINAL)[2] == 105
    assert program_to_text([LOOP, 100, DOWN, END, 77], ORIGINAL) == "LOOP 10 DOWN END"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("UP JUMP", "'JUMP' at index 1"),
        ("LOOP 11 UP", "'11' at index 1"),
        ("LOOP UP", "UP cannot be the token at index 1"),
        ("UP " * 8 + "LOOP 5 UP", "LOOP cannot be the token at index 8"),
        ("UP " * 13, "has 13"),
    ],
)
def test_bad_programs_name_their_token(text, cause):
    with pytest.raises(UserError, match=cause):
        program_from_text(text)


def test_programs_must_be_whole_numbers():
    with pytest.raises(UserError, match="whole numbers"):
        check_program([0.5])


@pytest.mark.parametrize(
    ("row", "text", "cause"),
    [
        (2, "A.0......B", "line 3 has 10 cells"),
        (2, "A.0...?...B", "line 3, cell 7"),
        (8, "###########", "disconnected"),
        (2, "A.........B", "exactly one cat 0"),
        (2, "A.0.M.....B", "exactly one mouse"),
        (0, "A...#?#...B", "line 1, cell 6"),
    ],
)
def test_bad_mazes_name_the_cause(row, text, cause):
    with pytest.raises(UserError, match=cause):
        Maze((*LEVEL_3.rows[:row], text, *LEVEL_3.rows[row + 1 :]))


def test_a_maze_as_a_spreadsheet_saves_it_is_the_same_maze(tmp_path):
    rows = ["My maze;;", "", *(";".join(row.lower()) for row in LEVEL_3.rows), ";;"]
    (tmp_path / "maze.csv").write_bytes("\r\n".join(rows).encode("utf-8-sig"))
    assert Maze.load(tmp_path / "maze.csv") == LEVEL_3
