"""Level replay against plain Python, and a run's best weights."""

import shutil

import chex
import jax
import numpy as np
import pytest

import mousehive
from mousehive_core.errors import UserError
from mousehive_core.model_spec import ModelConfig
from policy_jax import Trainer, train_seeds
from policy_jax.nn.checkpoints import load_model, saved_steps
from policy_jax.nn.model import new_model
from policy_jax.training import replay
from policy_jax.training.settings import ReinforcementSettings, TrainingSettings
from tests.games import Cue
from tests.policy_jax.training.spying import steps_of

GAME = mousehive.make_game("battle")
STAGE = {"steps": 6, "lanes": 8, "turns": 16, "batch": 128, "evaluate_every": 2, "checkpoint_every": 2}
REPLAY = {"replay": 0.6, "replay_levels": 5, "openings": 2}


def test_the_buffer_matches_plain_bookkeeping_over_episodes_that_span_rounds():
    rng, envs, turns, size = np.random.default_rng(0), 3, 5, 6
    state = replay.begin(ReinforcementSettings(replay_levels=size), np.arange(envs, dtype=np.int32))
    playing, kept = [(level, []) for level in range(envs)], {}

    @jax.jit
    def one_round(state, levels, advantages, ended, step):
        in_play, played, scores = replay.score_episodes(state.in_play, levels, advantages, ended)
        return replay.ReplayState(replay.remember(state.buffer, played.ravel(), scores.ravel(), step), in_play)

    for step in range(12):
        levels, ended = rng.integers(12, size=(envs, 2), dtype=np.int32), rng.random((envs, turns)) < 0.3
        advantages = rng.normal(1.5, size=(envs, turns)).astype(np.float32)
        state = one_round(state, levels, advantages, ended, np.int32(step))
        scores = {}
        for env, turn in np.ndindex(envs, turns):
            level, gains = playing[env]
            gains.append(max(advantages[env, turn], 0))
            if ended[env, turn]:
                scores.setdefault(level, []).append(np.mean(gains))
                playing[env] = levels[env, ended[env, :turn].sum() % 2], []
        kept |= {level: (np.mean(values), step) for level, values in scores.items()}
        kept = dict(sorted(kept.items(), key=lambda item: -item[1][0])[:size])
        assert state.buffer.levels.tolist() == [*kept, *[replay.NO_LEVEL] * (size - len(kept))]
        np.testing.assert_allclose(np.stack(state.buffer[1:], 1)[: len(kept)], list(kept.values()), rtol=1e-5)


def test_levels_are_drawn_by_rank_and_staleness():
    settings = ReinforcementSettings(replay=0.8, replay_temperature=0.5, replay_staleness=0.25)
    buffer = replay.Buffer(np.int32([2, 0, 1, replay.NO_LEVEL]), np.float32([3, 2, 1, 0]), np.int32([9, 7, 4, 0]))
    new = np.full((200, 200), 3, np.int32)
    chosen = jax.jit(lambda buffer: replay.choose(settings, buffer, new, 10, jax.random.key(0)))(buffer)
    by_rank, by_age = np.array([1, 1 / 4, 1 / 9]), np.array([1, 3, 6])
    expected = 0.6 * (0.75 * by_rank / by_rank.sum() + 0.25 * by_age / 10)  # the buffer is three quarters full
    np.testing.assert_allclose(np.bincount(chosen.ravel())[[2, 0, 1, 3]] / new.size, [*expected, 0.4], atol=0.01)


def test_a_replay_has_its_levels_opening_and_its_own_dice():
    class Numbered(Cue):
        def init(self, key):
            return super().init(key)._replace(total=jax.random.uniform(key))

        def step(self, state, action, key):
            return super().step(state, action, key)._replace(total=jax.random.uniform(key))

    first, second = steps_of(Numbered(), steps=2, lanes=16, turns=4, batch=16, replay=0.9, replay_levels=2)
    openings, dice = second[0].state.total[:, 1:].ravel(), second[0].next_state.total.ravel()
    replayed = openings[np.isin(openings, first[0].state.total)]
    assert len(set(replayed)) == 2 and len(replayed) > 0.7 * len(openings)
    assert len(set(dice)) == len(dice)


@pytest.fixture
def validated(monkeypatch):
    """Sets the win rates that evaluations will give, in order, and lists the weights that they were given."""
    rates, models = [], []

    def play(_, model, seed):
        models.append(model)
        return {"win_rate": rates.pop(0), "mean_score": 0.0}

    monkeypatch.setattr(Trainer, "_play", play)
    return rates, models


def test_seeds_with_replay_keep_their_best_and_resume_exactly_from_their_last(validated, tmp_path):
    rates, evaluated = validated
    models, seeds = [new_model(GAME, ModelConfig(type="mlp"), seed) for seed in (0, 1)], [0, 1]
    settings, folders = TrainingSettings(reinforcement=STAGE | REPLAY), [tmp_path / "seed-0", tmp_path / "seed-1"]
    rates += [0.5, 0.5, 0.4, 0.7, 0.3, 0.6, 0.2, 0.7]  # seed 0 only gets worse; seed 1 ends level with its best
    (first, _), (second, history) = train_seeds(GAME, models, settings, seeds, folder=tmp_path)
    assert [row["step"] for row in history] == [2, 4, 6]
    for folder, model, best in zip(folders, (first, second), (models[0], evaluated[-1]), strict=True):
        chex.assert_trees_all_equal(load_model(folder).variables, model.variables, best.variables)
    assert [path.name for path in saved_steps(folders[1], "best")] == ["2", "6"]
    lasts = [load_model(saved_steps(folder)[-1]).variables for folder in folders]

    shutil.rmtree(saved_steps(folders[1])[-1])  # as after a kill between its best and its checkpoint
    chex.assert_trees_all_equal(load_model(folders[1]).variables, evaluated[3].variables)
    rates += [0.5, 0.9, 0.6, 0.8]  # on more games, each best is validated again
    train_seeds(GAME, models, settings.model_copy(update={"evaluation_games": 2048}), seeds, folder=tmp_path)
    chex.assert_trees_all_equal([load_model(saved_steps(folder)[-1]).variables for folder in folders], lasts)
    chex.assert_trees_all_equal(
        [load_model(folder).variables for folder in folders], [lasts[0], evaluated[3].variables]
    )

    with pytest.raises(UserError, match=r"replay is 0\.6, not 0\.0"):
        Trainer(GAME, models[0], TrainingSettings(reinforcement=STAGE | REPLAY | {"replay": 0}), folders[0])


def test_ppo_that_is_paid_to_lose_leaves_the_starting_weights(command, tmp_path):
    stage = STAGE | {"reward": {"lost": 1.0}, "learning_rate": 0.1}
    run = mousehive.train({"start": "battle", "reinforcement": stage, "evaluation_games": 256}, out=tmp_path)
    assert run.best["step"] == 0 and run.best["win_rate"] > run.history[-1]["win_rate"] + 0.1
    start = mousehive.load_policy("builtin:battle").params
    chex.assert_trees_all_equal(start, run.policy.params, mousehive.load_policy(tmp_path).params)
    assert command("train", "--config", tmp_path / "settings.json", "--out", tmp_path, "--resume")["best"] == run.best


def test_replay_settings_are_refused_without_replay(mistake, tmp_path):
    assert "replay is above 0" in mistake("train", "--reinforcement.replay-levels", 9, "--out", tmp_path)
