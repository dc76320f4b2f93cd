"""Paths as users give them, and two writers in one place."""

import subprocess
import sys
from pathlib import Path

import pytest

from mousehive_core.errors import UserError
from mousehive_core.files import atomic, local_path, locked

pytestmark = pytest.mark.quick

HOLDER = """
import pathlib, sys
from mousehive_core.files import locked
with locked(pathlib.Path(sys.argv[1])):
    print(flush=True)
    input()
"""


def test_a_lock_keeps_others_out_and_dies_with_its_process(tmp_path):
    folder = tmp_path / "new" / "run"
    with subprocess.Popen([sys.executable, "-c", HOLDER, folder], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        with pytest.raises(UserError, match="run is in use by another process"), locked(folder):
            pass
        holder.kill()
    with locked(folder):
        assert folder.is_dir()


@pytest.mark.parametrize("name", ["games.csv", "model/weights"])
def test_of_two_writers_to_one_name_the_later_is_refused(tmp_path, name):
    def write(draft, text):
        (draft.parent / name).parent.mkdir(exist_ok=True)
        (draft.parent / name).write_text(text)

    path = tmp_path / Path(name).parts[0]
    with pytest.raises(UserError, match="already exists"), atomic(path) as slow:
        write(slow, "slow")
        with atomic(path) as quick:
            write(quick, "quick")
    assert (tmp_path / name).read_text() == "quick" and list(tmp_path.iterdir()) == [path]


def test_a_tilde_is_the_home_folder_and_a_url_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert local_path("~/run") == local_path(Path("~/run")) == tmp_path / "run"
    assert local_path("runs/12:30/a~") == Path("runs/12:30/a~")
    for url in "madeup://bucket/run", Path("madeup://bucket/run"):
        with pytest.raises(UserError, match="is a URL"):
            local_path(url)
