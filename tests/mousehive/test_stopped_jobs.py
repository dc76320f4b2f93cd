"""Every kind of long job resumes to the same result after a kill or a full disk, at whichever file operation."""

import json
import shutil
import zlib
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

import mousehive
from mousehive.api.watching import LAYOUT, Watcher
from mousehive.options import TrainOptions
from policy_jax import EvolutionSettings, evolve
from policy_jax.data import recording
from policy_jax.evolution import engine
from policy_jax.nn.checkpoints import load_model, read_info
from policy_jax.resuming import claimed
from policy_jax.training.logs import Logs
from tests.conftest import ROOT, process
from tests.stopping import check_resumes

NETWORK = {"game": "battle", "model": {"type": "mlp"}, "population": 2, "games": 4, "held_out": 21}
WEIGHTS = {"population": 4, "games": 4, "held_out": 32, "depth": 1}
SEARCHES = {
    "swarm": ("swarm", WEIGHTS),
    "network": ("network", NETWORK),
    "co-evolution": ("network", NETWORK | {"coevolve": True, "rivals": 1, "other": {"population": 2, "games": 4}}),
}


def weights(checkpoint):
    return zlib.crc32(b"".join(leaf.tobytes() for leaf in jax.tree.leaves(load_model(checkpoint).variables)))


def names(folder, depth=2):
    paths = (path for level in range(depth) for path in folder.glob("*/" * level + "*"))
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def arrays(path):
    with np.load(path) as file:
        return [file[name].tolist() for name in file.files]


def test_a_search_of_a_function_that_saves_every_generation(tmp_path, monkeypatch):
    def search(folder):
        evolve(lambda x, _: -abs(x - 1), 0.0, EvolutionSettings(generations=2), checkpoint=folder / "search.npz")

    monkeypatch.setattr(engine, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(engine, "MAX_GENERATIONS_PER_CALL", 1)
    check_resumes(search, tmp_path / "run", lambda folder: arrays(folder / "search.npz"), every=3)


@pytest.mark.parametrize("kind", SEARCHES)
def test_a_search(tmp_path, kind):
    def result(folder):
        networks = [weights(path) for path in sorted(folder.rglob("checkpoints/1"))]
        best = [json.loads(path.read_text())["best"] for path in folder.glob("result.json")]
        assert networks or best
        return names(folder), arrays(folder / "checkpoint.npz"), networks, best

    target, settings = SEARCHES[kind]
    search = partial(mousehive.evolve, target, generations=1, **settings)
    check_resumes(lambda out: search(out=out), tmp_path / "run", result, every=13)


STAGE = {"steps": 3, "lanes": 4, "turns": 2, "batch": 8, "evaluate_every": 1, "checkpoint_every": 1}
DUEL = {"game": "battle", "model": {"type": "mlp"}, "reinforcement": STAGE, "evaluation_games": 0}
SHORT = DUEL | {"reinforcement": STAGE | {"steps": 2}}
RUNS = {
    "validated pool": DUEL | {"opponents": ["random", "tactician"], "evaluation_games": 8},
    "seeds": SHORT | {"seeds": [0, 1]},
    "self-play": SHORT | {"self_play": {"rounds": 2, "pool": 2}},
    "dataset": DUEL | {"reinforcement": None, "data": ROOT / "examples/battles.csv", "supervised": {"batch": 128}},
}


@pytest.fixture
def no_drawing(monkeypatch):
    """These jobs run so many times that even making a curve's axes would show."""
    monkeypatch.setattr(Logs, "curve", lambda *_: None)


def run_result(folder):
    saved = sorted(info.parent.parent for info in folder.rglob("info/metadata"))
    assert saved
    histories = [read_info(checkpoint).get("position", {}).get("history", []) for checkpoint in saved]
    rows = [row | {"seconds": None} for history in histories for row in history]
    return [(checkpoint.relative_to(folder), weights(checkpoint)) for checkpoint in saved], rows


@pytest.mark.parametrize("kind", RUNS)
def test_a_training_run(tmp_path, kind, no_drawing):
    check_resumes(lambda out: mousehive.train(out=out, **RUNS[kind]), tmp_path / "run", run_result, every=11)


def test_a_run_deletes_only_its_own_checkpoints(tmp_path, no_drawing):
    def stop(row):
        if row["step"] == 2:
            raise RuntimeError

    with pytest.raises(RuntimeError):
        mousehive.train(out=tmp_path, callbacks=mousehive.Callbacks(on_evaluation=stop), **RUNS["validated pool"])
    mine = [tmp_path / "best/7", tmp_path / "checkpoints/0"]
    for folder in mine:
        shutil.copytree(tmp_path / "checkpoints/1", folder)
    mousehive.train(out=tmp_path, **RUNS["validated pool"])
    assert all(folder.exists() for folder in mine) and not (tmp_path / "checkpoints/1").exists()


def test_a_file_that_cannot_grow_ends_a_run_in_one_line(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # the limit would cut short what others read from these caches
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "1000")
    limited = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (5000, -1)); from mousehive.cli import main; main()"
    (tmp_path / "config.yaml").write_text(json.dumps(DUEL | {"reinforcement": STAGE | {"evaluate_every": 3}}))
    running = process("-c", limited, "train", "--config", tmp_path / "config.yaml", "--out", tmp_path / "run")
    _, errors = running.communicate(timeout=600)
    assert running.returncode == 2 and "Traceback" not in errors and not (tmp_path / "run").exists()
    assert f"{tmp_path}/run/checkpoints/1: cannot be written: File too large" in errors.splitlines()[-1]


def test_a_dataset_of_several_shards(tmp_path, monkeypatch):
    def result(folder):
        assert len(list(folder.glob("shard-*"))) == 2
        return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}

    monkeypatch.setattr(recording, "TURNS_PER_SHARD", 4 * mousehive.make_game("battle").max_turns)
    check_resumes(lambda out: mousehive.generate_data("battle", "random", 8, out=out), tmp_path / "data", result)


def test_watching(tmp_path, monkeypatch):
    def retrain(watcher, rows):
        variables = jax.tree.map(lambda leaf: leaf * 0.99, watcher.model.variables["params"])
        candidate = replace(watcher.model, variables=watcher.model.variables | {"params": variables})
        return {"accepted": True, "rows": len(rows), "candidate": candidate}

    def watch(folder):
        log = ROOT / "examples/battles.csv"
        with claimed(folder, LAYOUT, resume=True):
            Watcher(TrainOptions(watch=log, out=folder, training={"episodes_per_update": 10})).poll(log)

    def result(folder):
        state = json.loads((folder / "watch.json").read_text())
        return names(folder), state, weights(folder / state["model"]), (folder / "battle.tflite").read_bytes()

    monkeypatch.setattr(Watcher, "retrain", retrain)
    check_resumes(watch, tmp_path / "run", result, every=9)
