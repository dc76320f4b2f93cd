"""Seeds that train together give the runs that they would give alone."""

import shutil
from dataclasses import replace

import chex
import jax
import pytest

import mousehive
from mousehive_core.errors import UserError
from mousehive_core.model_spec import ModelConfig
from policy_jax import Trainer, train_seeds
from policy_jax.nn.checkpoints import load_model, saved_steps
from policy_jax.nn.model import new_model
from policy_jax.training.settings import TrainingSettings
from tests.mousehive.test_api import counting_compiles

GAME = mousehive.make_game("battle")
TACTICIAN = mousehive.load_policy("tactician", GAME)
SEEDS = [3, 2**32 - 1]
SETTINGS = TrainingSettings(
    supervised={"teacher": "tactician", "games": 40, "batch": 128, "checkpoint_every": 2},
    reinforcement={"steps": 4, "lanes": 8, "turns": 4, "batch": 16, "checkpoint_every": 2},
    evaluation_games=0,
)


@pytest.fixture(scope="module")
def models():
    return [new_model(GAME, ModelConfig(type="mlp", dropout=0.1), seed) for seed in SEEDS]


@pytest.fixture(scope="module")
def together(models):
    return train_seeds(GAME, models, SETTINGS, SEEDS, TACTICIAN)


def params(model):
    return model.variables["params"]


def figures(history):
    return [{name: value for name, value in row.items() if name != "seconds"} for row in history]


def test_each_seed_matches_its_own_run_and_another_seed_is_the_same_program(models, together):
    compiled = []
    for seed, start, (model, history) in zip(SEEDS, models, together, strict=True):
        alone = Trainer(GAME, start, SETTINGS, seed=seed, data=TACTICIAN)
        with counting_compiles() as compiles:
            chex.assert_trees_all_close(params(alone.run()), params(model), atol=1e-5)
        compiled.append(len(compiles))
        assert figures(history) == [pytest.approx(row, abs=1e-4) for row in figures(alone.position.history)]
    assert compiled[1] == 0
    assert together[0][1][-1]["loss"] != together[1][1][-1]["loss"]


def test_seeds_resume_exactly_after_a_kill_between_their_checkpoints(models, together, tmp_path):
    folders = [tmp_path / f"seed-{seed}" for seed in SEEDS]
    train_seeds(GAME, models, SETTINGS, SEEDS, TACTICIAN, tmp_path)
    shutil.rmtree(saved_steps(folders[1])[-1])
    steps = []
    resumed = train_seeds(GAME, models, SETTINGS, SEEDS, TACTICIAN, tmp_path, on_steps=steps.append)
    assert sum(steps) == 2
    for folder, (model, history), (_, resumed_history) in zip(folders, together, resumed, strict=True):
        chex.assert_trees_all_equal(params(load_model(folder)), params(model))
        assert [row["step"] for row in resumed_history] == [row["step"] for row in history]

    alone = Trainer(GAME, models[1], SETTINGS, folders[1], SEEDS[1], TACTICIAN)
    assert alone.step == alone.ends[-1]
    with pytest.raises(UserError, match=r"share no checkpoint.*seed-7 at step 0"):
        train_seeds(GAME, models, SETTINGS, [3, 7], TACTICIAN, tmp_path)


def test_a_loss_that_is_not_finite_names_its_seed(models):
    huge = jax.tree.map(lambda leaf: leaf * 1e30, params(models[1]))
    broken = replace(models[1], variables=models[1].variables | {"params": huge})
    with pytest.raises(UserError, match=f"the loss of seed {SEEDS[1]} is not finite at step 1:"):
        train_seeds(GAME, [models[0], broken], SETTINGS, SEEDS, TACTICIAN)


@pytest.mark.parametrize(
    ("seeds", "cause"),
    [
        ([], "no seeds"),
        ([1, 1], "given twice"),
        ([1], "1 seeds and 2 models"),
        ([0, -1], "not -1"),
        ([0, 0.5], "whole"),
    ],
)
def test_bad_seeds_are_refused(models, seeds, cause):
    with pytest.raises(UserError, match=cause):
        train_seeds(GAME, models, SETTINGS, seeds, TACTICIAN)
