"""The manual's Python blocks and links. `shell_blocks.py` runs its commands."""

import re

import pytest

from tests.conftest import ROOT
from tests.pages import ALL_COMMANDS, OUR_COMMAND, PAGES, blocks, name_of

TUTORIAL = ROOT / "docs/tutorial.md"


def run_python(page):
    names = {"__name__": "example"}
    exec(blocks(page, "python"), names)
    return names


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python") and page != TUTORIAL], ids=name_of)
def test_a_pages_python_runs(page, command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if page.name == "export.md":
        command("convert", "mouse", "mouse.pt")
        command("export", "mouse.pt", "mouse.tflite")
    run_python(page)
    assert capsys.readouterr().out


def test_the_tutorial_trains_a_network_that_beats_the_tactician(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_python(TUTORIAL)
    assert names["results"].win_rate == pytest.approx(0.95, abs=0.01)
    assert names["report"].difference("mine", "tactician")["win_rate_interval"][0] > 0
    assert names["table"].cell("mine", "tactician")["win_rate"] < names["table"].cell("mine", "random")["win_rate"]


def test_the_manual_shows_every_command():
    scripts = "\n".join(blocks(page, "sh", opted_out=True) for page in PAGES)
    assert {command.split()[1] for command in OUR_COMMAND.findall(scripts)} >= ALL_COMMANDS.keys()


def test_every_link_leads_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"


def test_the_api_page_has_every_public_name():
    page = (ROOT / "docs/api.md").read_text()
    for stub in [*ROOT.glob("*/__init__.pyi"), ROOT / "policy_jax/nn/__init__.pyi"]:
        package = ".".join(stub.parent.relative_to(ROOT).parts)
        for name in re.findall(r" as (\w+)", stub.read_text()):
            assert re.search(rf"{package}\.{name}\b", page), f"{package}.{name}"
