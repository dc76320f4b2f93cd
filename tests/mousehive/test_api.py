"""The workflows from Python: they return data, print nothing, and write only where they are told to."""

import gc
import os
from contextlib import contextmanager
from pathlib import Path

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy import stats

import mousehive
from mousehive.loading.models import open_model
from mousehive.loading.policies import save_result
from mousehive_core.errors import UserError
from policy_jax import Policy, rollout
from tests.conftest import ROOT

GAME = mousehive.make_game("battle")
QUICK = {"supervised": {"games": 60, "batch": 32}, "reinforcement": None, "evaluation_games": 64}


class Mine(nn.Module):
    @nn.compact
    def __call__(self, observations, tokens):
        outputs = nn.Dense(4)(nn.relu(nn.Dense(16)(observations)))[:, None]
        return outputs[..., :3], outputs[..., 3]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.quick
def test_training_needs_no_folder_and_gives_what_the_command_saves(command, capsys):
    rows = []
    run = mousehive.train("battle", seed=1, callbacks=mousehive.Callbacks(on_evaluation=rows.append), **QUICK)
    assert tuple(capsys.readouterr()) == ("", "") and os.listdir() == []
    assert rows == run.history != []

    flags = "--game battle --model.type mlp --supervised.teacher tactician --supervised.games 60 --supervised.batch 32"
    more = "--supervised.epochs 2 --supervised.learning-rate 0.01 --evaluation-games 64 --seed 1 --out run"
    assert command("train", *flags.split(), *more.split())["win_rate"] == run.history[-1]["win_rate"]
    chex.assert_trees_all_equal(mousehive.load_policy("run").params, run.policy.params)


def test_your_own_network_saves_resumes_plays_and_evolves():
    run = mousehive.train("battle", network=Mine(), out="run", **QUICK)
    assert mousehive.train("battle", network=Mine(), out="run", **QUICK).history == run.history  # its seconds too
    with pytest.raises(UserError, match="holds an earlier run"):
        mousehive.train("battle", network=Mine(), out="run", resume=False, **QUICK)
    loaded = mousehive.load_policy("run", network=Mine())
    np.testing.assert_array_equal(rollout(GAME, loaded, 64).turns, rollout(GAME, run.policy, 64).turns)

    search = {"generations": 2, "population": 4, "games": 8, "held_out": 64, "sigma": 0.5, "learning_rate": 0.1}
    result = mousehive.evolve(network=Mine(), start=Path("run"), **search)
    assert result.report["default_fitness"] == rollout(GAME, run.policy, 64).win_rate
    assert result.report["evolved_fitness"] == rollout(result.game, result.policy, 64).win_rate
    assert not np.array_equal(result.best["Dense_0"]["kernel"], run.policy.params["params"]["Dense_0"]["kernel"])
    assert os.listdir() == ["run"]


class Scaled(Mine):
    gain: float = 1.0

    def __call__(self, observations, tokens):
        return super().__call__(self.gain * observations, tokens)


def test_a_search_resumes_only_with_its_own_network():
    search = {"game": "battle", "population": 4, "games": 8, "held_out": 64, "out": "search"}
    mousehive.evolve(network=Scaled(), generations=1, **search)
    with pytest.raises(UserError, match=r"cannot resume .* network"):
        mousehive.evolve(network=Scaled(gain=2.0), generations=2, **search)


def test_seeds_give_a_run_each_and_an_interval_over_them(command):
    runs = mousehive.train("battle", seeds=range(3), out="runs", **QUICK)
    losses = [run.history[-1]["loss"] for run in runs]
    assert [run.seed for run in runs] == [0, 1, 2] and len(set(losses)) == 3
    assert runs.mean("loss") == pytest.approx(np.mean(losses))
    assert runs.interval("loss") == pytest.approx(stats.ttest_1samp(losses, 0).confidence_interval())
    chex.assert_trees_all_equal(mousehive.load_policy(runs[2].out).params, runs[2].policy.params)

    report = command("train", "--config", "runs/settings.json", "--seeds", "0-2", "--out", "runs", "--resume")
    assert (report["win_rate"], report["win_rate_interval"]) == (runs.mean(), list(runs.interval()))
    with pytest.raises(UserError, match="began with the seeds 0 1 2"):
        mousehive.train("battle", seeds=[0, 1], out="runs", **QUICK)


