"""Games recorded by other implementations. MOUSE_RECORDINGS and HIVE_RECORDINGS name other files."""

import gzip
import json
import os

import jax
import numpy as np
import pytest

import hive_jax
import mouse_jax
from mouse_jax.maze import GONE
from tests.conftest import shared_file
from tests.replaying import replay_hive, replay_mouse


def recordings(game):
    path = str(os.environ.get(f"{game.upper()}_RECORDINGS") or shared_file(f"{game}/recorded_games.jsonl.gz"))
    with (gzip.open if path.endswith(".gz") else open)(path, "rt") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def test_mouse_recordings_replay_exactly():
    games = recordings("mouse")
    states = replay_mouse(mouse_jax.ORIGINAL, games)
    observations = jax.jit(jax.vmap(mouse_jax.MouseGame(mouse_jax.ORIGINAL).observe))(states)
    np.testing.assert_allclose(observations, [game["final_observation"] for game in games], atol=1e-4, rtol=0)


def test_hive_recordings_replay_exactly_with_their_search_counts():
    assert replay_hive(hive_jax.RANDOM_MAPS, recordings("hive")).terminated.all()


@pytest.mark.parametrize("name", ["centre", "wait at 7,7"])
def test_mouse_outcome_statistics_hold(name, optimised):
    expected = json.loads(shared_file("mouse/outcome_statistics.json").read_text())[name]
    game, games = mouse_jax.MouseGame(mouse_jax.ORIGINAL), 200_000
    keys = jax.random.split(jax.random.key(0), (len(expected["programs"]) + 1, games))
    states, step = jax.jit(jax.vmap(game.init))(keys[0]), jax.jit(jax.vmap(game.step, (0, None, 0)))
    for program, step_keys in zip(expected["programs"], keys[1:], strict=True):
        states = step(states, mouse_jax.check_program(program), step_keys)
    measured = {name: getattr(states, name) for name in ("score", "life", "step", "small_cheese_left")}
    measured["moving_cheese_eaten"] = np.sum([cheese.cell == GONE for cheese in states.moving_cheese], 0)
    for field, values in measured.items():
        tolerance = 4 * expected[field]["sd"] * np.sqrt(1 / games + 1 / expected["games"])
        assert np.mean(np.asarray(values)) == pytest.approx(expected[field]["mean"], abs=tolerance), field
