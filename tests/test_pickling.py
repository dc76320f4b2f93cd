"""Ray and joblib send policies and environments to other processes by pickling them."""

import pickle

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import mousehive
import mousehive.gym
import mousehive.pettingzoo
from mousehive.table import GAMES, SHIPPED


def copied(thing):
    return pickle.loads(pickle.dumps(thing))


def assert_same_policy(policy):
    """Equal trees are the same compiled program, with the same arguments."""
    copy = copied(policy)
    assert (copy.name, copy.game, copy.settings) == (policy.name, policy.game, policy.settings)
    assert jax.tree.structure(copy) == jax.tree.structure(policy)
    assert all(map(np.array_equal, jax.tree.leaves(copy), jax.tree.leaves(policy)))


@pytest.mark.parametrize(("game", "name"), [(game, name) for game in GAMES for name in GAMES[game].policies])
def test_a_built_in_policy_pickles(game, name):
    made = mousehive.make_game(game)
    assert_same_policy(mousehive.load_policy(name, made))
    assert_same_policy(copied(mousehive.load_policy(name)).for_game(made))


@pytest.mark.parametrize("name", [*SHIPPED, *(f"{name}+search" for name in SHIPPED if name != "contest-hero")])
def test_a_shipped_policy_pickles(name):
    assert_same_policy(mousehive.load_policy(name))


def test_a_policy_with_a_difficulty_pickles():
    assert_same_policy(mousehive.load_policy("battle", difficulty=0.3))


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("Mouse", {"maze": "random"}),
        ("Swarm", {}),
        ("SwarmTokens", {"opponent": "hive"}),
        ("Hive", {"opponent": "swarm"}),
        ("Battle", {"opponent": "battle+search"}),
    ],
)
def test_an_environment_pickles_with_its_opponent(name, keywords):
    name, keywords = f"mousehive.gym:{name}-v0", keywords | {"render_mode": "ansi"}
    for env in gymnasium.make(name, **keywords), gymnasium.make_vec(name, 2, **keywords):
        assert copied(env).unwrapped.game == env.unwrapped.game


def test_an_environment_with_an_opponent_plays_on_like_the_original():
    env = gymnasium.make("mousehive.gym:Battle-v0", opponent="random")
    env.reset(seed=0), env.step(0)
    copy = copied(env)
    assert data_equivalence(*([each.step(0) for _ in range(3)] for each in (copy, env)), exact=True)


@pytest.mark.parametrize("name", ["battle", "hive"])
def test_a_pettingzoo_environment_plays_on_like_the_original(name):
    env = mousehive.pettingzoo.env(name, render_mode="ansi")
    env.reset(seed=0), env.step(1)
    copy, action = copied(env), env.action_space(env.agent_selection).sample()
    assert data_equivalence(copied(env.last()), copy.last(), exact=True)
    env.step(action), copy.step(action)
    assert data_equivalence(env.last(), copy.last(), exact=True) and env.render() == copy.render()
