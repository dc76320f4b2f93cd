import json
import signal
import time

import chex
import jax
import numpy as np
import pytest

from mousehive.options import TrainOptions
from mousehive_core.config import read_config
from policy_jax import devices
from policy_jax.nn.checkpoints import load_model, saved_steps
from policy_jax.training.ppo import estimate_advantages
from tests.conftest import ROOT, finish, on_two_hosts, process

TINY = """
game: battle
model: {hidden_dim: 16, num_layers: 1, num_heads: 2, num_kv_heads: 1, ff_dim: 16, dropout: %s}
supervised: {teacher: tactician, games: 60, epochs: 2, batch: 64, checkpoint_every: 8}
reinforcement: {steps: 8, lanes: 16, turns: 4, batch: 32, checkpoint_every: 2, learning_rate: 0.0003}
evaluation_games: 0
"""


def start(folder, *more, dropout=0.0, cores=2):
    config = folder.parent / f"tiny-{dropout}.yaml"
    if not config.exists():
        config.write_text(TINY % dropout)
    return process(ROOT / "scripts/train.py", "--config", config, "--out", folder, "--json", *more, devices=cores)


def stop_after_a_new_checkpoint(running, folder, number, after=0):
    while not [path for path in saved_steps(folder) if int(path.name) > after]:
        assert running.poll() is None, running.stderr.read()
        time.sleep(0.01)
    running.send_signal(number)
    running.communicate()
    return int(saved_steps(folder)[-1].name)


def weights(folder):
    return load_model(folder).variables["params"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "whole"
    finish(start(folder))
    return weights(folder)


def test_the_quick_config_learns(command, tmp_path):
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


def test_a_run_that_is_stopped_and_killed_ends_with_the_same_weights(tmp_path):
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    last = json.loads(finish(start(whole, dropout=0.1)))["step"]
    stopped = start(cut, dropout=0.1)
    step = stop_after_a_new_checkpoint(stopped, cut, signal.SIGTERM)
    assert stopped.returncode == 130 and step < last - 8
    assert stop_after_a_new_checkpoint(start(cut, "--resume", dropout=0.1), cut, signal.SIGKILL, after=last - 8) < last
    finish(start(cut, "--resume", dropout=0.1))
    chex.assert_trees_all_equal(weights(cut), weights(whole))


def test_a_sharded_run_moves_from_four_devices_to_one_and_two(undisturbed, tmp_path):
    folder, step = tmp_path / "moved", 0
    for cores, flags in (4, ["--shard-weights"]), (1, ["--resume", "--supervised.accumulate", 4]):
        step = stop_after_a_new_checkpoint(start(folder, *flags, cores=cores), folder, signal.SIGINT, step)
    finish(start(folder, "--resume", "--shard-weights", "--remat"))
    chex.assert_trees_all_close(weights(folder), undisturbed, atol=2e-3)


def test_an_awkward_number_of_cores_still_trains():
    code = """
from policy_jax.training import trainer
from policy_jax.training import settings
print(trainer.training_mesh(settings.TrainingSettings(reinforcement={"lanes": 16, "batch": 32})).size)
"""
    assert finish(process("-c", code, devices=6)) == "4\n"


def test_two_processes_on_loopback_train_as_one_does(undisturbed, tmp_path):
    (tmp_path / "tiny.yaml").write_text(TINY % 0)
    flags = "--config", tmp_path / "tiny.yaml", "--shard-weights", "--evaluation-games", 9
    for host in on_two_hosts("train", *flags, "--out", tmp_path / "shared"):
        assert json.loads(finish(host))["stage"] == "reinforcement"
    chex.assert_trees_all_close(weights(tmp_path / "shared"), undisturbed, atol=2e-3)


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(
    command, mistake, undisturbed, tmp_path
):
    (tmp_path / "tiny.yaml").write_text(TINY % 0)
    arguments = "train", "--config", tmp_path / "tiny.yaml", "--out", tmp_path / "run"
    message = mistake(*arguments, "--reinforcement.learning-rate", "1e30")
    assert "not finite" in message and str(saved_steps(tmp_path / "run")[-1]) in message
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(weights(tmp_path / "run")))
    assert "--resume" in mistake(*arguments)
    assert "batch is 64, not 32" in mistake(*arguments, "--resume", "--supervised.batch", 32)
    assert "learning_rate is 0.001" in mistake(*arguments, "--resume", "--supervised.learning-rate", "1e-4")

    command(*arguments, "--resume")  # at the config's own, lower rate
    chex.assert_trees_all_equal(weights(tmp_path / "run"), undisturbed)
    assert "learning_rate is 0.0003" in mistake(*arguments, "--resume", "--reinforcement.learning-rate", "1e-4")


def test_ppo_learns_the_same_weights_on_the_accelerators_path_and_under_strict_settings(command, undisturbed, tmp_path):
    (tmp_path / "tiny.yaml").write_text(TINY % 0)
    flags = "--config", tmp_path / "tiny.yaml", "--precision", "float32", "--out", tmp_path / "run"
    with devices.accelerator_path(), jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        command("train", *flags)
    chex.assert_trees_all_close(weights(tmp_path / "run"), undisturbed, atol=2e-3)


def test_advantages_match_plain_gae_over_the_live_tokens():
    rng = np.random.default_rng(0)
    values, rewards, discounts = rng.normal(size=(6, 1, 4)), rng.normal(size=(6, 1)), rng.choice([0, 0.9], (6, 1))
    is_live = np.arange(4) <= rng.integers(4, size=(6, 1, 1))
    ours = estimate_advantages(np.float32(values), is_live, *map(np.float32, (rewards, discounts, [0.5])), 0.8)
    later_value, later_advantage, later_turn = 0.5, 0, None
    for turn, _, token in np.argwhere(is_live)[::-1]:
        reward, discount = (rewards[turn, 0], discounts[turn, 0]) if turn != later_turn else (0, 1)
        later_advantage = reward + discount * (later_value + 0.8 * later_advantage) - values[turn, 0, token]
        later_value, later_turn = values[turn, 0, token], turn
        assert ours[turn, 0, token] == pytest.approx(later_advantage, abs=1e-5)


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_shipped_configs_load(path):
    options = TrainOptions(**read_config(path), out="run", **({"data": "log.csv"} if path.stem == "ai_config" else {}))
    assert options.supervised or options.reinforcement


def test_evolution_strategies_improve_a_new_network(command, tmp_path):
    flags = "--target network --game battle --model.type mlp --sigma 0.05 --learning-rate 0.02 --held-out 2048"
    report = command("evolve", *flags.split(), "--out", tmp_path)
    assert report["improvement_interval"][0] > 0
    assert command("rollout", "--policy", tmp_path, "--batch", 2048)["win_rate"] == report["evolved_fitness"]
