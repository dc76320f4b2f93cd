import sys

import pytest
from PIL import Image

from mousehive.cli import main
from mousehive.options import COMMANDS
from mousehive.table import GAMES
from policy_jax import devices
from tests.conftest import ROOT, finish, process


def test_flags_win_over_a_config_saved_on_windows(command, tmp_path):
    config = tmp_path / "hive.yaml"
    config.write_bytes(
        "Game: Hive\r\n\r\nBATCH: 9\r\nMonsters: [[5, 5]]\r\npolicy: random\r\nhp: 1\r\n".encode("utf-8-sig")
    )
    report = command("rollout", "--config", config, "--batch", 12)
    assert {"win_rate", "mean_score", "seconds", "compile_seconds", "device"} < report.keys()
    same = command("rollout", "--game", "hive", "--batch", 12, "--monsters", "5,5", "--policy", "random", "--hp", 1)
    assert (report["games"], report["mean_turns"]) == (12, same["mean_turns"])


def test_a_users_own_policy_plays_a_users_own_maze(command, tmp_path, monkeypatch):
    (tmp_path / "upwards.py").write_text(
        "import jax.numpy as jnp\nact = lambda p, s, keys: jnp.zeros((len(keys), 12), int)"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    report = command("rollout", "--policy", "upwards:act", "--batch", 4, "--maze", ROOT / "examples/courtyard.txt")
    assert (report["policy"], report["win_rate"]) == ("upwards:act", 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--batch 0", "batch"),
        ("--batch 1000000000000", "batch"),
        ("--batch many", "many"),
        ("--bach 3", "--bach"),
        ("--seed -1", "seed"),
        ("--game chess", "chess"),
        ("--rules french", "french"),
        ("--policy minimax", "unknown mouse policy 'minimax'"),
        ("--policy nobody", "nobody"),
        ("--policy nowhere:act", "nowhere"),
        ("--hp 5", "no rule 'hp'"),
        ("--depth 2", "no setting 'depth'"),
        ("--maze missing.txt", "missing.txt"),
        ("--out results.xlsx", "results.xlsx"),
        ("--game hive --hp 0", "hp"),
        ("--game hive --depth 6", "depth"),
        ("--game hive --monsters 5,5 6", "pairs"),
        ("--game hive --swarm-weights 1 2 nan", "swarm_weights"),
    ],
)
@pytest.mark.quick
def test_a_mistake_is_one_line_that_names_it(mistake, arguments, cause):
    assert cause in mistake("rollout", *arguments.split())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("bacth: 3", "unknown key 'bacth'"),
        ("seed: 1\nbatch: [", "line 2"),
        ("batch: 1\nBatch: 2", "line 2: 'batch' is given twice"),
        ("- 1", "key: value"),
        ("a: &a [1]\nb: *a", "aliases"),
        ("a: " + "[" * 5000, "nest"),
        ("#" * 70_000, "limit"),
    ],
)
@pytest.mark.quick
def test_a_bad_config_names_its_key_or_line(mistake, tmp_path, text, cause):
    (tmp_path / "bad.yaml").write_text(text)
    assert cause in mistake("rollout", "--config", tmp_path / "bad.yaml")


def test_nothing_is_overwritten_unasked(mistake, tmp_path):
    (tmp_path / "games.csv").write_text("mine")
    assert "--overwrite" in mistake("rollout", "--out", tmp_path / "games.csv")
    assert (tmp_path / "games.csv").read_text() == "mine"


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['torch'] = None; from mousehive.cli import main; main(['convert', 'mouse', 'm.pt'])"
    running = process("-c", code)
    assert "needs torch: install the export extra" in running.communicate()[1] and running.returncode == 2


def test_an_unused_gpu_gets_advice(monkeypatch):
    monkeypatch.setattr(devices.shutil, "which", lambda _: "nvidia-smi")
    monkeypatch.setattr(devices.Path, "exists", lambda _: True)
    assert "GPU is present" in devices.unused_gpu_advice()


@pytest.mark.parametrize("name", GAMES)
def test_play_shows_the_game_that_a_rollout_played(command, capsys, tmp_path, name):
    quicker = {"mouse": ("--max-runs", "2"), "swarm": ("--hero", "random")}.get(name, ())
    arguments = "--game", name, "--policy", "random", "--seed", "3", *quicker
    command("rollout", *arguments, "--batch", 8, "--out", tmp_path / "games.csv")
    report = command("play", *arguments, "--index", 5, "--gif", tmp_path / "game.gif")
    row = (tmp_path / "games.csv").read_text().splitlines()[6]
    assert row.startswith("5,{won:d},{score},{turns},{ending}".format(**report))
    with Image.open(tmp_path / "game.gif") as gif:
        assert gif.n_frames > report["turns"]
    main(["play", *arguments, "--index", "5"])
    assert report["ending"].upper() in capsys.readouterr().out


def test_help_and_usage_errors_import_neither_jax_nor_torch():
    code = f"""
import contextlib, sys
from mousehive.cli import main
for command in {list(COMMANDS)}:
    for flag in "--help", "--seed=-1":
        with contextlib.suppress(SystemExit):
            main([command, flag])
print(sorted({{"jax", "torch"}} & sys.modules.keys()))
"""
    assert finish(process("-c", code)).endswith("[]\n")
