"""Watch and Draw give the commands' results, for every policy that the page lists.

Playing each would compile for minutes. So each must be the same program on the same weights in the same game, and the
policies that compile quickly are played too.
"""

from functools import cache

import jax
import numpy as np
import pytest

from mousehive.api.ui.catalogue import Catalogue
from mousehive.api.ui.requests import BLOCK, Setup
from mousehive.loading import models
from mousehive.loading.policies import game_and_policy
from mousehive.options import RolloutOptions, UiOptions
from mousehive_core.errors import UserError
from policy_jax.policy import innermost_function
from tests.conftest import ROOT

MAZE, MAP = ROOT / "examples/courtyard.txt", ROOT / "examples/ambush.txt"
CASES = {
    "mouse": {"game": "mouse"},
    "generated mazes": {"game": "mouse", "maze": "rooms", "maze_size": 9, "cats": 1},
    "a drawn maze": {"game": "mouse", "maze": str(MAZE)},
    "hive": {"game": "hive"},
    "a drawn map": {"game": "hive", "map": MAP},
    "the contest": {"game": "swarm", "rules": "contest"},
    "battle": {"game": "battle"},
}
load_model_once = cache(models.load_model)


def setup_for(flags):
    """As the address of a server with these flags has it."""
    if "map" in flags:
        return {"game": flags["game"], "board": "drawn", "drawing": flags["map"].read_text()}
    opening = Catalogue(UiOptions(**flags)).opening
    return {name: value for name, value in opening.items() if name not in ("policy", "seed")}


def built(build):
    try:
        game, policy = build()
    except UserError as error:
        return str(error)
    weights = jax.tree.map(np.shape, policy.params), policy.fingerprint()
    return game, policy.name, policy.settings, weights, type(innermost_function(policy))


@pytest.mark.parametrize("flags", CASES.values(), ids=CASES)
def test_every_listed_policy_is_built_as_for_a_rollout_on_a_server_without_the_flags(flags, monkeypatch):
    monkeypatch.setattr(models, "load_model", load_model_once)
    catalogue, setup = Catalogue(UiOptions()), Setup(**setup_for(flags))

    def on_the_page(name):
        match, policy = catalogue.player(setup, name)
        return match.opener, policy

    for name in catalogue.describe()["games"][setup.game]["policies"]:
        by_the_command = built(lambda name=name: game_and_policy(RolloutOptions(**flags, policy=name)))
        assert built(lambda name=name: on_the_page(name)) == by_the_command, name
        assert name != "transformer" or not isinstance(by_the_command, str)


def test_the_network_that_knows_the_original_rules_plays_a_drawing_under_them():
    setup = Setup(**setup_for(CASES["a drawn maze"]), rules="original")
    _, policy = Catalogue(UiOptions()).player(setup, "transformer")
    assert policy.transfer == ("maze is not as in training",)


@pytest.mark.parametrize("case", ["a drawn maze", "a drawn map"])
def test_watch_and_draw_give_a_rollouts_games(server, command, tmp_path, case):
    flags = [word for name, value in CASES[case].items() for word in (f"--{name}", value)]
    command("rollout", *flags, "--policy", "random", "--batch", BLOCK, "--seed", 6, "--out", tmp_path / "games.npz")
    games, request = np.load(tmp_path / "games.npz"), {"setup": setup_for(CASES[case]), "policy": "random", "seed": 6}
    assert server.ask("rate", **request, games=BLOCK)["wins"] == games["won"].sum()
    for index in 0, 12:
        outcome = server.ask("watch", **request, index=index)["outcome"]
        assert (outcome["score"], outcome["turns"]) == (games["score"][index], games["turns"][index])
