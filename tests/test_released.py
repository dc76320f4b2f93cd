"""Files of every format that release 0.1 wrote still open, play and resume."""

import json
import shutil

import chex
import jax
import numpy as np
import optax
import pytest

from mousehive_core.battle_log import read_log
from policy_jax.nn.checkpoints import load_model
from tests.conftest import shared_file
from tests.serving import OPENING, ask, client, serving

PLAYERS = [
    "run",
    "mouse-checkpoint",
    "mouse-original.pt",
    "hive.pt",
    "hive-int8.tflite",
    "mouse.safetensors",
    "mouse.tflite",
    "battle.tflite",
    "swarm",
]


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(shared_file("released/v1"), tmp_path / "v1", copy_function=shutil.copyfile)


def read(path):
    return json.loads(path.read_text())


def resume(command, run):
    return command("train", "--config", run / "settings.json", "--out", run, "--resume")


@pytest.mark.parametrize("name", PLAYERS)
def test_each_model_wins_the_games_that_it_won(command, released, name):
    wins = read(released / "wins.json")
    assert wins.keys() == set(PLAYERS)
    report = command("rollout", "--policy", released / name, "--batch", 128, "--seed", 5)
    # Another processor may round a close choice the other way.
    assert report["win_rate"] * 128 == pytest.approx(wins[name], abs=0 if name == "swarm" else 1)


def test_a_finished_run_keeps_its_history_and_weights(command, released):
    run = released / "run"
    history, weights = read(run / "checkpoints/25/info/metadata")["position"]["history"], load_model(run).variables
    assert resume(command, run)["history"] == history
    chex.assert_trees_all_equal(load_model(run).variables, weights)


def test_a_run_resumes_between_its_stages_and_ends_where_it_did(command, released):
    run = released / "run"
    last = (run / "checkpoints/25").rename(released / "last")
    supervised, reinforcement = read(last / "info/metadata")["position"]["history"]
    report = resume(command, run)
    assert (report["history"][0], report["step"], report["samples"]) == (supervised, 25, reinforcement["samples"])
    assert report["loss"] == pytest.approx(reinforcement["loss"], rel=0.1)
    chex.assert_trees_all_close(load_model(run).variables, load_model(last).variables, atol=1e-3)


def test_a_run_resumes_within_a_stage_from_its_optimiser_and_games(command, released):
    run = released / "run"
    # Both checkpoints end a stage, so the last is relabelled as the step before.
    earlier = (run / "checkpoints/25").rename(run / "checkpoints/24")
    info = read(earlier / "info/metadata")
    info["position"]["step"] = 24
    (earlier / "info/metadata").write_text(json.dumps(info))
    before = load_model(run).variables["params"]
    assert resume(command, run)["step"] == 25
    changes = jax.tree.map(lambda old, new: abs(new - old).max(), before, load_model(run).variables["params"])
    # A new optimiser would begin its schedule again, and move weights by the peak rate of 3e-4.
    assert 0 < max(jax.tree.leaves(changes)) < 1.5e-4


def test_a_search_resumes_with_its_history(command, released):
    swarm = released / "swarm"
    history = read(swarm / "result.json")["history"]
    flags = "--target swarm --games 32 --generations 4 --held-out 64 --resume"
    report = command("evolve", *flags.split(), "--out", swarm)
    assert len(report["history"]) == 4 and report["history"][:3] == history
    assert report["history"][3][0] <= history[2][0]


def test_a_dataset_resumes_unchanged_and_trains(command, released):
    dataset = released / "dataset"
    shard = (dataset / "shard-000000.npy.zst").read_bytes()
    report = command("generate-data", "--policy", "blind-planner", "--games", 40, "--out", dataset, "--resume")
    assert (report["games"], report["wins"], report["samples"]) == (40, 39, 538)
    assert (dataset / "shard-000000.npy.zst").read_bytes() == shard
    flags = "--supervised.batch 256 --evaluation-games 0"
    report = command("train", "--data", dataset, "--start", released / "run", *flags.split(), "--out", released / "new")
    assert report["samples"] == 512 and np.isfinite(report["loss"]) and report["accuracy"] > 0.6


def test_a_service_keeps_its_levels_and_adds_to_its_log(released):
    log = released / "service/battles.jsonl"
    rows = list(read_log(log))
    assert len(rows) == 23
    with serving(released / "service", released / "battle.tflite") as server, client(server) as socket:
        assert ask(socket, type="action", player="example", state=OPENING)["difficulty"] == pytest.approx(0.35)
        assert ask(socket, type="outcome", player="example", winner="player")["difficulty"] == pytest.approx(0.4)
    assert list(read_log(log))[:-1] == rows


@pytest.fixture
def newer(tmp_path):
    """The files of the formats that were added after release 0.1."""
    shutil.unpack_archive(shared_file("released/e2a0677.tar.gz"), tmp_path)
    return tmp_path / "e2a0677"


@pytest.mark.parametrize(
    "name",
    ["pool-run", "seeds/seed-1", "self-play/second", "mouse-any.safetensors", "swarm.tflite", "hive-robust.onnx"],
)
def test_each_newer_model_plays_as_it_did(command, newer, name):
    expected = read(newer / "results.json")[name]
    report = command("rollout", "--policy", newer / name, "--batch", 128, "--seed", 5)
    assert report["win_rate"] * 128 == pytest.approx(expected["wins"], abs=1)
    assert report["mean_score"] == pytest.approx(expected["mean_score"], rel=0.03)


@pytest.mark.parametrize("name", ["any-maze-run", "pool-run", "seeds", "self-play"])
def test_each_kind_of_run_resumes_to_the_weights_that_it_reached(command, newer, name):
    lasts = sorted((newer / name).rglob("checkpoints/4"))
    reached = [load_model(last).variables["params"] for last in lasts]
    for last in lasts:
        shutil.rmtree(last)
    resume(command, newer / name)
    for last, weights in zip(lasts, reached, strict=True):
        halfway, again = (load_model(path).variables["params"] for path in (last.with_name("2"), last))
        assert distance(again, weights) < 0.05 * distance(halfway, weights)


def distance(first, second):
    return optax.tree.norm(jax.tree.map(np.subtract, first, second))
