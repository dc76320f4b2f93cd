import json
import random

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import rankdata

import mousehive
from mousehive.loading.models import open_model
from mousehive.table import targets
from mousehive_core.errors import UserError
from mousehive_core.files import locked
from mousehive_core.model_spec import ModelConfig
from policy_jax import EvolutionSettings, Purpose, devices, evolve, rollout
from policy_jax.evolution import algorithms, fitness, networks
from policy_jax.evolution.algorithms import GeneticAlgorithm, Space
from policy_jax.nn.model import Model, new_model
from policy_jax.randomness import root_key
from policy_jax.resuming import lock_name
from tests.conftest import finish, on_two_hosts, script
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
    with pytest.raises(UserError, match="must start as a finite number"):
        evolve(lambda x, _: x, np.nan)
    with pytest.raises(UserError, match="smaller sigma"):
        evolve(lambda x, _: x, 0.0, EvolutionSettings(sigma=3e38))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, _: -jnp.sum((x - 1) ** 2), "spread is negligible"),
        (lambda x, _: jnp.sum(abs(x - 1) < 0.5), "fitness is flat"),
        (lambda x, _: -abs(x[0] - 1), "ill-conditioned"),
    ],
)
def test_a_converged_search_stops_with_its_best_answer_and_resumes_to_it(function, reason, tmp_path):
    def search(generations):
        settings = EvolutionSettings(algorithm="cma-es", generations=generations)
        return evolve(function, np.zeros(3), settings, lower=-2, upper=2, checkpoint=tmp_path / "search.npz")

    result, resumed = search(600), search(900)
    assert result.converged and reason in result.stopped and len(result.history) < 600
    assert function(result.best, None) == pytest.approx(result.history[:, 0].max(), abs=1e-12)
    assert abs(result.best[0] - 1) < 0.5
    assert (resumed.stopped, resumed.best.tolist()) == (result.stopped, result.best.tolist())
    np.testing.assert_array_equal(resumed.history, result.history)


def test_tied_costs_share_their_mean_rank():
    costs = jnp.array([3, 1, 3, -0.0, 0, 3, 7, -2])
    np.testing.assert_array_equal(algorithms._ranks(costs), rankdata(costs) - 1)


def test_flat_generations_are_counted_across_a_resume(tmp_path):
    def search(generations):
        settings = EvolutionSettings(algorithm="cma-es", generations=generations)
        return evolve(lambda *_: 1.0, np.zeros(3), settings, checkpoint=tmp_path / "search.npz")

    assert search(9).stopped is None
    assert len(search(100).history) == 14


@pytest.mark.parametrize(
    ("function", "settings"),
    [
        (jnp.sum, {"algorithm": "cma-es", "population": 300}),
        (lambda x: jnp.exp(x.sum()), {"algorithm": "cma-es"}),
        (jnp.sum, {"algorithm": "openai-es", "learning_rate": 1e38}),
        (jnp.sum, {"mutation_sd": 1e38}),
    ],
)
def test_an_overflow_is_not_convergence_and_leaves_finite_weights(function, settings, tmp_path):
    settings = EvolutionSettings(generations=200, **settings)
    result = evolve(lambda x, _: function(x), np.zeros(3), settings, checkpoint=tmp_path / "search.npz")
    assert not result.converged and "overflowed" in result.stopped
    with np.load(tmp_path / "search.npz") as file:
        *state, _ = (file[name] for name in file.files if name != "header")
    assert all(np.isfinite(leaf).all() for leaf in (result.best, *state))


@pytest.mark.quick
def test_a_checkpoint_is_refused_if_in_use_further_on_or_damaged(tmp_path):
    path = tmp_path / "search.npz"

    def search(generations=3):
        return evolve(nearness, START, EvolutionSettings(generations=generations), checkpoint=path)

    search()
    with pytest.raises(UserError, match="another fitness"):
        evolve(lambda *both: 1.01 * nearness(*both), START, EvolutionSettings(generations=3), checkpoint=path)
    with locked(path, path.with_name(lock_name(path.name))), pytest.raises(UserError, match="in use"):
        search()
    with pytest.raises(UserError, match="already run 3 generations"):
        search(2)
    with np.load(path) as file:
        arrays = dict(file)
    for population, cause in (arrays["arr_0"] * np.nan, "not finite"), (arrays["arr_0"][1:], "wrong shapes"):
        np.savez(path, **arrays | {"arr_0": population})
        with pytest.raises(UserError, match=f"search.npz.*{cause}"):
            search()
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(UserError, match=r"search\.npz is damaged"):
        search()


