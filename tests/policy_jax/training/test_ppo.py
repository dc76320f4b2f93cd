"""PPO's loss, advantages and value targets, against plain arithmetic."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import mousehive
from mousehive_core.model_spec import ModelConfig
from policy_jax import TimeLimit, devices
from policy_jax.nn.decoding import Decoded, Scored
from policy_jax.nn.model import new_model
from policy_jax.rewards import sample_futures
from policy_jax.training.ppo import PPO, Phase, estimate_advantages, ppo_loss
from policy_jax.training.settings import ReinforcementSettings, TrainingSettings
from tests.reference import ppo as reference

GAME = mousehive.make_game("battle")


@pytest.mark.quick
def test_the_loss_and_its_gradient_match_the_plain_reference():
    rng = np.random.default_rng(0)
    old_log_p, change, entropies, values, targets, advantages = rng.normal(size=(6, 40, 3)).astype(np.float32)
    new_log_p, is_live = old_log_p + 0.4 * change, rng.random((40, 3)) < 0.7
    settings = ReinforcementSettings(clip=0.3, value_weight=0.7)

    def ours(log_probabilities, values):
        old, new = Decoded(None, old_log_p, None), Scored(log_probabilities, entropies, None, values)
        sums = ppo_loss(settings, Phase(0.05), old, new, advantages, targets, is_live)
        return sums["loss"], sums["tokens"]

    (total, tokens), gradients = jax.jit(jax.value_and_grad(ours, (0, 1), has_aux=True))(new_log_p, values)
    plain = np.vectorize(reference.loss)(old_log_p, new_log_p, entropies, values, targets, advantages, 0.3, 0.7, 0.05)
    losses, *slopes = (np.where(is_live, column, 0) for column in plain)
    assert tokens == is_live.sum() and total == pytest.approx(losses.sum(), rel=1e-5)
    np.testing.assert_allclose(gradients, slopes, atol=1e-5)
    assert set(np.sign(advantages[is_live & (slopes[0] == 0)])) == {-1, 1}  # both sides were clipped


@pytest.mark.quick
def test_advantages_match_plain_gae_over_the_live_tokens():
    rng = np.random.default_rng(0)
    values, rewards, discounts = rng.normal(size=(6, 1, 4)), rng.normal(size=(6, 1)), rng.choice([0, 0.9], (6, 1))
    is_live = np.arange(4) <= rng.integers(4, size=(6, 1, 1))
    returns = rewards + discounts * np.concatenate([values[1:, :, 0], [[0.5]]])
    ours = estimate_advantages(np.float32(values), is_live, np.float32(returns), np.float32(discounts), 0.8)
    turns = [(values[turn][is_live[turn]], rewards[turn, 0], discounts[turn, 0]) for turn in range(6)]
    np.testing.assert_allclose(ours[is_live], np.concatenate(reference.advantages(turns, 0.5, 0.8)), atol=1e-5)


def experience_of(ppo, model):
    @jax.jit
    def collect(params, seed):
        games = ppo.begin(params, seed).games
        return ppo.learner.with_weights(ppo._collect, params, games, seed, out_specs=P("devices"))

    _, experience, (ended, _) = jax.device_get(collect(model.variables["params"], np.uint32(0)))
    return experience, ended


def test_a_truncation_bootstraps_from_the_last_state_and_a_termination_does_not(monkeypatch):
    game = TimeLimit(GAME, 9)
    model = new_model(game, ModelConfig(type="mlp"))
    settings = ReinforcementSettings(lanes=32, turns=12, batch=32, discount=0.5, reward={"turns": 1.0})
    ppo = PPO(game, model, settings, TrainingSettings(), devices.job_mesh(), seeds=[0])
    # A state's value tells its turn, so the last state of an episode differs from the first of the next.
    monkeypatch.setattr(ppo, "_value", lambda _, states: 100.0 + jax.vmap(game.outcome)(states).turns)
    experience, ended = experience_of(ppo, model)
    turn = np.asarray(jax.vmap(jax.vmap(game.outcome))(experience.state).turns) + 1
    targets = experience.targets[..., 0]
    reward, bootstrapped = 1, 1 + 0.5 * 109
    assert targets[ended & (turn < 9)] == pytest.approx(reward) and (ended & (turn < 9)).any()
    assert set(targets[turn == 9].round(3)) == {reward, bootstrapped}  # some duels end in the very last turn
    assert game.can_truncate and not GAME.can_truncate


@pytest.mark.quick
def test_two_sampled_futures_give_an_unbiased_value_with_far_less_noise_than_two_plain_draws():
    def future(keys):
        is_caught = jax.random.bernoulli(keys[1], 0.1)
        return -0.1 * is_caught, np.float32(0.9) - 0.6 * is_caught + 0.02 * jax.random.normal(keys[0])

    futures = jax.jit(jax.vmap(lambda key: sample_futures(future, 32, key)))(jax.random.split(jax.random.key(0), 4096))
    values = np.sum(futures.shares * futures.states, -1)
    assert values.mean() == pytest.approx(0.84, abs=0.002) and futures.reward.mean() == pytest.approx(-0.01, abs=3e-4)
    assert values.std() < 0.04 < 0.6 * np.sqrt(0.1 * 0.9 / 2)


def test_futures_take_the_luck_out_of_value_targets_and_leave_their_mean():
    model = new_model(GAME, ModelConfig(type="mlp"))
    targets = []
    for futures in 0, 16, 128:
        settings = ReinforcementSettings(lanes=512, turns=2, batch=512, futures=futures, reward={"lead": 1.0})
        experience, _ = experience_of(PPO(GAME, model, settings, TrainingSettings(), devices.job_mesh(), [0]), model)
        targets.append(experience.targets[:, 0, 0])
    luck, luck_left = targets[0] - targets[2], targets[1] - targets[2]  # all three play the same games
    assert abs(luck.mean()) < 3 * luck.std() / np.sqrt(len(luck))
    assert luck_left.std() < 0.4 * luck.std()


@pytest.mark.quick
def test_a_warm_up_holds_the_policy_whatever_the_advantages():
    log_p, ones = np.full((1, 3), -1, np.float32), np.ones((1, 3), np.float32)

    def loss(log_probabilities, values):
        old, new = Decoded(None, log_p, None), Scored(log_probabilities, ones, None, values)
        return ppo_loss(ReinforcementSettings(), Phase(0.05, True), old, new, 5 * ones, ones, ones > 0)["loss"]

    policy, values = jax.grad(loss, (0, 1))(log_p + np.float32([[-0.1, 0, 0.1]]), 0 * ones)
    assert np.sign(policy).tolist() == [[-1, 0, 1]] and (values < 0).all()


def test_values_that_were_learned_on_another_reward_get_a_warm_up():
    new = new_model(GAME, ModelConfig(type="mlp"))

    def warm_up(trained_on, supervised=None, **changes):
        model = replace(new, spec=replace(new.spec, reward=trained_on))
        settings, run = ReinforcementSettings(**changes), TrainingSettings(supervised=supervised)
        return PPO(GAME, model, settings, run, devices.job_mesh(), [0]).warm_up

    same, other = {"won": 1.0, "discount": 0.99}, {"won": 1.0, "discount": 1.0}
    assert warm_up({}) == warm_up(same) == warm_up(other, value_warm_up=0) == 0
    assert warm_up(other) == warm_up({}, {"teacher": "tactician"}) == 10
    assert warm_up(other, steps=750) == 30 and warm_up(same, value_warm_up=7) == 7
