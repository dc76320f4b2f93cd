"""The docs' code, and the examples."""

import re
import shlex
from functools import cache

import pytest

from examples import dice, dqn, grpo, mctx_hive, ppo
from mousehive.options import COMMANDS
from mousehive.table import GAMES
from mousehive_core.commands import dispatch
from mousehive_pi.options import LatencyOptions, ServeOptions
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


PYTHON_PAGES = [page for page in PAGES if blocks(page, "python") and page.name != "tutorial.md"]  # it has its own test


@pytest.mark.parametrize("page", PYTHON_PAGES, ids=lambda page: page.name)
def test_a_pages_python_runs(page, command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if page.name == "export.md":
        command("convert", "mouse", "mouse.pt")
        command("export", "mouse.pt", "mouse.tflite")
    exec("\n".join(blocks(page, "python")), {"__name__": "example"})
    assert capsys.readouterr().out


def test_every_command_in_the_docs_parses_and_every_link_leads_somewhere(monkeypatch):
    monkeypatch.chdir(ROOT)
    parsed, commands = [], COMMANDS | {"serve": ServeOptions, "latency": LatencyOptions}
    for page in PAGES:
        script = "\n".join(blocks(page, "sh")).replace("\\\n", " ")
        for line in re.findall(r"^(?:\S*/)?mousehive(?:-pi)? ([^$\n]*)$", script, re.MULTILINE):
            dispatch(page.name, commands, lambda name, _: parsed.append(name), shlex.split(line, comments=True))
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
    assert set(parsed) == commands.keys()


def test_ppo_in_one_file_learns_the_duel(optimised):
    assert ppo.main() > 0.97


def test_dqn_learns_the_duel(optimised):
    assert dqn.main() > 0.95


def test_grpo_learns_to_eat_cheese(optimised):
    random, learned = grpo.main()
    assert random.mean_score < 0 and learned.mean_score > 300  # thirty small cheeses, where standing still gives 0


def test_mctx_plays_the_hive_about_as_well_as_minimax(optimised):
    assert mctx_hive.main() > 0.45


def test_the_example_game_rolls_out_trains_and_exports(command, mistake, tmp_path, monkeypatch):
    @cache
    def chance(total):
        return float(total <= 21) if total >= 18 else sum(chance(total + die) for die in range(1, 7)) / 6

    monkeypatch.setitem(GAMES, "dice", dice.ENTRY)
    assert dice.main() == pytest.approx(chance(0), abs=0.015)
    flags = "--game dice --model.type mlp --supervised.teacher careful --supervised.learning-rate 0.01"
    command("train", *flags.split(), "--out", tmp_path / "run")
    command("export", tmp_path / "run", tmp_path / "dice.tflite")
    assert command("rollout", "--policy", tmp_path / "dice.tflite")["win_rate"] == pytest.approx(chance(0), abs=0.015)
    assert "no view" in mistake("play", "--game", "dice")
