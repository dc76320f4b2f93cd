"""Mazes that are held out for validation, and reports that say which mazes a policy trained on."""

import json
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest

import mousehive
import policy_jax
from mouse_jax import LEVEL_3, Maze
from mousehive.table import stock_game
from mousehive_core.model_spec import ModelConfig, ModelSpec
from policy_jax.game import describe_game, levels_of, observation_shape
from policy_jax.nn.model import new_model

MAZES = [Maze(("M....", *(row.ljust(5, ".") for row in ("#" * (n % 4), "", "#" * (n // 4), "")))) for n in range(10)]
TINY_MODEL = {"hidden_dim": 8, "num_layers": 1, "cursor": False}
GAMES = 128  # wherever that network plays, so that one program serves


def game_of(mazes):
    return mousehive.make_game("mouse", maze=mazes, max_runs=2)


def test_a_fifth_of_the_mazes_is_held_out_whatever_their_order_or_copies():
    larger = Maze(("M0" + "." * 11, *["." * 13] * 4))
    game = game_of([*MAZES[:9], larger, *MAZES[:9]])
    training, validation = game.split_for_validation()
    assert sorted(training.kinds + validation.kinds) == sorted(game.kinds)
    assert len(set(levels_of(validation))) == 2 and not set(levels_of(validation)) & set(levels_of(training))
    assert set(levels_of(game_of([larger, *MAZES[8::-1]]).split_for_validation()[1])) == set(levels_of(validation))
    for part in training, validation:
        assert observation_shape(part) == observation_shape(game) and part.params.cats.shape[1] == 1
        assert stock_game(json.loads(json.dumps(describe_game(part)))) == part


def test_the_validation_game_plays_only_its_own_mazes():
    game = game_of(MAZES)
    validation = game.split_for_validation()[1]
    states = jax.jit(jax.vmap(validation.init))(jax.random.split(jax.random.key(0), 32))
    floors = [MAZES[game.kinds.index(name)].floor.sum() for name in validation.kinds]
    np.testing.assert_array_equal(states.small_cheese_left + 1, np.take(floors, states.board.kind))


@pytest.mark.parametrize("maze", [MAZES[:4], LEVEL_3, "random"])
def test_nothing_is_held_out_of_a_few_mazes_or_a_generator(maze):
    game = game_of(maze)
    assert game.split_for_validation() == (game, game)


def test_reports_count_the_games_on_mazes_that_a_policy_trained_on():
    game, fresh = game_of(MAZES), mousehive.load_policy("random", game_of(MAZES))
    known = replace(fresh, trained_on=frozenset(levels_of(game_of(MAZES[:3]))))
    report = mousehive.compare(game, {"fresh": fresh, "known": known}, 64)
    (unmarked, row), results = report.rows, report.results["known"]
    count = int((results.kind < 3).sum())
    assert (row["games_on_training_mazes"], row["on_other_mazes"]["games"]) == (count, 64 - count)
    assert [name for name, kind in row["by_kind"].items() if kind["trained_on"]] == ["maze 1", "maze 2", "maze 3"]
    assert f"{count} games were on mazes that the policy trained on" in str(results)
    assert "Mazes of known" in str(report) and "Mazes of fresh" not in str(report)
    assert "games_on_training_mazes" not in unmarked and "trained on" not in str(report.results["fresh"])


def test_a_model_from_before_the_record_trained_on_all_its_mazes_and_keeps_that_in_other_games():
    game, other = game_of(MAZES), game_of("random")
    model = new_model(game, ModelConfig(**TINY_MODEL))
    assert not model.policy(game).trained_on
    stored = {key: value for key, value in model.spec.to_dict().items() if key != "trained_on"}
    released = replace(model, spec=ModelSpec.from_dict(stored, "released"))
    moved = ModelSpec.from_dict(json.loads(json.dumps(released.for_game(other).spec.to_dict())), "moved")
    assert released.policy(other).trained_on == set(moved.trained_on) == set(levels_of(game))


@pytest.mark.parametrize("name", ["mouse", "mouse+search"])
def test_the_shipped_mouse_trained_on_the_cards_maze(name):
    assert mousehive.load_policy(name).trained_on == set(levels_of(mousehive.make_game("mouse")))


def test_evolution_says_that_its_held_out_games_are_on_its_own_mazes(tmp_path):
    game, sizes = game_of(MAZES), {"generations": 1, "population": 2, "games": 2, "held_out": GAMES}
    search = mousehive.evolve("network", game=game, model=TINY_MODEL, out=tmp_path / "evolved", **sizes)
    assert search.report["games_on_training_mazes"] == GAMES
    assert search.policy.trained_on == mousehive.load_policy(tmp_path / "evolved").trained_on == set(levels_of(game))


STAGE = {"steps": 2, "lanes": 8, "turns": 2, "batch": 16, "checkpoint_every": 1}
TRAINING = {"model": TINY_MODEL, "reinforcement": STAGE, "evaluation_games": GAMES}


def same_weights(first, second):
    return all(map(np.array_equal, *(jax.tree.leaves(run.last_model.variables) for run in (first, second))))


def test_a_run_never_trains_on_its_validation_mazes_and_later_reports_know(tmp_path):
    game, messages = game_of(MAZES), []
    training, validation = game.split_for_validation()
    callbacks = mousehive.Callbacks(on_message=messages.append)
    run = mousehive.train(TRAINING, game=game, out=tmp_path / "run", callbacks=callbacks)
    assert run.validation_mazes == {"count": 2, "trained_on": 0, "held_out": list(validation.kinds)}
    assert "Mazes held out for validation: 2" in messages
    assert same_weights(run, mousehive.train(TRAINING, game=training, evaluation_games=0))
    rows = policy_jax.rollout(game, mousehive.load_policy(tmp_path / "run"), GAMES).by_kind()
    assert tuple(name for name, row in rows.items() if not row["trained_on"]) == validation.kinds


def test_a_run_that_began_on_all_its_mazes_goes_on_so_and_says_it(tmp_path):
    game = game_of(MAZES)
    whole = mousehive.train(TRAINING, game=game, evaluation_games=0, out=tmp_path / "run")
    shutil.rmtree(tmp_path / "run" / "checkpoints" / "2")
    resumed = mousehive.train(TRAINING, game=game, out=tmp_path / "run")
    assert same_weights(resumed, whole) and resumed.validation_mazes == {"count": 10, "trained_on": 10, "held_out": []}


def test_a_teacher_for_all_the_mazes_plays_only_those_of_training():
    game = game_of(MAZES)
    training = game.split_for_validation()[0]
    assert mousehive.load_policy("blind-planner", game).for_game(training).game == training
