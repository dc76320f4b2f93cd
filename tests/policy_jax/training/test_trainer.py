import json
import signal
import time
from dataclasses import replace
from types import SimpleNamespace

import chex
import jax
import numpy as np
import optax
import pytest
import yaml
from matplotlib.image import imread

import mousehive
from mousehive.options import TrainOptions
from mousehive_core.config import read_config
from mousehive_core.errors import UserError
from mousehive_core.files import locked
from mousehive_core.model_spec import ModelConfig
from policy_jax import Trainer, devices
from policy_jax.data.recording import generate
from policy_jax.nn.checkpoints import load_model, saved_steps
from policy_jax.nn.model import new_model
from policy_jax.training import trainer
from policy_jax.training.runs import RunRecord
from policy_jax.training.settings import TrainingSettings
from tests.conftest import ROOT, finish, on_two_hosts, process

TINY = """
game: battle
model: {hidden_dim: 16, num_layers: 1, num_heads: 2, num_kv_heads: 1, ff_dim: 16, dropout: %s}
supervised: {teacher: tactician, games: 60, epochs: 2, batch: 64, checkpoint_every: 8}
reinforcement: {steps: 8, lanes: 16, turns: 4, batch: 32, checkpoint_every: 2, learning_rate: 0.0003}
evaluation_games: 0
"""


def arguments(folder, *more, dropout=0.0):
    config = folder.parent / f"tiny-{dropout}.yaml"
    if not config.exists():
        config.write_text(TINY % dropout)
    return "train", "--config", config, "--out", folder, *more


def signal_a_process(flags, folder, number, after=0, cores=2):
    """Signals a new process once it has a checkpoint past step `after`. Returns its exit status."""
    running = process("-m", "mousehive", *flags, devices=cores)
    while newest_step(folder) <= after:
        assert running.poll() is None, running.stderr.read()
        time.sleep(0.01)
    running.send_signal(number)
    running.communicate()
    return running.returncode


@pytest.fixture
def stop(command, monkeypatch):
    """Runs a command in this process, which is much quicker, and signals it at its first checkpoint."""
    save = RunRecord.save

    def run(flags, number):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stopped:
            patch.setattr(RunRecord, "save", lambda *arguments: (save(*arguments), signal.raise_signal(number)))
            command(*flags)
        return stopped.value.code

    return run


def newest_step(folder):
    return max((int(path.name) for path in saved_steps(folder)), default=0)


def weights(folder):
    """The last, which need not be the best."""
    return load_model(saved_steps(folder)[-1]).variables["params"]


@pytest.fixture(scope="module")
def undisturbed():
    """Trained from Python with no folder, which must give what the command does."""
    config = yaml.safe_load(TINY % 0.0)
    return mousehive.train(config).model.variables["params"]


@pytest.fixture(scope="module")
def assert_same_updates(undisturbed):
    """PPO moves the weights far less than imitation does, so its own updates are the measure of an error."""
    imitated = mousehive.train(yaml.safe_load(TINY % 0.0), reinforcement=None).model.variables["params"]

    def distance(weights):
        return optax.tree.norm(jax.tree.map(np.subtract, weights, undisturbed))

    def check(folder):
        assert distance(weights(folder)) < 0.02 * distance(imitated)

    return check


def test_the_quick_config_learns(command, optimised, tmp_path):
    report = command("train", "--config", "quick", "--out", tmp_path)
    assert report["win_rate"] > 0.5
    assert (tmp_path / "learning_curve.png").exists() and list(tmp_path.glob("tensorboard/events.*"))
    assert command("rollout", "--policy", tmp_path, "--batch", 256)["win_rate"] > 0.5


def test_reinforcement_alone_learns_from_wins(command, tmp_path):
    flags = (
        "--reinforcement.steps 60 --reinforcement.evaluate-every 2 --reinforcement.learning-rate 0.01 --model.type mlp"
    )
    history = command("train", "--game", "battle", *flags.split(), "--evaluation-games", 0, "--out", tmp_path)[
        "history"
    ]
    assert history[-1]["training_win_rate"] > history[0]["training_win_rate"] + 0.15


def test_a_run_that_is_stopped_and_killed_ends_with_the_same_weights(command, stop, tmp_path):
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    last = command(*arguments(whole, dropout=0.1))["step"]
    flags = arguments(cut, "--resume", dropout=0.1)
    assert stop(flags, signal.SIGTERM) == 130 and 0 < newest_step(cut) < last - 8
    signal_a_process(flags, cut, signal.SIGKILL, after=last - 8)
    assert newest_step(cut) < last
    command(*flags)
    chex.assert_trees_all_equal(weights(cut), weights(whole))


