"""The policy that plays is the one that the user named, in the game that it was made for."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import battle_jax
import hive_jax
import mouse_jax
import mousehive
from mousehive.loading.names import SHIPPED_FOLDER, locate, rollout_command
from mousehive_core.errors import UserError
from policy_jax import TimeLimit, rollout
from policy_jax.data.recording import generate
from policy_jax.evaluation.rollouts import replay
from tests.conftest import ROOT, finish, process

TRAIN = "train --model.type mlp --supervised.games 60 --supervised.batch 32 --evaluation-games 0 --supervised.teacher"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("battle", "rollout --policy battle"),
        ("battle", "play --policy battle+search"),
        ("battle", "train --config battle --out new --start battle"),
        ("battle", "evolve --target network --start battle"),
        ("battle", "convert battle new.pt"),
        ("battle", "export battle new.tflite"),
        ("transformer", "generate-data --out new --policy transformer"),
        ("Planner", "rollout --policy Planner"),
        ("tactician", "train --config battle --out new"),
    ],
)
def test_a_name_that_is_also_a_run_is_refused(mistake, name, line):
    Path(name, "checkpoints").mkdir(parents=True)
    assert f"./{name} or builtin:{name.lower()}" in mistake(*line.split())


def test_the_printed_command_plays_the_run_whatever_its_name(command):
    command(*TRAIN.split(), "random", "--game", "battle", "--out", "battle")
    own, shipped = (command("rollout", "--policy", name, "--batch", 64) for name in ("./battle", "builtin:battle"))
    assert own["win_rate"] < shipped["win_rate"] == command("rollout", "--game", "battle", "--batch", 64)["win_rate"]
    assert (locate(Path("battle")), locate("builtin:battle")) == (Path("battle"), SHIPPED_FOLDER / "battle")
    run = Path("battle")
    for name in "battle", "random", "it's $mine", "-x", "battle+search", "run.json", "run.pt", "a:b":
        run = run.rename(name)
        arguments = shlex.split(rollout_command(run))[-3:]
        assert command(*arguments, "--batch", 64)["mean_score"] == own["mean_score"]


def test_a_folder_that_is_no_run_hides_no_name():
    Path("mouse").mkdir()
    assert locate("mouse") == SHIPPED_FOLDER / "mouse"


def test_the_printed_command_plays_a_users_own_game():
    printed = finish(process(ROOT / "examples/dice.py", *TRAIN.split(), "careful", "--game", "dice", "--out", "my run"))
    line = printed.rpartition("Play it with: ")[2].strip()
    assert json.loads(subprocess.check_output(f"{line} --batch 8 --json", shell=True))["game"] == "dice"


def test_a_file_means_that_file_and_its_own_neighbours():
    for number in "12":
        Path(f"v{number}").mkdir()
        Path(f"v{number}/neighbour.py").write_text(f"NUMBER = {number}")
        Path(f"v{number}/policy.py").write_text(f"from neighbour import NUMBER\nact = lambda *_: ({number}, NUMBER)")
    Path("random.py").write_text("choice = lambda *_: 'mine'")
    names = "v1/policy.py:act", "v2/policy.py:act", "v1/policy.py:act", "random.py:choice", "random:choice"
    played = [mousehive.load_policy(name, battle_jax.BattleGame())(None, None, None) for name in names]
    assert played == [(1, 1), (2, 2), (1, 1), "mine", "mine"]
    assert sys.modules["random"].choice([7]) == 7
    with pytest.raises(UserError, match="No such file"):
        mousehive.load_policy("v3/policy.py:act")


def ways_to_play(game, policy):
    yield lambda: rollout(game, policy, 1)
    yield lambda: next(replay(game, policy))
    yield lambda: generate(game, policy, Path("data"), 1)


@pytest.mark.parametrize("build", [mouse_jax.planner, mouse_jax.blind_planner, mouse_jax.running_max])
def test_a_search_is_refused_outside_its_game(build):
    policy = build(mouse_jax.MouseGame())
    others = {
        "rows differs|rows is": mousehive.make_game("mouse", maze=ROOT / "examples/courtyard.txt"),
        "lives is 3, not 1": mousehive.make_game("mouse", lives=1),
        "the mouse game, not hive": hive_jax.HiveGame(),
    }
    for cause, game in others.items():
        for play in ways_to_play(game, policy):
            with pytest.raises(UserError, match=cause):
                play()


@pytest.mark.parametrize("name", ["mouse", "mouse+search"])
def test_a_network_is_rebuilt_for_other_rules_and_refused_where_its_tokens_mean_something_else(name):
    policy = mousehive.load_policy(name, mouse_jax.MouseGame())
    for rules in {"maze": ROOT / "examples/courtyard.txt"}, {"lives": 1}:
        game = mousehive.make_game("mouse", **rules)
        moved = policy.for_game(game)
        assert moved.game == game and moved.transfer
    others = {"repeats": mousehive.make_game("mouse", "original"), "the mouse game, not hive": hive_jax.HiveGame()}
    for cause, game in others.items():
        for play in ways_to_play(game, policy):
            with pytest.raises(UserError, match=cause):
                play()


def test_a_policy_may_meet_another_opponent_or_a_time_limit():
    policy = hive_jax.minimax(hive_jax.HiveGame())
    for game in mousehive.make_game("hive", swarm_weights=(1, 1, 1)), TimeLimit(hive_jax.HiveGame(), 3):
        assert policy.for_game(game).params == policy.params
    with pytest.raises(UserError, match="range is 3, not 5"):
        policy.for_game(mousehive.make_game("hive", range=5))
