"""Runs the tutorial's own blocks, and holds them to what its text says."""

import shlex

import pytest

from mousehive.cli import main
from tests.conftest import ROOT
from tests.test_examples import blocks

PAGE = ROOT / "docs/tutorial.md"


def test_the_tutorial_trains_a_network_that_beats_the_tactician(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks(PAGE, "sh")).splitlines():
        main(shlex.split(line)[1:])
    names = {"__name__": "tutorial"}
    exec("\n".join(blocks(PAGE, "python")), names)

    assert names["results"].win_rate == pytest.approx(0.95, abs=0.01)
    assert names["report"].difference("mine", "tactician")["win_rate_interval"][0] > 0
    assert names["table"].cell("mine", "tactician")["win_rate"] < names["table"].cell("mine", "random")["win_rate"]
