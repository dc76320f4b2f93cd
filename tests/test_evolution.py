import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mousehive
from mousehive.targets import TARGETS
from mousehive_pi.errors import UserError
from policy_jax import EvolutionSettings, Purpose, evolve, rollout
from policy_jax.evolution.algorithms import GeneticAlgorithm, Space
from policy_jax.randomness import root_key
from tests.conftest import script
from tests.reference import genetic

ALGORITHMS = ["ga", "cma-es", "openai-es", "random"]
START = {"a": jnp.zeros(2), "b": jnp.zeros(())}


def nearness(weights, key):
    return -jnp.sum((weights["a"] - jnp.array([1.0, -0.5])) ** 2) - (weights["b"] - 3) ** 2


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_finds_a_bounded_optimum_of_any_pytree(algorithm):
    settings = EvolutionSettings(algorithm=algorithm, population=64, generations=80, sigma=0.05, learning_rate=0.02)
    best = evolve(nearness, START, settings, lower=-2, upper={"a": 2, "b": 1}).best
    np.testing.assert_allclose([*best["a"], best["b"]], [1, -0.5, 1], atol=0.4 if algorithm == "random" else 0.15)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_nan_never_wins(algorithm):
    settings = EvolutionSettings(algorithm=algorithm, population=32, generations=15)
    result = evolve(lambda x, _: jnp.where(x > 0.5, jnp.nan, x), 0.0, settings, lower=-1, upper=1)
    assert 0 < result.best <= 0.5
    assert np.isfinite(result.history).all()


def test_hopeless_searches_are_errors():
    with pytest.raises(UserError, match="NaN in generation 0"):
        evolve(lambda x, _: x * jnp.nan, 0.0)
    with pytest.raises(UserError, match="one number"):
        evolve(lambda x, _: x, jnp.zeros(2))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_resumed_search_ends_the_same(algorithm, tmp_path):
    def search(generations, **more):
        settings = EvolutionSettings(algorithm=algorithm, generations=generations, fresh_games=True)
        return evolve(lambda w, key: nearness(w, key) * jax.random.uniform(key), START, settings, **more)

    search(3, checkpoint=tmp_path / "search.npz")
    resumed, whole = search(7, checkpoint=tmp_path / "search.npz"), search(7)
    np.testing.assert_array_equal(resumed.history, whole.history)
    np.testing.assert_array_equal(resumed.best["a"], whole.best["a"])
    with pytest.raises(UserError, match="seed is 0, not 1"):
        search(7, checkpoint=tmp_path / "search.npz", seed=1)


def test_children_are_bred_as_the_plain_algorithm_breeds_them():
    rng, size = random.Random(0), 30_000
    population = [[rng.uniform(*bounds) for bounds in genetic.BOUNDS] for _ in range(size)]
    costs = [round(a - b + c) for a, b, c in population]
    space = Space(jnp.zeros(3), *jnp.array(genetic.BOUNDS).T)
    ours, _ = GeneticAlgorithm(EvolutionSettings(population=size), space).advance(
        jax.random.key(0), jnp.array(population), jnp.array(costs)
    )
    plain = np.array(genetic.next_generation(rng, population, costs), np.float32)
    np.testing.assert_array_equal(ours[:2], plain[:2])
    np.testing.assert_allclose(ours.mean(0), plain.mean(0), atol=0.04)
    np.testing.assert_allclose(np.cov(ours.T), np.cov(plain.T), atol=0.06)
    assert np.isin(ours, np.float32(population)).mean() == pytest.approx(0.85, abs=0.02)


@pytest.mark.parametrize("name", ["swarm", "hero", "planner"])
def test_a_population_scores_as_its_members_do_alone(name):
    target = TARGETS[name]
    game = mousehive.make_game(target.game)
    members = [list(target.default(game)), [high for _, high in target.bounds]]
    fitness = target.fitness(*target.setup(game, members[0]), 48)
    together = fitness(np.array(members, np.float32), root_key(4, Purpose.EVALUATION))
    assert together.tolist() == [fitness.measure(rollout(*target.setup(game, w), 48, 4)).mean() for w in members]


def test_the_default_run_gains_on_any_number_of_devices_and_its_result_plays(command, tmp_path):
    one, four = (script("evolve", "--out", tmp_path / str(count), devices=count) for count in (1, 4))
    assert (one["best"], one["history"], one["games"]) == (four["best"], four["history"], 16_000)
    assert one["gain"] > 0.18 and min(one["live_share"], four["live_share"]) > 0.85
    assert (tmp_path / "1" / "ga_evolution.png").stat().st_size > 0
    by_weights = command("rollout", "--game", "hive", "--swarm-weights", *one["best"], "--batch", 64)
    for flag in "--policy", "--swarm":
        assert command("rollout", flag, tmp_path / "1", "--batch", 64)["endings"] == by_weights["endings"]


def test_evolved_hero_weights_play_from_their_file(command, mistake, tmp_path):
    arguments = "evolve", "--target", "hero", "--generations", 14, "--out", tmp_path
    report = command(*arguments)
    assert report["improvement_interval"][0] > 0
    assert (
        command("rollout", "--policy", tmp_path / "result.json", "--batch", 8192)["win_rate"]
        == report["evolved_fitness"]
    )
    assert "--resume" in mistake(*arguments)
    assert "hive game" in mistake("rollout", "--policy", tmp_path, "--game", "mouse")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--bounds 0,5 3,1 0,5", "weight 1 are crossed"),
        ("--bounds 0,5", "a pair for each"),
        ("--population 3 --elites 4", "smaller than its 4 elites"),
        ("--algorithm openai-es --population 7", "even"),
        ("--target hero --bounds 0,99 0,1 0,1 0,1", "0 to 50"),
        ("--target planner --game hive", "mouse game"),
    ],
)
def test_bad_searches_are_refused(mistake, tmp_path, arguments, cause):
    assert cause in mistake("evolve", "--out", tmp_path, *arguments.split())