def test_a_sharded_run_moves_from_four_devices_to_one_and_two(
    command, stop, monkeypatch, assert_same_updates, tmp_path
):
    folder = tmp_path / "moved"
    assert signal_a_process(arguments(folder, "--shard-weights"), folder, signal.SIGINT, cores=4) == 130
    with monkeypatch.context() as patch:
        patch.setattr(trainer, "training_mesh", lambda *_: devices.job_mesh(at_most=1))
        assert stop(arguments(folder, "--resume", "--supervised.accumulate", 4), signal.SIGINT) == 130
    command(*arguments(folder, "--resume", "--shard-weights", "--remat"))
    assert_same_updates(folder)


def test_an_awkward_number_of_cores_still_trains(monkeypatch):
    monkeypatch.setattr(devices, "job_mesh", lambda at_most=6: SimpleNamespace(size=at_most))
    assert trainer.training_mesh(TrainingSettings(reinforcement={"lanes": 16, "batch": 32})).size == 4


def test_from_python_a_folder_has_one_writer_and_one_network(tmp_path):
    game = mousehive.make_game("battle")
    model = new_model(game, ModelConfig(type="mlp"))
    settings = TrainingSettings(reinforcement={"steps": 1, "lanes": 2, "turns": 1, "batch": 2}, evaluation_games=0)
    first, second = (Trainer(game, model, settings, tmp_path) for _ in range(2))
    with locked(tmp_path):
        with pytest.raises(UserError, match="in use"):
            first.run()
        with pytest.raises(UserError, match="in use"):
            generate(game, model.policy(game), tmp_path, 2)
    first.run()
    with pytest.raises(UserError, match="another process has trained"):
        second.run()
    params = jax.tree.map(lambda leaf: leaf + 0.1, model.variables["params"])
    with pytest.raises(UserError, match="with another network or starting weights"):
        Trainer(game, replace(model, variables=model.variables | {"params": params}), settings, tmp_path)


def test_two_processes_on_loopback_train_as_one_does(assert_same_updates, tmp_path):
    for host in on_two_hosts(*arguments(tmp_path / "shared", "--shard-weights", "--evaluation-games", 9)):
        assert json.loads(finish(host))["stage"] == "reinforcement"
    assert_same_updates(tmp_path / "shared")
    assert imread(tmp_path / "shared" / "learning_curve.png").std() > 0


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(
    command, mistake, undisturbed, tmp_path
):
    flags = arguments(tmp_path / "run")
    message = mistake(*flags, "--reinforcement.learning-rate", "1e30")
    assert "not finite" in message and str(saved_steps(tmp_path / "run")[-1]) in message
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(weights(tmp_path / "run")))
    assert "--resume" in mistake(*flags)
    assert "batch is 64, not 32" in mistake(*flags, "--resume", "--supervised.batch", 32)
    assert "learning_rate is 0.001" in mistake(*flags, "--resume", "--supervised.learning-rate", "1e-4")

    command(*flags, "--resume")  # at the config's own, lower rate
    chex.assert_trees_all_equal(weights(tmp_path / "run"), undisturbed)
    assert "learning_rate is 0.0003" in mistake(*flags, "--resume", "--reinforcement.learning-rate", "1e-4")


def test_ppo_learns_the_same_weights_on_the_accelerators_path_and_under_strict_settings(
    command, assert_same_updates, tmp_path
):
    with devices.accelerator_path(), jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        command(*arguments(tmp_path / "run", "--precision", "float32"))
    assert_same_updates(tmp_path / "run")


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_shipped_configs_load(path):
    options = TrainOptions(**read_config(path), out="run", **({"data": "log.csv"} if path.stem == "ai_config" else {}))
    assert options.supervised or options.reinforcement


def test_evolution_strategies_improve_a_new_network(command, tmp_path):
    flags = "--target network --game battle --model.type mlp --sigma 0.05 --learning-rate 0.02 --held-out 2048"
    report = command("evolve", *flags.split(), "--out", tmp_path)
    assert report["improvement_interval"][0] > 0
    assert command("rollout", "--policy", tmp_path, "--batch", 2048)["win_rate"] == report["evolved_fitness"]
