import csv
import json
from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mousehive
from mouse_jax import END, ORIGINAL, MouseGame
from mousehive.table import GAMES
from mousehive_core.errors import UserError
from policy_jax import AutoReset, Purpose, TimeLimit, devices, replay, rollout
from policy_jax.evaluation.rollouts import chunked_rollout
from tests.conftest import script

every_game = pytest.mark.parametrize("name", GAMES)


def default_player(name):
    game = mousehive.make_game(name)
    return game, mousehive.load_policy(next(iter(GAMES[name].policies)), game)


def columns(results, count=None):
    return np.stack([results.won, results.score, results.turns, results.ending])[:, :count].tolist()


@pytest.mark.parametrize("name", ["mouse", "hive"])
def test_a_game_does_not_depend_on_batch_lanes_or_chunks(name):
    game, policy = default_player(name)
    many, in_small_chunks = rollout(game, policy, 300, seed=7), rollout(game, replace(policy, cpu_envs=2), 150, seed=7)
    assert columns(in_small_chunks) == columns(many, 150)
    *_, (_, _, _, last) = replay(game, policy, seed=7, index=123)
    assert list(game.outcome(last)) == [column[123] for column in columns(many)]
    assert columns(rollout(game, policy, 300, seed=8)) != columns(many)
    assert columns(rollout(game, policy, 300, seed=7, purpose=Purpose.TRAINING)) != columns(many)


@pytest.mark.parametrize("name", ["mouse", "hive"])
def test_one_and_four_devices_give_the_same_games(name, command, monkeypatch, tmp_path):
    flags, one_device = ("--game", name, "--batch", 101, "--out"), devices.job_mesh(at_most=1)
    monkeypatch.setattr(devices, "job_mesh", lambda at_most=None: one_device)
    assert command("rollout", *flags, tmp_path / "1.csv")["device"] == "1 x cpu"
    assert script("rollout", *flags, tmp_path / "4.csv", devices=4)["device"] == "4 x cpu"
    assert (tmp_path / "1.csv").read_text() == (tmp_path / "4.csv").read_text()


@pytest.mark.parametrize(("name", "policy"), [(name, policy) for name in GAMES for policy in GAMES[name].policies])
def test_no_key_is_reused_and_rollouts_lower_for_accelerators(name, policy):
    game = mousehive.make_game(name)
    policy = mousehive.load_policy(policy, game)
    player = chunked_rollout(game, policy, devices.job_mesh(), 16)
    arguments = player.inputs, jax.random.key(0), np.int32(0), np.int32(16)
    with jax.debug_key_reuse(True):
        exported = jax.export.export(player.program, platforms=("cuda", "tpu"))(*arguments)
    assert "callback" not in exported.mlir_module()


@every_game
def test_step_traces_once_and_leaves_a_finished_game_alone(name):
    game, key = mousehive.make_game(name), jax.random.key(0)
    chex.clear_trace_counter()
    step, state = jax.jit(chex.assert_max_traces(lambda *inputs: game.step(*inputs), 1)), jax.jit(game.init)(key)
    action, total = np.zeros(game.grammar.length, np.int32), 0
    for turn in range(game.max_turns):
        state = step(state, action, jax.random.fold_in(key, turn))
        total += state.reward
    assert (state.terminated, state.truncated, game.outcome(state).score) == (True, False, total)
    chex.assert_trees_all_equal(step(state, action + 1, key), state._replace(reward=np.float32(0)))


@pytest.mark.parametrize("rules", ["standard", "original"])
def test_the_planner_nearly_always_wins(rules):
    assert rollout(mousehive.make_game("mouse", rules), mousehive.load_policy("planner"), 300).win_rate > 0.95


def test_minimax_wins_about_half_of_random_maps(optimised):
    assert rollout(*default_player("hive"), 8192).win_rate == pytest.approx(0.48, abs=0.02)


@pytest.mark.parametrize("name", ["random", "planner", "running-max"])
def test_mouse_players_emit_only_what_the_decoder_can(name):
    game, keys = MouseGame(ORIGINAL), jax.random.split(jax.random.key(1), 16)
    policy = mousehive.load_policy(name, game)
    programs = np.asarray(jax.jit(policy)(policy.params, jax.jit(jax.vmap(game.init))(keys), keys))
    assert [game.grammar.first_error(program) for program in programs.tolist()] == [None] * 16
    assert name != "running-max" or ((programs != END).sum(1) == 10).all()


def test_a_plain_function_is_a_policy_and_a_wrong_shape_is_named():
    results = rollout(MouseGame(), lambda params, states, keys: jnp.full((len(keys), 12), END), 5)
    assert (results.turns.tolist(), results.summary()["endings"]["out of runs"]) == ([20] * 5, 5)
    with pytest.raises(UserError, match=r"shape \[1, 12\], not float32\[1\]"):
        rollout(MouseGame(), lambda params, states, keys: jnp.zeros(len(keys)), 1)


def test_auto_reset_keeps_the_last_observation_and_only_a_cut_off_truncates():
    game, key = TimeLimit(MouseGame(), 1), jax.random.key(0)
    step = jax.jit(AutoReset(game).step)(jax.jit(game.init)(key), jnp.array([0] + [END] * 11), key)
    assert (step.truncated, step.terminated, step.reward, step.state.run) == (True, False, 10, 0)
    assert step.last_observation[484:486].tolist() == [9, 10]
    assert rollout(game, mousehive.load_policy("random"), 4).summary()["endings"]["cut off"] == 4


def test_results_save_in_each_format(tmp_path):
    results = rollout(*default_player("hive"), 300, seed=7)
    for suffix in "csv", "json", "npz":
        results.save(tmp_path / f"games.{suffix}")
    turns = results.turns.tolist()
    assert [int(row["turns"]) for row in csv.DictReader((tmp_path / "games.csv").read_text().splitlines())] == turns
    assert json.loads((tmp_path / "games.json").read_text())["results"]["turns"] == turns
    assert np.load(tmp_path / "games.npz")["turns"].tolist() == turns
