"""Games and mazes that are named as `file.py:name`, and their rules as flags."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import mousehive
from examples import variants
from mousehive.cli import main
from mousehive.loading.names import rollout_command
from mousehive.loading.policies import game_from
from mousehive.options import RolloutOptions
from mousehive_core.errors import UserError
from policy_jax.game import describe_game
from tests.conftest import ROOT

OWN = """
from dataclasses import dataclass, field
from pathlib import Path

from tests.games import Cue, CueRules

Path("imported").touch()


@dataclass(frozen=True)
class Rules(CueRules):
    damage: float = 1.0
    batch: int = 1
    isFast: bool = True
    sizes: tuple[int, ...] = (1, 2)
    label: str = "a"


@dataclass(frozen=True)
class Mine(Cue):
    rules: Rules = field(default_factory=Rules)


RICH = Mine(Rules(prize=5.0))
"""
MINE, VARIANTS = "Own.py:Mine", f"{ROOT}/examples/variants.py"


@pytest.fixture(autouse=True)
def own_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Own.py").write_text(OWN)


@pytest.fixture
def rules(monkeypatch):
    """The rules that a command line asks for, without playing."""

    def read(*arguments):
        found = []
        monkeypatch.setattr("mousehive.cli._run", lambda _, options: found.append(game_from(options).rules))
        main(["rollout", *arguments])
        return found[0]

    return read


@pytest.mark.parametrize(
    ("flags", "rule", "value"),
    [
        ("--prize 2", "prize", 2.0),
        ("--damage=-0.5", "damage", -0.5),  # the hive's damage is a whole number
        ("--batch 7", "batch", 1),
        ("--rule.batch 7", "batch", 7),
        ("--no-isFast", "isFast", False),
        ("--sizes 3 4 5", "sizes", (3, 4, 5)),
        ("--sizes 3,4", "sizes", (3, 4)),
        ("--sizes 3", "sizes", (3,)),
        ("--label 12", "label", "12"),
    ],
)
def test_each_rule_is_a_flag(rules, flags, rule, value):
    assert getattr(rules("--game", MINE, *flags.split()), rule) == value


def test_each_rule_is_a_config_key_and_flags_win(rules, tmp_path):
    (tmp_path / "c.yaml").write_text(f"game: {MINE}\nprize: 3\nturns: 4\nisFast: no\nsizes: [5]\nrule: {{batch: 2}}")
    read = rules("--config", "c.yaml", "--turns", "2")
    assert (read.prize, read.turns, read.isFast, read.sizes, read.batch) == (3, 2, False, (5,), 2)


def test_a_variant_takes_the_built_in_flags_beside_its_own(rules):
    flags = "--toll 5 --lives 2 --no-cheese-moves-every-move --maze rooms --cats 1 --repeats 2 2 2 2 2 2 2 2 2 2"
    read = rules("--game", f"{VARIANTS}:Toll", *flags.split())
    assert (read.toll, read.lives, read.cheese_moves_every_move, read.maze.cats) == (5, 2, False, 1)
    assert read.repeats == (2,) * 10
    assert rules("--game", f"{VARIANTS}:Toll", "--maze", "rooms", "--maze-size", "15").max_steps is None


def test_the_help_lists_a_games_own_rules(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["rollout", "--game", MINE, "--help"])
    assert {"--prize", "--damage", "--rule.batch"} <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"--game {MINE} --prise 2", "has no rule 'prise': its rules are prize, turns"),
        (f"--game {MINE} --turns 1.5", "turns: Input should be a valid integer"),
        (f"--game {MINE} --cats 1", "has no rule 'cats'"),
        ("--game battle --prize 2", "unrecognized arguments: --prize"),
        ("--game Own.py", "FILE.py:NAME"),
        ("--game Own.py:mine", "has no attribute 'mine'"),
        ("--game Own.py:Rules", "gives a Rules, and not a Game"),
        ("--game absent.py:Mine", "No such file"),
        ("--maze Own.py:OWN", "cannot load the maze function"),
    ],
)
def test_mistakes_name_their_cause(mistake, line, cause):
    assert cause in mistake("rollout", *line.split())


def test_saved_work_takes_its_rules_along_but_never_imports(command, mistake, tmp_path):
    command("generate-data", "--game", MINE, "--prize", 2, "--sizes", 3, "--games", 16, "--out", "data")
    training = "--model.type mlp --supervised.epochs 1 --evaluation-games 0 --out run"
    command("train", "--game", MINE, "--data", "data", *training.split())
    assert rollout_command(Path("run")).endswith(f"--policy ./run --game {MINE}")
    command("convert", "run", "run.safetensors", "--game", MINE)

    def mean_prize(*flags):
        report = command("rollout", "--policy", "run", "--batch", 64, *flags)
        return report["mean_score"] / report["win_rate"]

    assert mean_prize("--game", MINE) == pytest.approx(2)
    assert mean_prize("--game", "Own.py:RICH") == pytest.approx(5)

    shutil.copy("Own.py", "other.py")
    (tmp_path / "imported").unlink()
    assert "--game FILE.py:NAME" in mistake("rollout", "--policy", "run")
    manifest = json.loads((tmp_path / "data/dataset.json").read_text())
    mouse = describe_game(mousehive.make_game("mouse"))
    for game in {"name": "other.py:Mine"}, mouse | {"rules": {"maze": "other.py:Mine"}}:
        (tmp_path / "data/dataset.json").write_text(json.dumps(manifest | {"game": manifest["game"] | game}))
        assert "other.py:Mine" in mistake("train", "--data", "data", "--out", "second")
    assert not (tmp_path / "imported").exists()


def test_play_keeps_a_game_of_the_rollout(command):
    playback = mousehive.play(MINE, "random", seed=3, index=2)
    assert playback.summary() == command("play", "--game", MINE, "--seed", 3, "--index", 2)
    assert len(playback.states) == 2 and "observation" in str(playback)
    playback.save("game.gif")
    with pytest.raises(UserError, match="exists"):
        playback.save("game.gif")


def test_a_maze_function_is_stored_by_a_name_without_its_folder():
    game = game_from(RolloutOptions(maze=f"{VARIANTS}:pillars"))
    assert describe_game(game)["rules"]["maze"]["function"] == "variants:pillars"
    assert game == mousehive.make_game("mouse", maze=f"{VARIANTS}:pillars")
    key = jax.random.key(0)
    np.testing.assert_array_equal(game.rules.maze(key).floor, variants.pillars(key).floor)


def test_cheese_is_read_and_written_as_a_grid():
    game = mousehive.make_game("mouse")
    state, floor = jax.jit(game.init)(jax.random.key(0)), game.rules.maze.floor
    assert game.cheese_grid(state).sum() == state.small_cheese_left == floor.sum() - 1
    top = np.indices(floor.shape)[0] < 2
    np.testing.assert_array_equal(game.cheese_grid(game.with_cheese(state, top)), top & floor)