@pytest.mark.parametrize("algorithm", ALGORITHMS[:3])
def test_jax_settings_and_the_accelerators_path_change_no_result(algorithm):
    def search():
        settings = EvolutionSettings(algorithm=algorithm, generations=19)
        return evolve(lambda x, _: -abs(x - 1).max(), np.zeros(3), settings, lower=-2, upper=2)

    usual = search()
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"), devices.accelerator_path():
        other = search()
    np.testing.assert_allclose(other.history, usual.history, atol=1e-4)
    np.testing.assert_allclose(other.best, usual.best, atol=1e-4)


def test_a_population_of_several_chunks_is_scored_in_order():
    population = np.arange(2 * jax.device_count() * fitness.INDIVIDUALS_AT_ONCE + 3, dtype=np.float32)
    np.testing.assert_array_equal(fitness.FunctionFitness(lambda x, _: x)(population, jax.random.key(0)), population)


def test_a_search_by_games_ends_the_same_on_the_accelerators_path():
    game = mousehive.make_game("hive")
    swarm = targets()["swarm"].fitness(*targets()["swarm"].setup(game, [1, 1, 1], depth=1), 3)
    settings = EvolutionSettings(population=5, generations=3)
    usual = evolve(swarm, np.ones(3), settings, lower=0.1, upper=3)
    with devices.accelerator_path():
        other = evolve(swarm, np.ones(3), settings, lower=0.1, upper=3)
    assert (other.history.tolist(), other.best.tolist()) == (usual.history.tolist(), usual.best.tolist())


def test_a_small_search_judges_held_out_games_with_the_program_that_it_has(caplog):
    game, policy = targets()["swarm"].setup(mousehive.make_game("hive"), [1, 1, 1], depth=1)
    swarm, key = targets()["swarm"].fitness(game, policy, 3), root_key(4, Purpose.EVALUATION)
    evolve(swarm, np.ones(3), EvolutionSettings(population=5, generations=1), lower=0.1, upper=3)
    with jax.log_compiles():
        turns = swarm.each_game(np.ones((2, 3), np.float32), key, 700)  # in two chunks
    assert "Compiling" not in caplog.text
    assert turns.tolist() == [np.asarray(swarm.trial.measure(game, rollout(game, policy, 700, 4))).tolist()] * 2


def test_networks_score_as_they_do_alone_on_either_path():
    game = mousehive.make_game("battle")
    models = [new_model(game, ModelConfig(type="mlp"), seed) for seed in range(3)]
    alone = [rollout(game, model.policy(game), 21, 4) for model in models]
    wanted = [results.won.mean() + networks.TIE_BREAK * results.score.mean() for results in alone]
    population = jax.tree.map(lambda *leaves: np.stack(leaves), *(model.variables for model in models))
    together = networks.NetworkFitness(game, models[0].policy(game), 21, lambda variables: variables)
    np.testing.assert_allclose(together(population, root_key(4, Purpose.EVALUATION)), wanted, rtol=1e-12)
    with devices.accelerator_path():
        np.testing.assert_allclose(together(population, root_key(4, Purpose.EVALUATION)), wanted, rtol=1e-12)
    with pytest.raises(UserError, match="plays the battle game"):
        networks.NetworkFitness(mousehive.make_game("hive"), together.policy, 21, together.params)


def test_a_networks_precision_reaches_its_search_and_is_kept_by_a_resume(command, mistake, tmp_path, monkeypatch):
    played, decoder = [], Model.decoder
    monkeypatch.setattr(
        Model, "decoder", lambda model, precision="float32": played.append(precision) or decoder(model, precision)
    )
    flags = "--target network --game battle --model.type mlp --population 2 --games 4 --generations 1 --held-out 21"
    command("evolve", *flags.split(), "--out", tmp_path, "--precision", "bfloat16")
    assert played == ["bfloat16", "float32", "float32", "float32"]  # the search, its identity and the held-out games
    assert 'precision is "bfloat16"' in mistake("evolve", *flags.split(), "--out", tmp_path, "--resume")


