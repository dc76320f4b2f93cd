"""`evolve` against any opponent, and with both sides at once."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hive_jax
import mousehive
from mousehive_core.errors import UserError
from policy_jax import EvolutionSettings, devices, rollout
from policy_jax.evolution import engine
from policy_jax.evolution.coevolution import Coevolution, remember
from policy_jax.evolution.fitness import FunctionFitness
from policy_jax.evolution.search import WeightSearch

SMALL = {"population": 4, "games": 4, "held_out": 32}


def turns_to_defeat(game, hero):
    results = rollout(game, hero, SMALL["held_out"])
    return np.where(results.ending == game.endings.index("defeat"), results.turns, game.max_turns).mean()


def test_a_swarm_evolves_against_the_hero_that_it_is_given_and_resumes_against_no_other(tmp_path):
    result = mousehive.evolve("swarm", policy="random", generations=2, out=tmp_path, **SMALL)
    assert result.report["opponent"] == result.policy.name == "random"
    assert result.report["evolved_fitness"] == turns_to_defeat(result.game, result.policy)
    for hero in None, hive_jax.minimax(hive_jax.HiveGame()):
        with pytest.raises(UserError, match=r"cannot resume .* opponent"):
            mousehive.evolve("swarm", policy=hero, generations=3, out=tmp_path, **SMALL)


def test_both_sides_evolve_resume_exactly_and_play_from_their_folders(command, monkeypatch, tmp_path):
    monkeypatch.setattr(engine, "MAX_GENERATIONS_PER_CALL", 2)  # so that two generations and three are one program
    flags = "--target hero --coevolve --depth 1 --population 4 --games 4 --held-out 32 --rivals 2"
    flags += " --other.population 6 --other.games 2"
    whole = command("evolve", *flags.split(), "--generations", 3, "--out", tmp_path / "whole")
    assert (whole["games"], whole["other"]["games"], whole["other"]["target"]) == (3 * 32, 3 * 24, "swarm")

    command("evolve", *flags.split(), "--generations", 2, "--out", tmp_path / "parts")
    resumed = command("evolve", *flags.split(), "--generations", 3, "--out", tmp_path / "parts", "--resume")
    for key in "best", "history", "evolved_fitness":
        assert (resumed[key], resumed["other"][key]) == (whole[key], whole["other"][key])

    game = mousehive.make_game("hive", swarm_weights=whole["other"]["best"])
    assert mousehive.load_policy(tmp_path / "whole" / "swarm").game == game
    hero = mousehive.load_policy(tmp_path / "whole" / "hero", game)
    assert whole["evolved_fitness"] == rollout(game, hero, 32).win_rate
    assert whole["other"]["evolved_fitness"] == turns_to_defeat(game, hero)


def test_a_network_evolves_against_a_copy_of_itself():
    search = {"population": 16, "games": 4, "sigma": 0.5}
    result = mousehive.evolve(
        "network",
        game="battle",
        model={"type": "mlp"},
        coevolve=True,
        other=search,
        generations=2,
        held_out=21,
        **search,
    )
    chex.assert_trees_all_equal(result.game.params["params"], result.other.best)
    chex.assert_trees_all_equal(result.other.game.params["params"], result.best)
    assert (result.game.side, result.other.game.side) == (0, 1)
    assert not np.array_equal(*(side.best["hidden_0"]["kernel"] for side in (result, result.other)))


def test_each_side_answers_the_other_until_they_meet_at_the_equilibrium():
    # The best answer to y is 1 + y / 2, and to x it is -x.
    against = [
        lambda y: FunctionFitness(lambda x, _: -((x - 1 - y / 2) ** 2)),
        lambda x: FunctionFitness(lambda y, _: -((y + x) ** 2)),
    ]
    settings = EvolutionSettings(population=32, generations=300, mutation_sd=0.05)
    searches = [WeightSearch(own(0.0), 0.0, settings, devices.job_mesh(), lower=-2, upper=2) for own in against]
    result = engine.run_search(Coevolution(searches, against, rivals=3))
    np.testing.assert_allclose(result.best, [2 / 3, -2 / 3], atol=0.1)


def test_rivals_are_the_latest_answer_and_an_even_sample_of_all():
    rivals = jnp.zeros((4001, 1))
    for answer in range(1, 5):
        rivals = jax.jit(remember)(rivals, jnp.full(1, answer), answer + 1, jax.random.key(answer))
    assert rivals[0, 0] == 4
    np.testing.assert_allclose(np.bincount(np.int32(rivals[1:, 0])) / 4000, 0.2, atol=0.025)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--target hero --policy random", "policy has no effect"),
        ("--hero random", "as --policy"),
        ("--swarm random", "three weights, not random"),
        ("--policy random --depth 2", "no setting 'depth'"),
        ("--rivals 2", "without --coevolve"),
        ("--coevolve --policy random", "random cannot evolve"),
        ("--coevolve --other.sigma 0.1", "other.sigma has no effect"),
        ("--coevolve --other.population 1", "population"),
        ("--coevolve --games 65536", "games x rivals"),
        ("--coevolve --target planner", "one player"),
    ],
)
def test_a_side_that_cannot_be_is_refused(mistake, tmp_path, arguments, cause):
    assert cause in mistake("evolve", "--out", tmp_path, *arguments.split())