def test_generated_data_trains_and_leaves_nothing_behind(capsys):
    game = mousehive.make_game("battle", opponent_skill=0.1)
    data = mousehive.generate_data(game, mousehive.load_policy("tactician"), games=60)
    assert len(data.read().actions) == data.samples and data.games == 60
    run = mousehive.train("battle", data=data, supervised={"batch": 32}, reinforcement=None, game=game)
    assert run.game == game and data.samples < run.history[-1]["samples"] <= 2 * data.samples
    folder = Path(data)
    del data
    gc.collect()
    assert not folder.exists() and os.listdir() == [] and capsys.readouterr().out == ""


def test_a_log_trains_and_a_model_converts_and_exports_in_silence(capsys):
    assert mousehive.train(data=ROOT / "examples/battles.csv", training={"epochs": 1}, evaluation_games=0).game == GAME
    converted = mousehive.convert("battle", "battle.pt", states=8)
    exported = mousehive.export(converted.destination, "battle.tflite", "fp16", states=8)
    assert converted.logit_error < exported.logit_error and exported.bytes == os.path.getsize("battle.tflite")
    assert sorted(os.listdir()) == ["battle.pt", "battle.tflite"] and capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: mousehive.train("batle"), "batle"),
        (lambda: mousehive.train("battle", steps=3), "unknown key 'steps'"),
        (lambda: mousehive.train("battle", model={"num_layers": 3}), "model.num_layers has no effect"),
        (lambda: mousehive.train("battle", network=Mine(), model={"type": "mlp"}), "model.type has no effect"),
        (lambda: mousehive.train("battle", resume=True), "resume has no effect"),
        (lambda: mousehive.train("battle", seed=1, seeds=[1, 2]), "seed has no effect"),
        (lambda: mousehive.train("battle", seeds=8), "not their number"),
        (lambda: mousehive.train("battle", game=GAME, rules="standard"), "rules has no effect"),
        (lambda: mousehive.evolve("hero", network=Mine()), "network has no effect"),
        (lambda: mousehive.evolve("planner", elites=1), "elites has no effect"),
        (lambda: mousehive.evolve("network", population=5), "must be even"),
        (lambda: mousehive.generate_data(GAME, mousehive.load_policy("random"), depth=2), "depth has no effect"),
        (lambda: mousehive.generate_data(GAME, "random", games=0), "games"),
        (lambda: mousehive.convert("battle", "folder", overwrite=True), "overwrite has no effect"),
        (lambda: mousehive.export("battle", "battle.tflite", "int4"), "quantize"),
        (lambda: mousehive.load_policy("random", network=Mine()), "network has no effect"),
        (lambda: mousehive.load_policy("random").act(None, None, None), "no game yet"),
    ],
)
@pytest.mark.quick
def test_python_refuses_what_a_command_would(call, cause):
    with pytest.raises(UserError, match=cause):
        call()
    assert os.listdir() == []


@contextmanager
def counting_compiles():
    """Counts lowerings, which a persistent cache does not hide."""
    events = []

    def listen(event, *_, **__):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("tactician", {}), ("battle", {}), ("battle+search", {}), ("transformer", {"difficulty": 0.5}), ("hero.json", {})],
)
def test_a_loaded_policy_is_one_type_and_loading_it_again_compiles_nothing(name, settings):
    def load(*given):
        if name == "hero.json":
            save_result(Path(name), "hero", game, {"depth": 1}, {"best": [9, 1, 1, 1]})
        return mousehive.load_policy(name, *given, **settings)

    # Rules that no other test uses, so that the first rollout must compile.
    game = (
        mousehive.make_game("hive", hp=9) if name == "hero.json" else mousehive.make_game("battle", opponent_skill=0.31)
    )
    with counting_compiles() as first:
        expected = rollout(game, load(game), 2).score
    with counting_compiles() as again:
        for policy in load(), load(game):
            assert type(policy) is Policy
            np.testing.assert_array_equal(rollout(game, policy, 2).score, expected)
    assert first and not again


def test_a_model_that_is_opened_again_plays_by_the_same_function():
    first, second = (open_model("battle").policy(GAME) for _ in range(2))
    assert first.act.func == second.act.func


def test_other_settings_and_other_weights_are_not_mistaken_for_a_known_policy():
    easy, hard = (mousehive.load_policy("battle", difficulty=level) for level in (0.2, 0.95))
    assert easy.act is not hard.act
    game = mousehive.make_game("hive")
    for weights in [9, 1, 1, 1], [1, 9, 1, 1]:
        save_result(Path("hero.json"), "hero", game, {}, {"best": weights})
        assert list(mousehive.load_policy("hero.json").params) == weights
