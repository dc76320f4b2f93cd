from dataclasses import replace
from functools import partial

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import mousehive
from mousehive.loading.models import open_model
from mousehive_core.errors import UserError
from policy_jax import EvolutionSettings, Purpose, devices, evolve, rollout
from policy_jax.batching import take
from policy_jax.evolution import eggroll
from policy_jax.evolution.fitness import on_mesh
from policy_jax.evolution.networks import TIE_BREAK, FactoredLayers, NetworkFitness
from policy_jax.evolution.populations import LowRankPopulation, members
from policy_jax.nn.layers import Convolution, Linear
from policy_jax.randomness import root_key

MEAN = {"scalar": np.float32(2), "vector": np.ones(5, np.float32), "matrix": np.ones((40, 7), np.float32)}


def around(mean, size, sigma=0.5, rank=1):
    return LowRankPopulation(mean, jax.random.key_data(jax.random.key(3)), size, sigma, rank)


def everyone(population):
    return jax.device_get(jax.jit(members)(population, np.arange(population.size)))


@pytest.mark.parametrize("rank", [1, 3])
def test_pairs_are_mirrored_of_low_rank_and_uncorrelated_with_spread_sigma(rank):
    individuals = everyone(around(MEAN, 4000, rank=rank))
    steps = jax.tree.map(np.subtract, individuals, MEAN)
    assert np.linalg.matrix_rank(steps["matrix"][:50], tol=1e-4).max() == rank
    flat = np.concatenate([step.reshape(4000, -1) for step in steps.values()], 1)
    np.testing.assert_allclose(flat[::2], -flat[1::2], atol=1e-6)
    np.testing.assert_allclose(np.cov(flat[::2].T), 0.25 * np.eye(286), atol=0.035)


@pytest.mark.parametrize("device_count", [1, 2])
def test_the_update_is_exactly_the_weighted_sum_of_whole_perturbations(device_count, monkeypatch):
    monkeypatch.setattr(eggroll, "MAX_PAIRS_AT_ONCE", 4)
    population, weights = around(MEAN, 22, sigma=2, rank=4), np.arange(11, dtype=np.float32) ** 2 - 63
    firsts = [ravel_pytree(take(everyone(population), 2 * pair))[0] - ravel_pytree(MEAN)[0] for pair in range(11)]
    total = on_mesh(eggroll.weighted_sum, devices.job_mesh(device_count))(population, weights)
    np.testing.assert_array_equal(total, weights @ np.array(firsts))


def test_a_pair_weighs_by_its_difference_whatever_its_costs():
    costs = jnp.array([1, 1, 3e38, -3e38, 0, 2e38, jnp.inf, 0, jnp.inf, jnp.inf])
    assert eggroll.pair_weights(costs).tolist() == [0, 63, -21, 63, 0]
    assert eggroll.pair_weights(jnp.ones(4)).tolist() == [0, 0]


class EveryKindOfLayer(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = Convolution(3, stride=2)(x)
        x = nn.LayerNorm()(nn.Dense(6)(nn.Conv(4, (2, 2))(x)))
        x = nn.WeightNorm(nn.Dense(5))(x)
        return Linear(4, only=(0, 3))(x)


def test_factored_layers_compute_what_whole_weights_do():
    network, x = EveryKindOfLayer(), np.random.default_rng(0).normal(size=(4, 1, 5, 5, 2)).astype(np.float32)
    population = around(jax.jit(network.init)(jax.random.key(0), x[0]), 4, rank=2)

    def factored(individual, x):
        factors = population.factors(population.signs(individual // 2), population.step(individual))
        layers = FactoredLayers(population.mean, factors)
        with nn.intercept_methods(layers):
            y = network.apply(layers.params, x)
        weights = ravel_pytree(population.mean)[0].size
        assert weights - sum(layers.unfactored.values()) == 18 * 3 + 4 * 6 + 5 * 4
        return y

    whole = jax.jit(jax.vmap(network.apply))(everyone(population), x)
    np.testing.assert_allclose(jax.jit(jax.vmap(factored))(np.arange(4), x), whole, atol=1e-4)


def test_each_pair_scores_as_its_whole_networks_do_on_games_of_its_own():
    game = mousehive.make_game("battle")
    model = open_model("battle")
    policy, population = model.policy(game), around(model.variables["params"], 6, sigma=0.3)
    fitness = NetworkFitness(game, policy, 21, lambda params: model.variables | {"params": params})
    individuals, wanted = everyone(population), []
    for number in range(6):
        alone = rollout(game, policy, 63, 4, params=fitness.params(take(individuals, number)))
        wanted.append((alone.won + TIE_BREAK * alone.score).reshape(3, 21)[number // 2].mean())
    assert len(set(wanted)) > 3
    np.testing.assert_allclose(fitness(population, root_key(4, Purpose.EVALUATION)), wanted, rtol=1e-12)
    with devices.accelerator_path():
        np.testing.assert_allclose(replace(fitness)(population, root_key(4, Purpose.EVALUATION)), wanted, rtol=1e-12)


def test_it_fits_a_matrix_of_full_rank_and_resumes_exactly(tmp_path):
    wanted = np.random.default_rng(0).normal(size=(6, 6)).astype(np.float32)

    def search(generations, rank=1, **more):
        settings = EvolutionSettings(algorithm="eggroll", population=64, generations=generations, rank=rank)
        return evolve(lambda x, _: -jnp.sum((x - wanted) ** 2), np.zeros((6, 6)), settings, **more)

    saved = partial(search, checkpoint=tmp_path / "search.npz")
    saved(5)
    resumed, whole = saved(200), search(200)
    chex.assert_trees_all_equal((resumed.best, resumed.history), (whole.best, whole.history))
    np.testing.assert_allclose(whole.best, wanted, atol=0.1)
    with pytest.raises(UserError, match="rank is 1, not 2"):
        saved(200, rank=2)
    with pytest.raises(UserError, match="without bounds"):
        search(1, upper=3)


def test_a_network_search_from_before_eggroll_resumes_without_naming_its_algorithm(command, tmp_path):
    flags = "--target network --game battle --model.type mlp --population 2 --games 4 --held-out 21"
    first = command("evolve", *flags.split(), "--algorithm", "openai-es", "--generations", 1, "--out", tmp_path)
    resumed = command("evolve", *flags.split(), "--generations", 2, "--out", tmp_path, "--resume")
    assert resumed["algorithm"] == "openai-es" and resumed["history"][:1] == first["history"]
