"""Searches that the last release saved still resume, and end as one that never stopped does."""

import json
import shutil

import chex
import numpy as np
import pytest

import mousehive
from mousehive_core.errors import UserError
from tests.conftest import shared_file

SEARCHES = {
    "co-evolution": {"target": "swarm", "coevolve": True, "population": 4, "games": 4, "held_out": 32},
    "evolved-network": {"target": "network", "game": "battle", "start": "battle", "population": 8, "games": 4},
    "hard-mazes": {"target": "maze", "policy": "random", "maze_size": 5, "population": 4, "finalists": 2, "games": 4},
}


def released(name, tmp_path):
    shutil.unpack_archive(shared_file("released/e2a0677.tar.gz"), tmp_path)
    return tmp_path / "e2a0677" / name


def history(folder):
    with np.load(folder / "checkpoint.npz") as file:
        return file[f"arr_{len(file.files) - 2}"]


@pytest.mark.parametrize("name", ["evolved-network", "hard-mazes"])
def test_a_search_ends_as_a_new_one_does(name, tmp_path):
    folder, settings = released(name, tmp_path), SEARCHES[name] | {"generations": 4, "held_out": 64}
    stored = history(folder)
    with pytest.raises(UserError, match="seed is 0, not 1"):
        mousehive.evolve(settings, seed=1, out=folder)
    resumed, whole = mousehive.evolve(settings, out=folder), mousehive.evolve(settings)
    np.testing.assert_array_equal(resumed.history, whole.history)
    np.testing.assert_allclose(whole.history[:2], stored, atol=1e-9)
    if name == "hard-mazes":
        files = {path.name: path.read_text() for path in (folder / "mazes").iterdir()}
        assert files == {f"hard-{number}.txt": maze.text for number, maze in enumerate(whole.best, 1)}
    else:
        chex.assert_trees_all_equal(resumed.best, whole.best)


def test_a_coevolution_gives_both_sides_answers_again(tmp_path):
    folder = released("co-evolution", tmp_path)
    stored = [json.loads((folder / side / "result.json").read_text()) for side in ("swarm", "hero")]
    result = mousehive.evolve(SEARCHES["co-evolution"], generations=2, out=folder)  # one more would be 81,920 games
    for side, report in zip((result, result.other), stored, strict=True):
        assert (side.best, side.history.tolist()) == (report["best"], report["history"])
