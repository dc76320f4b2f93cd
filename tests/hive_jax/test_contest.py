"""The contest's rules, and the scripted swarms."""

import random
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hive_jax
import mousehive
from hive_jax import CONTEST, HiveGame
from hive_jax.maps import Cell
from hive_jax.state import INTERACT, STAY
from mousehive.table import with_stored_rules
from policy_jax import rollout
from policy_jax.game import describe_game
from tests.reference.hive import moved, paths_from

KEY = jax.random.key(0)
SCRIPTED = "camper", "guard", "ambush"


@pytest.mark.parametrize("zero_sum", [True, False])
def test_a_timeout_is_the_swarms_win_only_where_the_game_is_zero_sum(zero_sum):
    game = HiveGame(replace(CONTEST, max_turns=2, zero_sum=zero_sum)).two_player
    state, rewards = jax.jit(game.init)(KEY), []
    for action in [INTERACT, STAY] * 3:
        state = game.step(state, jnp.full(3, action), KEY)
        rewards.append(state.rewards.tolist())
    assert rewards == [[0, 0]] * 3 + [[-zero_sum, zero_sum]] + [[0, 0]] * 2
    assert [bool(game.outcome(state, side).won) for side in (0, 1)] == [False, zero_sum]


def test_the_two_sides_of_the_contest_have_opposite_results():
    game = HiveGame(CONTEST).two_player
    state = jax.jit(game.init)(KEY)
    position, fallen = state.position, state.position.fight._replace(hp=jnp.int16(0))
    endings = {"won": True, "terminated": True}, {"fight": fallen, "terminated": True}, {"terminated": True}, {}
    for changes, score in zip(endings, (1, -1, -1, 0), strict=True):
        ended = state._replace(position=position._replace(**jax.tree.map(np.asarray, changes)))
        hero, swarm = (game.outcome(ended, side) for side in (0, 1))
        assert (hero.score, swarm.score, hero.won, swarm.won) == (score, -score, score > 0, score < 0)


def test_saved_files_name_the_rule_only_when_it_is_on():
    assert "zero_sum" not in describe_game(mousehive.make_game("swarm"))["rules"]
    assert describe_game(mousehive.make_game("swarm", "contest"))["rules"]["zero_sum"] is True


@pytest.mark.parametrize(("own", "stored"), [("random", "contest"), ("contest", "random")])
def test_stored_rules_switch_it_on_and_off(own, stored):
    game, saved = (mousehive.make_game("hive", rules) for rules in (own, stored))
    assert with_stored_rules(game, describe_game(saved)["rules"]).rules.zero_sum == (stored == "contest")


@pytest.fixture(scope="module")
def swarm_game():
    return hive_jax.swarm_game(
        replace(CONTEST, map=hive_jax.DEFAULT_MAP), lambda _, states, keys: states.turn * 0 + INTERACT
    )


@pytest.fixture(scope="module")
def scripted(swarm_game):
    """The first steps of each scripted swarm in a state."""
    policies = {name: mousehive.load_policy(name, swarm_game) for name in SCRIPTED}
    assert {policy.sees for policy in policies.values()} == {"observation"}

    @jax.jit
    def steps(state, key):
        batch = jax.tree.map(lambda leaf: leaf[None], (state, key))
        return {name: policy(None, *batch)[0] for name, policy in policies.items()}

    return steps


def places(state):
    return [(int(monster.cell.row), int(monster.cell.column)) for monster in state.fight.monsters]


@pytest.mark.parametrize(("name", "goal"), [("camper", "exit"), ("guard", "gem"), ("ambush", "exit")])
def test_a_scripted_swarm_finds_its_post_and_gathers_there(swarm_game, scripted, name, goal):
    state, goal = swarm_game.init(KEY), getattr(hive_jax.DEFAULT_MAP, goal)
    for key in jax.random.split(KEY, 20):
        state = swarm_game.step(state, scripted(state, key)[name], key)
    steps = paths_from(goal, set(map(tuple, np.argwhere(hive_jax.DEFAULT_MAP.floor).tolist())))
    nearest, _, farthest = sorted(steps[place] for place in places(state))
    assert nearest == 0 and farthest <= 2


def test_an_ambush_stays_out_of_range_until_all_have_come(swarm_game, scripted):
    def distances_after(monsters):
        state = swarm_game.init(KEY)
        placed = tuple(old._replace(cell=Cell.of(new)) for old, new in zip(state.fight.monsters, monsters, strict=True))
        state = state._replace(fight=state.fight._replace(monsters=placed))
        steps = scripted(state, KEY)["ambush"].tolist()
        return [sum(moved(place, step)) for place, step in zip(monsters, steps, strict=True)]  # the hero is at 0,0

    assert distances_after([(0, 4), (4, 0), (0, 8)]) == [4, 4, 7]
    assert distances_after([(0, 4), (4, 0), (2, 3)]) == [3, 3, 4]


def test_a_scripted_swarm_reads_only_its_observation(swarm_game, scripted):
    state, imagine, rng = swarm_game.init(KEY), jax.jit(swarm_game.imagine), random.Random(0)
    for key in jax.random.split(KEY, 30):
        imagined = imagine(state, key)
        assert not jax.tree.all(jax.tree.map(np.array_equal, state, imagined))
        assert jax.tree.all(jax.tree.map(np.array_equal, scripted(state, key), scripted(imagined, key)))
        state = swarm_game.step(state, jnp.array([rng.randrange(5) for _ in range(3)]), key)


def test_the_shipped_pair_is_an_even_match_and_is_what_transformer_means(optimised):
    game = mousehive.make_game("hive", "contest")
    hero, swarm = (mousehive.load_policy("transformer", side) for side in (game, game.other_side()))
    assert hero.fingerprint() == mousehive.load_policy("contest-hero").fingerprint()
    assert swarm.settings["temperature"] == hero.settings["temperature"] == 1
    assert 0.35 < rollout(game.against(swarm), hero, 1024, seed=2).win_rate < 0.65
