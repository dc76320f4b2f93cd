"""Explanations, against what the policies really do."""

import json
from collections import Counter
from dataclasses import replace

import flax.linen as nn
import jax
import numpy as np
import pytest
from PIL import Image

import mousehive
from examples.dice import DiceGame
from mouse_jax import LEVEL_3, Maze
from mouse_jax.wanderers import Wanderer
from mousehive.table import GAMES
from mousehive_core.errors import UserError
from policy_jax import Policy, replay
from policy_jax.evaluation.explain import Explainer
from policy_jax.nn import Attention
from policy_jax.nn.model import new_model
from tests.conftest import ROOT
from tests.mousehive.test_api import counting_compiles

KEY = jax.random.key(0)
MOUSE, HIVE, BATTLE = map(mousehive.make_game, ("mouse", "hive", "battle"))


def explainer(game, policy, **settings):
    return Explainer(game, mousehive.load_policy(policy, game, **settings), GAMES[game.name].view(game))


def opening(game):
    return jax.device_get(jax.jit(game.init)(KEY))


def effects(explanation):
    return {change.target: change.effect for change in explanation.changes}


@pytest.fixture(scope="module")
def mouse():
    return explainer(MOUSE, "mouse", temperature=1.5, top_k=3)


def test_the_likeliest_programs_are_those_that_the_network_plays_most(mouse):
    state, draws = opening(MOUSE)._replace(mouse=np.uint8(7 * 11 + 3)), 2048
    states = jax.tree.map(lambda leaf: np.repeat(leaf[None], draws, 0), state)
    played = jax.jit(mouse.policy)(mouse.policy.params, states, jax.random.split(KEY, draws))
    counts = Counter(map(tuple, np.asarray(played).tolist()))

    actions = mouse(state, top=8, saliency=False).actions
    assert len(actions) == 8 and actions[0].chance < 0.9
    assert [action.chance for action in actions] == sorted((action.chance for action in actions), reverse=True)
    for action in actions:
        assert abs(counts.pop(action.tokens, 0) - draws * action.chance) < 4 * (draws * action.chance) ** 0.5 + 1
    assert max(counts.values()) < 1.5 * draws * actions[-1].chance + 10


@pytest.mark.parametrize(
    ("start", "near", "far"),
    [((10, 10), (9, 8), (0, 1)), ((2, 2), (2, 4), (9, 9)), ((7, 3), (7, 5), (0, 9)), ((2, 9), (2, 7), (10, 0))],
)
@pytest.mark.parametrize("near_cat", [0, 1])
def test_a_cat_beside_the_path_matters_more_than_a_far_one(mouse, start, near, far, near_cat):
    cells = [np.uint8(row * 11 + column) for row, column in ((far, near) if near_cat else (near, far))]
    cats = tuple(Wanderer(cell, np.uint8(0)) for cell in cells)
    explanation = mouse(opening(MOUSE)._replace(mouse=np.uint8(start[0] * 11 + start[1]), cats=cats))
    path = [row * 11 + column for row, column in explanation.actions[0].paths[0].cells]
    assert LEVEL_3.distances[path, cells[near_cat]].min() <= 2 < LEVEL_3.distances[path, cells[1 - near_cat]].min()
    found = effects(explanation)
    assert found[f"cat {near_cat}"] > found[f"cat {1 - near_cat}"]
    assert explanation.saliency[near[0]][near[1]] >= found[f"cat {near_cat}"] > 0.5
    assert explanation.saliency[1][1] is None  # a wall


def test_attention_is_labelled_and_never_looks_ahead(mouse):
    explanation = mouse(opening(MOUSE), saliency=False)
    tokens = explanation.actions[0].text.split()[:11]
    assert [layer.name for layer in explanation.attention] == ["layer 1", "layer 2"]
    for layer in explanation.attention:
        assert (layer.queries, layer.keys) == (tokens, ["maze", "positions", "counters", "start", *tokens[:-1]])
        np.testing.assert_allclose(layer.weights.sum(-1), np.ones((4, len(tokens))), atol=1e-5)
        assert not np.triu(layer.weights, 4).any() and layer.weights[:, :, 3].all()


