import random
from itertools import islice

import numpy as np
import pytest
import torch

import mousehive
from mouse_jax import END, LOOP, ORIGINAL, MouseGame
from mouse_jax.original_data import rewrite
from mousehive.loading.sources import open_data
from mousehive_core.errors import UserError
from policy_jax import Purpose, rollout
from policy_jax.data import recording
from policy_jax.data.datasets import Dataset, Samples
from policy_jax.data.loader import DataLoader
from policy_jax.training.settings import SupervisedSettings
from tests.conftest import shared_file
from tests.reference.mouse import Mouse


def everything(dataset):
    return Samples.join([dataset.read(shard) for shard in range(len(dataset.shards))])


def loader(dataset, **settings):
    return DataLoader(dataset, SupervisedSettings(data=dataset.folder, **settings), seed=0)


def test_a_dataset_holds_the_winning_games_best_programs(command, tmp_path):
    arguments = "--policy", "blind-planner", "--games", 40, "--actions", 3, "--winning-only"
    report = command("generate-data", *arguments, "--out", tmp_path)
    results = rollout(MouseGame(), mousehive.load_policy("blind-planner"), 40, purpose=Purpose.DATA)
    samples = everything(Dataset.open(tmp_path))
    assert report["wins"] == results.won.sum() < 40
    np.testing.assert_array_equal(np.bincount(samples.game, minlength=40), 3 * results.turns * results.won)
    assert MouseGame.grammar.accepts(samples.actions).all()
    assert (samples.actions[0::3] != samples.actions[1::3]).any(1).mean() > 0.9


def test_an_interrupted_dataset_resumes_to_the_same_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "TURNS_PER_SHARD", 200)
    game = mousehive.make_game("battle")
    policy = mousehive.load_policy("random", game)

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        recording.generate(game, policy, tmp_path / "cut", 35, progress=interrupt)
    with pytest.raises(UserError, match="unfinished"):
        loader(Dataset.open(tmp_path / "cut"))
    with pytest.raises(UserError, match="seed is 0, not 1"):
        recording.generate(game, policy, tmp_path / "cut", 35, seed=1)
    resumed, whole = (recording.generate(game, policy, tmp_path / name, 35) for name in ("cut", "whole"))
    assert len(whole.shards) == 4
    np.testing.assert_equal(tuple(everything(resumed)), tuple(everything(whole)))


def test_a_stream_visits_each_row_once_an_epoch_splits_by_game_and_seeks(tmp_path):
    with Dataset.writing(tmp_path, {"game": {"name": "any", "rules": {}}}, {}) as dataset:
        for rows in np.arange(1100).reshape(11, 100):
            dataset.append(
                Samples(rows[:, None], rows[:, None], rows // 10, np.ones(100), np.ones(100)), rows[-1] == 1099
            )
    stream = loader(dataset, validation=0.2, batch=37)
    batches = [batch.actions[:, 0] for batch in islice(stream.batches(0), 60)]
    epoch, held_out = np.concatenate(batches)[: stream.rows], stream.held_out().actions[:, 0]
    assert sorted([*epoch, *held_out]) == list(range(1100))
    assert len(held_out) == 220 and not set(epoch // 10) & set(held_out // 10)
    for step in 1, 17, 49:
        np.testing.assert_array_equal(next(stream.batches(step)).actions[:, 0], batches[step])


def test_a_cut_or_altered_shard_is_named(tmp_path):
    rows = np.random.default_rng(0).random((500, 9))
    with Dataset.writing(tmp_path, {"game": {"name": "any", "rules": {}}}, {}) as dataset:
        dataset.append(Samples(rows, rows, *np.ones((3, 500))), True)
    (path,) = tmp_path.glob("shard*")
    whole = path.read_bytes()
    for damaged in whole[:-99], whole[:-900] + bytes([whole[-900] ^ 1]) + whole[-899:]:
        path.write_bytes(damaged)
        with pytest.raises(UserError, match=f"{path.name} is damaged"):
            dataset.read(0)


def test_rewritten_programs_make_the_same_moves():
    moves = Mouse(ORIGINAL, random.Random(0)).parse
    for num in range(100, 110):
        assert moves(rewrite([2, LOOP, num, 0, 1, END]))[0] == moves([2, LOOP, num, 0, 1])[0]
    assert rewrite([LOOP, 100, 0] * 3 + [1, END]) is None


def test_the_original_generators_file_trains_under_original_rules_only(mistake, tmp_path):
    path = shared_file("mouse/sft_data_sample.pt")
    programs = [program for run in torch.load(path, weights_only=True)["data"] for program in run["programs"]]
    dataset = open_data(path, MouseGame(ORIGINAL), tmp_path / "data")
    assert dataset.total("samples") + dataset.total("skipped") == len(programs)
    assert dataset.total("rewritten") + dataset.total("skipped") == sum(100 in program for program in programs) > 0
    stream = loader(dataset, validation=0.3, batch=500)
    trained_on, held_out = (
        {row.tobytes() for row in side.observations} for side in (next(stream.batches(0)), stream.held_out())
    )
    assert held_out and not trained_on & held_out
    assert "other rules" in mistake("train", "--data", path, "--rules", "standard", "--out", tmp_path / "a")
    assert "winning games" in mistake("train", "--data", path, "--supervised.winning-only", "--out", tmp_path / "b")
