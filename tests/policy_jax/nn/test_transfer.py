"""Networks under other rules than they were trained under."""

from pathlib import Path

import jax
import numpy as np
import pytest

import mousehive
from mousehive.loading.models import open_model, shipped_for
from mousehive_core.errors import UserError
from mousehive_core.model_spec import ModelConfig
from policy_jax import rollout
from policy_jax.nn.model import new_model

COURTYARD = Path(__file__).parents[3] / "examples/courtyard.txt"


def same_tables(first, second):
    return jax.tree.all(jax.tree.map(np.array_equal, dict(first), dict(second)))


def test_the_hive_network_plays_the_fixed_map_and_the_report_says_so(command):
    report = command("rollout", "--game", "hive", "--rules", "fixed", "--policy", "transformer", "--batch", 64)
    assert report["win_rate"] > 0.9
    assert report["transfer"] == ["map is not as in training"]


def test_a_policy_that_is_given_another_game_takes_that_games_tables():
    policy, game = mousehive.load_policy("hive"), mousehive.make_game("hive", range=1)
    assert policy.transfer == () and not same_tables(policy.params["tables"], game.features().tables)
    moved = policy.for_game(game)
    assert moved.transfer == ("range is 1, and was 3 in training",)
    assert same_tables(moved.params["tables"], game.features().tables)
    assert moved.params["params"] is policy.params["params"]


@pytest.mark.parametrize(
    ("name", "game", "cause"),
    [
        ("mouse", {"name": "mouse", "rules": "original"}, "tokens another meaning: repeats"),
        ("mouse-any", {"name": "mouse", "rules": "original"}, "tokens another meaning: repeats"),
        ("mouse", {"name": "mouse", "maze": "rooms"}, "mouse-any plays any"),
        ("mouse", {"name": "hive"}, "plays the mouse game, not hive"),
    ],
)
def test_rules_that_the_inputs_or_tokens_do_not_fit_are_refused(name, game, cause):
    with pytest.raises(UserError, match=cause):
        rollout(mousehive.make_game(**game), mousehive.load_policy(name), 1)


def test_a_network_without_a_cursor_is_tied_to_its_boards_size():
    model = new_model(mousehive.make_game("mouse"), ModelConfig(cursor=False))
    assert model.for_game(mousehive.make_game("mouse", maze="rooms")).variables["tables"] == {}
    with pytest.raises(UserError, match=r"shape \[828\], not \[1244\]"):
        model.for_game(mousehive.make_game("mouse", maze="rooms", maze_size=15))


def test_the_cards_network_keeps_each_cells_own_input_on_another_maze():
    model, game = open_model("mouse"), mousehive.make_game("mouse", maze=COURTYARD)
    old, new = model.variables["tables"], model.for_game(game).variables["tables"]
    on_both = np.pad(game.rules.maze.floor & mousehive.make_game("mouse").rules.maze.floor, (1, 0))
    inputs = new["node_inputs"][new["node_at"][on_both]]
    np.testing.assert_array_equal(inputs, np.eye(len(old["around"]))[old["node_at"][on_both]])
    assert same_tables({name: new[name] for name in old}, game.features().tables)


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"lives": 1}, "mouse"),
        ({"rules": "original", "lives": 1}, "mouse-original"),
        ({"maze": COURTYARD}, "mouse-any"),
        ({"maze": "caves", "maze_size": 15, "cats": 4}, "mouse-any"),
    ],
)
def test_transformer_means_the_network_that_suits_the_maze(changes, name):
    game = mousehive.make_game("mouse", **changes)
    assert shipped_for(game).for_game(game).spec.source.endswith(name)