def test_the_sown_weights_are_those_that_the_layer_attends_with():
    layer, x = Attention(num_heads=4, num_kv_heads=2), np.random.default_rng(0).normal(size=(1, 5, 8)).astype("f4")
    variables = jax.jit(layer.init)(KEY, x)
    (output, cache), sown = jax.jit(lambda: layer.apply(variables, x, skip=2, mutable="intermediates"))()
    (weights,), out = sown["intermediates"]["attention_weights"], jax.device_get(variables["params"]["attention_out"])
    attended = np.einsum("bhqk,bhkd->bqhd", weights, np.repeat(np.asarray(cache.values), 2, 1)).reshape(1, 3, 8)
    np.testing.assert_allclose(attended @ out["kernel"] + out["bias"], output, atol=1e-5)
    assert variables.keys() == {"params"}


def test_other_states_and_other_mazes_compile_nothing():
    courtyard = Maze.load(ROOT / "examples/courtyard.txt")
    games = [mousehive.make_game("mouse", maze=maze) for maze in (courtyard, Maze(courtyard.rows[::-1]))]
    policy, states = mousehive.load_policy("mouse-any"), list(map(opening, games))

    def explained(game, state, **settings):
        return Explainer(game, policy, GAMES["mouse"].view(game))(state, **settings)

    first = explained(games[0], states[0])
    with counting_compiles() as compiles:
        second = explained(
            games[1], states[1]._replace(small_cheese=(np.uint32(0), *states[1].small_cheese[1:])), top=2
        )
    assert not compiles and len(second.changes) < len(first.changes) and second.value != first.value


def test_only_monsters_in_view_matter_to_the_hero():
    state = opening(HIVE)
    near, *others = state.fight.monsters
    near = near._replace(cell=state.fight.hero._replace(column=np.int16(2)))
    explanation = explainer(HIVE, "hive")(state._replace(fight=state.fight._replace(monsters=(near, *others))))
    found = effects(explanation)
    assert found["monster 0"] > 0.5 and found["monster 1"] < 1e-4 and found["monster 2"] < 1e-4
    assert sum(action.chance for action in explanation.actions) == pytest.approx(1)
    assert not {"NORTH", "WEST"} & {action.text for action in explanation.actions}  # off the board
    assert explanation.attention[0].keys == ["board", "start"]


class Attending(nn.Module):
    """Each of a duel's seven numbers is a token."""

    sows: bool

    @nn.compact
    def __call__(self, observations, tokens):
        x = nn.Dense(4)(observations[..., None]) + self.param("places", nn.initializers.normal(1), (1, 7, 4))
        x = nn.MultiHeadDotProductAttention(2, name="mixer")(x, sow_weights=self.sows).reshape(len(x), 1, -1)
        return nn.Dense(3)(x), nn.Dense(1)(x)[..., 0]


def test_a_users_network_against_its_own_outputs():
    network, view = Attending(sows=True), GAMES["battle"].view(BATTLE)
    model, state = new_model(BATTLE, network=network), opening(BATTLE)
    explanation = mousehive.explain(BATTLE, model.policy(BATTLE), state)

    @jax.jit
    def outputs(state):
        logits, values = network.apply({"params": model.variables["params"]}, BATTLE.observe(state)[None], None)
        return jax.nn.softmax(logits[0, 0]), values[0, 0]

    chances, value = jax.device_get(outputs(state))
    assert explanation.value == pytest.approx(value, abs=1e-5)
    found = {change.text: change for change in explanation.changes}
    for change in view.changes(state):
        other_chances, other_value = jax.device_get(outputs(change.state))
        assert found[change.text].effect == pytest.approx(np.abs(other_chances - chances).sum() / 2, abs=1e-5)
        assert found[change.text].value_change == pytest.approx(other_value - value, abs=1e-5)
    assert [(layer.name, layer.weights.shape) for layer in explanation.attention] == [("mixer", (2, 7, 7))]

    silent = replace(model, network=Attending(False), spec=replace(model.spec, network="Attending(sows=False)"))
    assert "Attending shows no attention" in str(mousehive.explain(BATTLE, silent.policy(BATTLE), state))
    broken = replace(model.policy(BATTLE), params=jax.tree.map(lambda leaf: np.asarray(leaf) * np.nan, model.variables))
    with pytest.raises(UserError, match="not finite"):
        mousehive.explain(BATTLE, broken, state)


