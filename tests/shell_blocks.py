"""Runs each page's shell blocks from an empty folder, shrunk: `make test-commands`.

Our commands run in this process, so that they share their imports and compiled programs.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mousehive.cli
import mousehive_pi.cli
from mousehive.options.evolution import EvolveOptions, OtherSide
from mousehive_core.commands import Options, dispatch
from mousehive_core.config import Settings
from tests.conftest import ROOT
from tests.pages import ALL_COMMANDS, OUR_COMMAND, PAGES, blocks, name_of

PROGRAMS = {"mousehive": mousehive.cli.main, "mousehive-pi": mousehive_pi.cli.main}
# The most that a setting of this name may be, in any command and any section.
LIMITS = {
    **dict.fromkeys(["batch", "games", "evaluation_games", "held_out", "states"], 16),
    **dict.fromkeys(["lanes", "turns", "population"], 4),
    **dict.fromkeys(["steps", "rounds", "generations", "finalists", "samples"], 2),
    "epochs": 1,
}


def shrunk(settings):
    smaller = {}
    for name, value in settings:
        if isinstance(value, Settings) and (section := shrunk(value)) != value:
            smaller[name] = section
        elif name in LIMITS and (value is None or value > LIMITS[name]):
            smaller[name] = LIMITS[name]
    if isinstance(settings, EvolveOptions | OtherSide):  # these must count as given, or the target's own sizes win
        return settings.model_copy(update=smaller)
    return settings.model_construct(settings.model_fields_set, **dict(settings) | smaller)


def words(command):
    return shlex.split(command.replace("\\\n", " "), comments=True)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh", opted_out=True)], ids=name_of)
def test_a_pages_shell_blocks_run(page, tmp_path, monkeypatch):
    read = Options.read.__func__
    monkeypatch.setattr(Options, "read", classmethod(lambda *arguments: shrunk(read(*arguments))))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    if "examples/" in blocks(page, "sh", opted_out=True):
        shutil.copytree(ROOT / "examples", "examples")

    for part in OUR_COMMAND.split(blocks(page, "sh")):
        print(f"$ {part}")
        if OUR_COMMAND.fullmatch(part):
            program, *arguments = words(part)
            PROGRAMS[program](arguments)
        else:
            subprocess.run(["bash", "-euo", "pipefail", "-c", part], check=True, timeout=120)

    # The commands that are not run must still be accepted.
    for command in OUR_COMMAND.findall(blocks(page, "sh", opted_out=True)):
        program, *arguments = words(command)
        dispatch(program, ALL_COMMANDS, lambda *_: {}, arguments)
