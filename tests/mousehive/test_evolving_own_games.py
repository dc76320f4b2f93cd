"""`evolve` with a user's own game, variant, policy and module."""

from dataclasses import dataclass, replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hive_jax
import mousehive
from mouse_jax import MouseGame
from mousehive.table import targets
from mousehive_core.errors import UserError
from mousehive_core.model_spec import ModelConfig
from policy_jax import Policy, Purpose, TimeLimit, Wrapper, rollout
from policy_jax.batching import take
from policy_jax.evolution.networks import TIE_BREAK, NetworkFitness
from policy_jax.evolution.populations import LowRankPopulation, members
from policy_jax.nn import new_model
from policy_jax.randomness import root_key
from tests.games import COUNTING, Cue, CueRules

MLP = {"model": {"type": "mlp"}, "population": 2, "games": 4, "generations": 1, "held_out": 21}
WEIGHTS = {"population": 4, "games": 4, "generations": 1, "held_out": 32}


def test_a_game_with_no_row_in_the_table_is_learned_and_saved(tmp_path):
    search = {"population": 128, "games": 4, "generations": 30, "sigma": 0.1, "learning_rate": 0.03, "held_out": 256}
    result = mousehive.evolve("network", game=Cue(), model={"type": "mlp"}, out=tmp_path, **search)
    assert result.report["default_fitness"] < 0.5 and result.report["evolved_fitness"] > 0.95
    assert rollout(Cue(), mousehive.load_policy(tmp_path, Cue()), 256).win_rate == result.report["evolved_fitness"]


def test_networks_keep_their_memory_and_their_fractions_of_a_point():
    game, key = Cue(CueRules(turns=3)), root_key(4, Purpose.EVALUATION)
    model = new_model(game, ModelConfig(type="mlp", memory=8))
    fitness = NetworkFitness(game, model.policy(game), 16, lambda params: model.variables | {"params": params})
    low_rank = LowRankPopulation(model.variables["params"], jax.random.key_data(key), size=4, sigma=0.5, rank=1)
    whole = jax.device_get(jax.jit(members)(low_rank, np.arange(4)))
    alone = [rollout(game, fitness.policy, 32, 4, params=fitness.params(take(whole, number))) for number in range(4)]
    scores = np.array([results.won + TIE_BREAK * np.float64(results.score) for results in alone]).reshape(4, 2, 16)
    np.testing.assert_allclose(fitness(whole, key), scores[:, 0].mean(1), rtol=1e-9)
    np.testing.assert_allclose(fitness(low_rank, key), scores[range(4), [0, 0, 1, 1]].mean(1), rtol=1e-9)


def test_a_swarm_meets_a_hero_that_remembers():
    game, target = hive_jax.HiveGame(), targets()["swarm"]
    turns = target.fitness(game, COUNTING, 4).each_game(np.float32([target.default(game)]), root_key(0, 0), 32)
    np.testing.assert_array_equal(turns[0], target.trial.measure(game, rollout(game, COUNTING, 32)))


class Endless(Cue):
    def step(self, state, action, key):
        return state


class EndlessHive(hive_jax.HiveGame):
    def step(self, state, action, key):
        return state


def test_an_endless_game_is_an_error_and_saves_nothing(tmp_path):
    for settings in {"algorithm": "eggroll"}, {"algorithm": "ga"}:
        with pytest.raises(UserError, match="past its max_turns of 1"):
            mousehive.evolve("network", game=Endless(), out=tmp_path / "run", **MLP, **settings)
    with pytest.raises(UserError, match="past its max_turns of 50"):
        mousehive.evolve("swarm", game=EndlessHive(), policy="random", **WEIGHTS)
    assert not (tmp_path / "run").exists()


class Dying(hive_jax.HiveGame):
    def init(self, key):
        state = super().init(key)
        return state._replace(fight=state.fight._replace(hp=jnp.int16(0)))


@pytest.mark.parametrize("settings", [{}, {"coevolve": True, "rivals": 1, "other": {"population": 4, "games": 4}}])
def test_a_subclass_in_a_wrapper_is_played_in_the_search_and_given_back(settings):
    result = mousehive.evolve("swarm", game=TimeLimit(Dying(), 9), depth=1, **WEIGHTS, **settings)
    assert result.history.max() == result.report["evolved_fitness"] == 1
    for side in filter(None, (result, result.other)):
        assert (type(side.game), type(side.game.game)) == (TimeLimit, Dying)


@dataclass(frozen=True)
class Hopeless(Wrapper):
    def init(self, key):
        return self.game.init(key)._replace(life=jnp.int32(0), terminated=jnp.bool(True))


def test_mazes_are_searched_in_the_wrapper():
    game = Hopeless(mousehive.make_game("mouse", maze="scattered", maze_size=5, cats=1, moving_cheeses=0))
    result = mousehive.evolve("maze", game=game, policy="random", finalists=2, **WEIGHTS)
    assert not result.history.any() and not result.best
    assert (type(result.game), type(result.game.game)) == (Hopeless, MouseGame)


def module(activation):
    class Mine(nn.Module):
        @nn.compact
        def __call__(self, observations, tokens):
            outputs = nn.Dense(5)(activation(nn.Dense(8)(observations)))[:, None]
            return outputs[..., :4], outputs[..., 4]

    return Mine()


def variant(bonus):
    class Mine(Cue):
        def observe(self, state):
            return super().observe(state) + bonus

    return Mine()


def test_a_search_resumes_with_no_other_module_or_variant_of_the_same_name(tmp_path):
    def search(game=None, network=None):
        settings = {key: value for key, value in MLP.items() if key != "model"}
        return mousehive.evolve(game=game or variant(0), network=network or module(nn.relu), out=tmp_path, **settings)

    np.testing.assert_array_equal(search().history, search().history)
    for change, cause in [
        ({"network": module(nn.tanh)}, "another network"),
        ({"game": variant(1)}, "another game"),
        ({"game": Cue()}, "class is"),
    ]:
        with pytest.raises(UserError, match=cause):
            search(**change)


def test_a_swarm_resumes_against_no_other_hero_of_the_same_name(tmp_path):
    def always(action):
        return Policy(lambda _, states, keys: jnp.full(len(keys), action, jnp.int32), name="mine")

    mousehive.evolve("swarm", policy=always(0), out=tmp_path, **WEIGHTS)
    for hero in always(1), replace(COUNTING, name="mine"):
        with pytest.raises(UserError, match="another game, opponent or policy"):
            mousehive.evolve("swarm", policy=hero, out=tmp_path, **WEIGHTS)


def test_a_search_of_the_plain_hive_does_not_resume_in_a_wrapper(tmp_path):
    mousehive.evolve("swarm", depth=1, out=tmp_path, **WEIGHTS)
    with pytest.raises(UserError, match="cannot resume"):
        mousehive.evolve("swarm", game=TimeLimit(hive_jax.HiveGame(), 9), depth=1, out=tmp_path, **WEIGHTS)