def test_values_through_a_game_and_a_greedy_network():
    greedy = explainer(BATTLE, "battle", temperature=0)
    turns = list(replay(BATTLE, greedy.policy))
    explanations = [greedy(state) for state, *_ in turns]
    assert [[(a.tokens, a.chance) for a in e.actions] for e in explanations] == [[((t[1][0],), 1)] for t in turns]
    assert greedy.values([turn[0] for turn in turns] * 3) == pytest.approx([e.value for e in explanations] * 3)
    with pytest.raises(UserError, match="is over"):
        greedy(turns[-1][-1])


@pytest.mark.parametrize("on_host", [False, True])
def test_a_function_is_explained_by_what_it_does(on_host):
    def defends_when_weak(_, states, keys):
        return (states.ai.health < 90).astype(np.int32)

    explanation = mousehive.explain(BATTLE, Policy(defends_when_weak, on_host=on_host), opening(BATTLE))
    assert [(action.text, action.chance) for action in explanation.actions] == [("ATTACK", 1)]
    assert [change.text for change in explanation.changes if change.effect] == ["lower blue's health to 80"]
    assert explanation.value is None and "no learned value or attention" in explanation.notes[0]


def test_the_swarm_loses_the_hero_that_is_hidden_from_it():
    game = mousehive.make_game("swarm").against(lambda _, states, keys: states.turn * 0 + 5)
    state, view = opening(game), GAMES["swarm"].view(game)
    near = state.fight.hero._replace(row=np.int16(4), column=np.int16(5))
    state = state._replace(fight=state.fight._replace(hero=near), target=near, has_target=np.True_)
    hidden = next(change.state for change in view.changes(state) if change.target == "hero")
    assert [view.scene(shown).pieces[-1].hidden for shown in (state, hidden)] == [False, True]
    explanation = mousehive.explain(game, "weighted", state)
    assert effects(explanation)["hero"] == 1 and effects(explanation)["ammo"] == 0
    assert len(explanation.actions[0].paths) == len(explanation.actions[0].text.split()) == 3


def test_a_game_without_a_view_has_all_but_saliency(tmp_path):
    game = DiceGame()
    explanation = mousehive.explain(game, lambda _, states, keys: (states.total < 18).astype(np.int32), turn=1)
    assert (explanation.played, explanation.scene.status[0][0], explanation.saliency) == ("1", "observation", None)
    assert "no saliency map" in str(explanation)
    explanation.save(tmp_path / "dice.svg")
    assert "<svg" in (tmp_path / "dice.svg").read_text()


def test_the_command_explains_the_game_that_play_shows(command, mistake, tmp_path):
    flags = "--game", "battle", "--seed", 3, "--index", 2
    actions = command("play", *flags, "--policy", "random")["actions"]
    reports = [command("explain", *flags, "--policy", "random", "--turn", turn) for turn in range(3)]
    assert [report["played"] for report in reports] == actions[:3]
    assert sum(action["chance"] for action in reports[0]["actions"]) == 1 and len(reports[0]["actions"]) == 3
    assert f"only turns 0 to {len(actions) - 1}" in mistake("explain", *flags, "--policy", "random", "--turn", 99)

    report = command("explain", *flags, "--top", 2, "--out", tmp_path / "why.json")
    assert report == json.loads((tmp_path / "why.json").read_text()) and report["format_version"] == 1
    assert len(report["actions"]) == 2 and "no attention" in report["notes"][0]
    assert np.shape(report["saliency"]) == np.shape(report["scene"]["cells"])
    command("explain", *flags, "--out", tmp_path / "why.png")
    assert Image.open(tmp_path / "why.png").format == "PNG"
    assert "exists" in mistake("explain", *flags, "--out", tmp_path / "why.png")
    assert "cannot tell the format" in mistake("explain", *flags, "--out", tmp_path / "why.txt")
    assert "overwrite has no effect" in mistake("explain", "--overwrite")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({"top": 0}, "top must be"), ({"turn": -1}, "turn must be"), ({"state": (), "turn": 1}, "no effect")],
)
def test_bad_arguments_are_refused(arguments, cause):
    with pytest.raises(UserError, match=cause):
        mousehive.explain("battle", "random", **arguments)
