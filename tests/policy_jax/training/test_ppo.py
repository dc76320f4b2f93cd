"""PPO's loss, advantages and value targets, against plain arithmetic."""

from dataclasses import replace
from types import SimpleNamespace

import flax.linen as nn
import jax
import numpy as np
import pytest

import mousehive
from mousehive_core.model_spec import ModelConfig
from policy_jax import PPO, TimeLimit
from policy_jax.nn.decoding import Decoded, Scored
from policy_jax.nn.model import new_model
from policy_jax.search import sample_futures
from policy_jax.training.advantages import estimate_advantages
from policy_jax.training.ppo import Targets
from policy_jax.training.settings import ReinforcementSettings
from tests.policy_jax.training.spying import steps_of
from tests.reference import ppo as reference

GAME = mousehive.make_game("battle")


def total_loss(settings, old_log_p, new, targets, is_live, warm_up=0):
    """Of a network that gives the scores `new`, in the first step."""
    learner = SimpleNamespace(settings=settings, step=0, steps=10, warm_up=warm_up)
    agent = SimpleNamespace(score=lambda *_: new, is_live=lambda _: is_live)
    turns = SimpleNamespace(state=None, actions=None, extras=(Decoded(None, old_log_p, None), None))
    figures = PPO().loss(learner, agent, turns, targets)
    return (figures["loss"] * figures["counted"]).sum(), figures["counted"].sum()


@pytest.mark.quick
def test_the_loss_and_its_gradient_match_the_plain_reference():
    rng = np.random.default_rng(0)
    old_log_p, change, entropies, values, targets, advantages = rng.normal(size=(6, 40, 3)).astype(np.float32)
    new_log_p, is_live = old_log_p + 0.4 * change, rng.random((40, 3)) < 0.7
    settings = ReinforcementSettings(clip=0.3, value_weight=0.7, entropy=0.05)

    def ours(log_probabilities, values):
        new = Scored(log_probabilities, entropies, None, values)
        return total_loss(settings, old_log_p, new, Targets(advantages, targets), is_live)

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
    by_env = (
        column.swapaxes(0, 1) for column in (np.float32(values), is_live, np.float32(returns), np.float32(discounts))
    )
    ours = estimate_advantages(*by_env, 0.8).swapaxes(0, 1)
    turns = [(values[turn][is_live[turn]], rewards[turn, 0], discounts[turn, 0]) for turn in range(6)]
    np.testing.assert_allclose(ours[is_live], np.concatenate(reference.advantages(turns, 0.5, 0.8)), atol=1e-5)


class ValuesTheRound(nn.Module):
    """A state's value tells its round, so the last state of an episode differs from the first of the next."""

    @nn.compact
    def __call__(self, observations, tokens):
        return nn.Dense(3)(observations)[:, None], 100 + 20 * observations[:, 4:5]


def test_a_truncation_bootstraps_from_the_last_state_and_a_termination_does_not():
    game = TimeLimit(GAME, 9)
    model = new_model(game, network=ValuesTheRound())
    ((turns, targets, _),) = steps_of(game, model, lanes=32, turns=12, batch=32, discount=0.5, reward={"turns": 1.0})
    turn, ended, targets = turns.state.round, turns.ended, targets.values[..., 0]
    reward, bootstrapped = 1, 1 + 0.5 * 110
    assert targets[ended & (turn < 9)] == pytest.approx(reward, abs=1e-4) and (ended & (turn < 9)).any()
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
        ((_, found, _),) = steps_of(GAME, model, lanes=512, turns=2, batch=512, futures=futures, reward={"lead": 1.0})
        targets.append(found.values[:, 0, 0])
    luck, luck_left = targets[0] - targets[2], targets[1] - targets[2]  # all three play the same games
    assert abs(luck.mean()) < 3 * luck.std() / np.sqrt(len(luck))
    assert luck_left.std() < 0.4 * luck.std()


@pytest.mark.quick
def test_a_warm_up_holds_the_policy_whatever_the_advantages():
    log_p, ones = np.full((1, 3), -1, np.float32), np.ones((1, 3), np.float32)

    def loss(log_probabilities, values):
        new = Scored(log_probabilities, ones, None, values)
        return total_loss(ReinforcementSettings(), log_p, new, Targets(5 * ones, ones), ones > 0, warm_up=1)[0]

    policy, values = jax.grad(loss, (0, 1))(log_p + np.float32([[-0.1, 0, 0.1]]), 0 * ones)
    assert np.sign(policy).tolist() == [[-1, 0, 1]] and (values < 0).all()


def test_values_that_were_learned_on_another_reward_get_a_warm_up():
    new = new_model(GAME, ModelConfig(type="mlp"))

    def warm_up(trained_on, supervised=None, **changes):
        model = replace(new, spec=replace(new.spec, reward=trained_on))
        stage = {"steps": 100, "lanes": 2, "turns": 1, "batch": 2, "evaluate_every": 1} | changes
        return steps_of(GAME, model, supervised, until=1, **stage)[0][2]

    same, other = {"won": 1.0, "discount": 0.99}, {"won": 1.0, "discount": 1.0}
    assert warm_up({}) == warm_up(same) == warm_up(other, value_warm_up=0) == 0
    assert warm_up(other) == warm_up({}, {"teacher": "tactician"}) == 10
    assert warm_up(other, steps=750) == 30 and warm_up(same, value_warm_up=7) == 7
