"""What claims to show or read only the observation must not change when all that is hidden is guessed anew."""

import jax
import numpy as np
import pytest

import mousehive
from policy_jax.evaluation.rollouts import sample_turns

# The hero fires further than it sees, and is seen from as far. The other swarm is all but blind.
FOGGY, DIM = {"range": 8, "monster_vision": 8}, {"monster_vision": 1}


@pytest.mark.parametrize(
    ("name", "rules", "players"),
    [
        ("hive", FOGGY, ["random", "minimax"]),
        ("swarm", DIM, ["weighted"]),
        ("battle", {}, ["random", "battle+search"]),
        ("mouse", {}, ["blind-planner"]),
    ],
)
def test_a_player_of_the_observation_reads_nothing_else(name, rules, players):
    game, keys = mousehive.make_game(name, **rules), jax.random.split(jax.random.key(0), 64)
    states, _ = sample_turns(game, mousehive.load_policy("random", game), len(keys))
    imagined = jax.jit(jax.vmap(game.imagine))(states, keys)
    assert not all(jax.tree.leaves(jax.tree.map(np.array_equal, states, imagined)))
    for player in players:
        policy = mousehive.load_policy(player, game)
        act = jax.jit(policy)
        assert policy.sees == "observation", player
        np.testing.assert_array_equal(act(policy.params, states, keys), act(policy.params, imagined, keys), player)


def test_a_blind_swarm_that_steps_round_walls_reads_the_state():
    assert mousehive.load_policy("weighted", mousehive.make_game("swarm", monster_vision=0)).sees == "state"