def reports_of_two_hosts(folder, *flags):
    """They share no folder: host n has `folder / n`."""
    hosts = on_two_hosts("evolve", *flags, each=lambda number: ("--out", folder / str(number)))
    return [json.loads(finish(host)) for host in hosts]


def test_two_processes_on_loopback_save_the_network_that_one_does(command, tmp_path):
    flags = "--target network --game battle --model.type mlp --population 2 --games 4 --generations 1 --held-out 21"
    alone = command("evolve", *flags.split(), "--out", tmp_path / "alone")
    first, second = reports_of_two_hosts(tmp_path, *flags.split())
    assert first["history"] == second["history"] == alone["history"] and not (tmp_path / "1").exists()
    chex.assert_trees_all_equal(*(open_model(report["best"]).variables for report in (first, alone)))


def test_two_processes_on_loopback_resume_and_converge_as_one_does(command, tmp_path):
    flags = ["--algorithm", "cma-es", "--games", "2", "--depth", "1", "--held-out", "4", "--population", "8"]
    whole = command("evolve", *flags, "--generations", 600, "--out", tmp_path / "whole")
    assert whole["converged"] and whole["games"] == 16 * len(whole["history"]) < 16 * 600

    command("evolve", *flags, "--generations", 3, "--out", tmp_path / "0")
    for report in reports_of_two_hosts(tmp_path, *flags, "--generations", 600, "--resume"):
        assert all(report[key] == whole[key] for key in ("best", "history", "stopped", "evolved_fitness"))
    assert (tmp_path / "0" / "result.json").exists() and not (tmp_path / "1").exists()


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
    advance = jax.jit(GeneticAlgorithm(EvolutionSettings(population=size), space).advance)
    ours = np.asarray(advance(jax.random.key(0), np.float32(population), np.int32(costs))[0])
    plain = np.array(genetic.next_generation(rng, population, costs), np.float32)
    np.testing.assert_array_equal(ours[:2], plain[:2])
    np.testing.assert_allclose(ours.mean(0), plain.mean(0), atol=0.04)
    np.testing.assert_allclose(np.cov(ours.T), np.cov(plain.T), atol=0.06)
    assert np.isin(ours, np.float32(population)).mean() == pytest.approx(0.85, abs=0.02)


@pytest.mark.parametrize("name", ["swarm", "hero", "planner"])
def test_a_population_scores_as_its_members_do_alone(name):
    target = targets()[name]
    game = mousehive.make_game(target.game)
    members = [list(target.default(game)), [high for _, high in target.bounds]]
    played = target.fitness(*target.setup(game, members[0]), 48)
    together = played(np.array(members, np.float32), root_key(4, Purpose.EVALUATION))
    assert together.tolist() == [
        np.asarray(target.trial.measure(game, rollout(*target.setup(game, w), 48, 4))).mean() for w in members
    ]


def test_the_default_run_gains_on_any_number_of_devices_and_its_result_plays(command, monkeypatch, tmp_path):
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "False")  # the new processes compile as users do
    one, four = (script("evolve", "--out", tmp_path / str(count), devices=count) for count in (1, 4))
    assert (one["best"], one["history"], one["games"]) == (four["best"], four["history"], 16_000)
    assert one["gain"] > 0.18 and min(one["live_share"], four["live_share"]) > 0.85
    assert (tmp_path / "1" / "ga_evolution.png").stat().st_size > 0
    by_weights = command("rollout", "--game", "hive", "--swarm-weights", *one["best"], "--batch", 64)
    for flag in "--policy", "--swarm":
        assert command("rollout", flag, tmp_path / "1", "--batch", 64)["endings"] == by_weights["endings"]


def test_evolved_hero_weights_play_from_their_file(command, mistake, optimised, tmp_path):
    arguments = "evolve", "--target", "hero", "--generations", 10, "--games", 128, "--out", tmp_path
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
