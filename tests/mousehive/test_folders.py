"""A long job's folder has one writer, and nothing in it is lost or misread."""

import json
import os
import time

import pytest

from mousehive.api.watching import Watcher
from mousehive.cli.evolve import _new_folder
from mousehive.options import TrainOptions
from mousehive_core.errors import UserError
from mousehive_core.files import locked
from tests.conftest import ROOT

LOG = ROOT / "examples/battles.csv"
TRAIN = "train --game battle --model.type mlp --supervised.games 60 --supervised.batch 32 --evaluation-games 0"
JOBS = {
    "train": f"{TRAIN} --supervised.teacher tactician",
    "evolve": "evolve --generations 1 --population 4 --games 2 --held-out 4 --depth 1",
    "generate-data": "generate-data --game battle --policy random --games 8",
    "watch": "train --watch log.csv --training.episodes-per-update 10 --training.epochs 1 --cycles 1 --judge log",
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("job", JOBS)
def test_a_live_runs_folder_is_refused(mistake, tmp_path, job):
    with locked(tmp_path / "run"):
        assert "in use" in mistake(*JOBS[job].split(), "--out", "run", "--resume")


@pytest.mark.parametrize("job", JOBS)
def test_a_users_own_folder_is_left_as_it_is(mistake, tmp_path, job):
    (tmp_path / "notes.txt").touch()
    assert "not empty" in mistake(*JOBS[job].split(), "--out", ".", "--resume")
    assert os.listdir() == ["notes.txt"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{TRAIN} --supervised.teacher tactican", "tactican"),
        (f"{JOBS['train']} --supervised.accumulate 7", "does not split"),
        (f"{JOBS['evolve']} --bounds 0,5 3,1 0,5", "crossed"),
        ("generate-data --game battle --policy battle+search --actions 9 --games 8", "best 9"),
        (f"{JOBS['watch']} --start nobody", "nobody"),
    ],
)
def test_a_typo_claims_nothing(mistake, line, cause):
    assert cause in mistake(*line.split(), "--out", "runs/new")
    assert os.listdir() == []


def test_searches_that_start_in_one_second_get_a_folder_each(monkeypatch):
    monkeypatch.setattr(time, "strftime", lambda *_: "now")
    assert _new_folder("swarm") != _new_folder("swarm")
    assert _new_folder("swarm").match("runs/swarm-now-*")


def test_a_run_resumes_only_from_the_start_that_it_had(command, mistake):
    line = JOBS["train"].split()
    command(*line, "--out", "novice")
    first = command(*line, "--start", "novice", "--out", "run")
    for start in ["--start", "battle"], []:
        assert "began with --start novice" in mistake(*line, *start, "--out", "run", "--resume")
    assert command(*line, "--start", "./novice/", "--out", "run", "--resume") == first


@pytest.mark.parametrize(
    ("policy", "change", "cause"),
    [
        ("--game battle", "--temperature 9", "temperature is 0.3, not 9"),
        ("--game battle", "--top-k 1", "top_k is 10, not 1"),
        ("--game hive --depth 1", "--depth 2", "depth is 1, not 2"),
    ],
)
def test_a_dataset_resumes_only_with_the_same_player(command, mistake, tmp_path, policy, change, cause):
    line = f"generate-data {policy} --games 4 --out data --resume".split()
    samples = command(*line)["samples"]
    assert cause in mistake(*line, *change.split())

    manifest = json.loads((tmp_path / "data/dataset.json").read_text())
    del manifest["identity"], manifest["source"]["policy_settings"]  # as 0.1 wrote it
    (tmp_path / "data/dataset.json").write_text(json.dumps(manifest | {"shards": [], "complete": False}))
    assert command(*line)["samples"] == samples


GAME = '"format_version": 1, "game": {"name": "hive", "rules": {}}'


@pytest.mark.parametrize(
    ("name", "line", "misshapen"),
    [
        ("settings.json", f"{JOBS['train']} --resume --out", '{"supervised": {"games": 1}, "start": 3}'),
        (
            "watch.json",
            f"{JOBS['watch']} --resume --out",
            '{"format_version": 1, "log": "1", "battles": "many", "model": "model-0", "cycles": []}',
        ),
        ("dataset.json", f"{JOBS['generate-data']} --resume --out", f'{{{GAME}, "source": {{}}, "shards": 3}}'),
        (
            "dataset.json",
            "train --out new --data",
            '{"format_version": 1, "game": {}, "source": {}, "shards": [], "complete": true}',
        ),
        ("result.json", "rollout --policy", f'{{{GAME}, "target": "hero", "best": [1], "settings": {{}}}}'),
        ("result.json", "rollout --swarm", f'{{{GAME}, "target": "swarm", "best": [1, 2, NaN], "settings": {{}}}}'),
    ],
)
def test_a_damaged_file_is_named_and_kept(mistake, tmp_path, name, line, misshapen):
    (tmp_path / "run").mkdir()
    for content in b"", b"\xff\x00", b"[]", b'{"format_ver', b'{"format_version": 1}', misshapen.encode():
        (tmp_path / "run" / name).write_bytes(content)
        assert f"run/{name} is damaged" in mistake(*line.split(), "run")
        assert (tmp_path / "run" / name).read_bytes() == content


def test_watching_tells_logs_apart_and_deletes_nothing(tmp_path, monkeypatch):
    def watcher(**more):
        return Watcher(TrainOptions(watch=log, out=out, training={"episodes_per_update": 10}, **more))

    def retrains(lines):
        log.write_text("".join(lines))
        return watcher().poll(log) is not None

    log, out, lines = tmp_path / "log.csv", tmp_path / "out", LOG.read_text().splitlines(True)
    for name in ".scratch", "model-0":
        (out / name).mkdir(parents=True)
        (out / name / "notes.txt").touch()
    monkeypatch.setattr(Watcher, "retrain", lambda *_: {"accepted": False, "rows": 0})
    same_first_battle = lines[:40] + [line.replace(",100,", ",90,") for line in lines[40:300]]
    assert [retrains(copy) for copy in (lines, lines[:300], lines, same_first_battle)] == [True, False, False, True]
    assert len(list(out.glob("*/notes.txt"))) == 2

    for change, cause in ({"start": "battle"}, "another `start`"), ({"model": {"dropout": 0.1}}, "another model"):
        with pytest.raises(UserError, match=cause):
            watcher(**change)

    released = {"format_version": 1, "log": lines[1].split(",")[0], "battles": 30, "model": "model-1", "cycles": []}
    (out / "watch.json").write_text(json.dumps(released))
    assert [retrains(copy) for copy in (lines, same_first_battle)] == [False, True]
