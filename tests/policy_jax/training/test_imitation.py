"""Imitation's batches, its optimisers, and what a call of many steps computes."""

import chex
import jax
import numpy as np
import optax
import pytest

import mousehive
from mousehive_core.model_spec import ModelConfig
from policy_jax import devices
from policy_jax.batching import take
from policy_jax.data.datasets import Dataset, Samples
from policy_jax.data.recording import generate, network_inputs
from policy_jax.game import describe_game
from policy_jax.nn.model import new_model
from policy_jax.training import teaching
from policy_jax.training.optimisers import make_optimiser
from policy_jax.training.settings import StageSettings, SupervisedSettings, TrainingSettings
from policy_jax.training.teaching import Teacher
from policy_jax.training.trainer import Trainer

GAME = mousehive.make_game("battle")
TACTICIAN = mousehive.load_policy("tactician", GAME)


def teacher(mesh=None, **settings):
    return Teacher(GAME, TACTICIAN, SupervisedSettings(teacher="tactician", **settings), mesh or devices.job_mesh(), 0)


def rows_of(samples):
    return sorted(np.column_stack([samples.game, samples.observations, samples.actions, samples.won]).tolist())


def observed(source, first, count):
    samples, states = source.load(first, count)
    observations, legal = jax.device_get(network_inputs(GAME, take(jax.device_get(states), samples.observations)))
    return samples._replace(observations=observations, legal=legal)


def test_a_teacher_on_the_device_gives_the_rows_of_its_dataset_once_an_epoch(tmp_path):
    dataset = generate(GAME, TACTICIAN, tmp_path, 61, winning_only=True)
    source = teacher(games=61, batch=1, epochs=2, validation=0.2, winning_only=True)
    first, second = observed(source, 0, source.rows), observed(source, source.rows, source.rows)
    assert source.steps == 2 * source.rows
    assert rows_of(Samples.join([first, source.held_out()])) == rows_of(dataset.read(0))
    assert rows_of(first) == rows_of(second) and (first.game != second.game).any()
    assert not set(first.game) & set(source.held_out().game)


def test_rounds_cover_every_game_and_a_batch_depends_only_on_its_step(monkeypatch):
    monkeypatch.setattr(teaching, "TURNS_PER_ROUND", 20 * GAME.max_turns)
    source, step, batches = teacher(games=50, batch=8, validation=0), 0, []
    while step < source.steps:
        batches.append(observed(source, step, 5))
        step += len(batches[-1].game) // 8
    everything = Samples.join(batches)
    assert source.rounds == 3 and set(everything.game) == set(range(50))
    late = observed(teacher(devices.job_mesh(at_most=1), games=50, batch=8, validation=0), source.steps - 1, 1)
    np.testing.assert_equal(tuple(late), tuple(everything.rows(slice(-8, None))))


def trained(folder, data=TACTICIAN, **supervised):
    supervised = {"teacher": "tactician", "games": 40, "batch": 32} | supervised
    settings = TrainingSettings(supervised=supervised, precision="float32", evaluation_games=0)
    trainer = Trainer(GAME, new_model(GAME, ModelConfig(type="mlp")), settings, folder, data=data)
    return trainer.run().variables["params"], trainer


def test_many_steps_a_call_give_the_weights_of_one_a_call_on_either_path_and_write_no_data(tmp_path, monkeypatch):
    together, trainer = trained(tmp_path / "together")
    with devices.accelerator_path():
        padded, _ = trained(tmp_path / "padded", checkpoint_every=7)
    monkeypatch.setattr("policy_jax.training.imitation.MOST_STEPS_PER_CALL", 1)
    singly, _ = trained(tmp_path / "singly")
    assert trainer.stages[0].steps_per_call == trainer.ends[0] > 7 and trainer.ends[0] % 7
    chex.assert_trees_all_close(singly, together, padded, atol=1e-5)
    assert not (tmp_path / "together/data").exists()


def test_rows_count_whatever_their_games_are_numbered(tmp_path):
    samples, weights = generate(GAME, TACTICIAN, tmp_path / "data", 8).read(0), []
    for offset in 0, 2**31:  # logs and the original generator's files number games by a CRC-32
        with Dataset.writing(tmp_path / f"data-{offset}", {"game": describe_game(GAME)}, {}) as dataset:
            dataset.append(samples._replace(game=samples.game + offset), is_last=True)
        weights.append(trained(tmp_path / f"run-{offset}", dataset, validation=0)[0])
    chex.assert_trees_all_equal(*weights)


def test_muon_orthogonalises_dense_and_convolution_kernels_wherever_they_lie():
    rng = np.random.default_rng(0)
    shapes = {"Conv_0": (3, 3, 2, 4), "Dense_0": (18, 4), "value_head": (18, 4)}
    matrix = np.float32(rng.normal(size=(18, 4)))
    gradients = {name: {"kernel": matrix.reshape(shape)} for name, shape in shapes.items()} | {"scale": np.float32(1)}
    optimiser = make_optimiser(StageSettings(optimiser="muon"), 0, 10)
    updates, _ = jax.jit(optimiser.update)(gradients, optimiser.init(gradients), gradients)
    conv, dense, head = (np.reshape(updates[name]["kernel"], (18, 4)) for name in shapes)
    np.testing.assert_allclose(conv, dense, atol=1e-7)
    np.testing.assert_allclose(head, -abs(head).max() * np.sign(matrix), rtol=1e-2)  # Adam's first step is a sign
    assert not np.allclose(dense, head, atol=1e-4)


@pytest.mark.parametrize("name", ["adamw", "muon"])
def test_weight_decay_shrinks_every_matrix_and_no_vector(name):
    params = {layer: {"kernel": np.ones((4, 4)), "bias": np.ones(4)} for layer in ("hidden", "policy_head")}
    params = jax.tree.map(np.float32, params | {"tokens": np.ones((4, 4))})
    optimiser = make_optimiser(StageSettings(optimiser=name, learning_rate=0.1, weight_decay=0.5), 0, 10)
    updates, _ = optimiser.update(jax.tree.map(np.zeros_like, params), optimiser.init(params), params)
    chex.assert_trees_all_close(updates, jax.tree.map(lambda leaf: -0.05 * leaf * (leaf.ndim > 1), params))


@pytest.mark.parametrize("schedule", ["cosine", "linear", "constant"])
def test_the_learning_rate_follows_optaxs_own_schedules(schedule):
    falling = {
        "cosine": optax.cosine_decay_schedule(0.1, 196, 0.02),
        "linear": optax.linear_schedule(0.1, 0.002, 196),
        "constant": optax.constant_schedule(0.1),
    }
    expected = optax.join_schedules([optax.linear_schedule(0.01, 0.1, 4), falling[schedule]], [4])

    def rate(done):
        optimiser, one = make_optimiser(StageSettings(learning_rate=0.1, schedule=schedule), done, 200), np.float32(1)
        return -optimiser.update(one, optimiser.init(one), one)[0]  # Adam's first step is a sign

    steps = np.arange(200)
    np.testing.assert_allclose(jax.jit(jax.vmap(rate))(steps), jax.jit(jax.vmap(expected))(steps), rtol=1e-4)
