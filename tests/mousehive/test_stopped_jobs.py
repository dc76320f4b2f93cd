"""Every kind of long job resumes to the same result after a kill or a full disk, at whichever file operation."""

import json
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
from policy_jax.evolution import engine
from policy_jax.nn.checkpoints import load_model
from policy_jax.resuming import claimed
from tests.conftest import ROOT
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
