"""Paths as users give them, two writers in one place, and writes that are cut short."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mousehive_core.errors import UserError, one_line
from mousehive_core.files import atomic, clear_scraps, local_path, locked, remove
from tests.stopping import after_errors, after_kills, scraps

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
        with (
            pytest.raises(UserError, match=r"run is in use by another .* stale lock .*run/.mousehive-lock"),
            locked(folder),
        ):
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


def content(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("names", [["games.csv"], ["model/weights", "model/info"]])
def test_what_is_written_and_removed_is_whole_or_absent_at_every_moment(tmp_path, names):
    def job(folder):
        path = folder / Path(names[0]).parts[0]
        with atomic(path) as draft:
            for name in names:
                (draft.parent / name).parent.mkdir(exist_ok=True)
                (draft.parent / name).write_text("whole")
        remove(path)
        remove(path)

    failed, killed = after_errors(job, tmp_path / "run"), after_kills(job, tmp_path / "run")
    assert not any(map(scraps, failed)) and any(map(scraps, killed))
    for folder in killed:
        clear_scraps(folder)
    left = {frozenset(content(folder).items()) for folder in failed + killed}
    assert left == {frozenset(), frozenset((name, "whole") for name in names)}


def test_only_our_own_scraps_are_cleared(tmp_path):
    mine = [".hidden", ".partial-notes", "3.orbax-checkpoint-tmp.txt", "tmp"]
    for name in [*mine, "3.orbax-checkpoint-tmp"]:
        (tmp_path / name).mkdir()
    clear_scraps(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == mine


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), OSError("No space"), ValueError("No\nspace")])
def test_a_failed_write_names_its_file_and_keeps_the_old_one(tmp_path, error):
    path = tmp_path / "games.csv"
    path.write_text("old")
    with pytest.raises(OSError) as raised, atomic(path, overwrite=True) as draft:
        draft.write_text("ne")
        raise error
    assert one_line(raised.value) == f"{path}: cannot be written: No space"
    assert content(tmp_path) == {"games.csv": "old"}


def test_a_disk_with_no_links_is_written_to_and_overwrites_nothing(tmp_path, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(UserError, match="already exists"), atomic(tmp_path / "file") as slow:
        slow.write_text("slow")
        with atomic(tmp_path / "file") as quick:
            quick.write_text("quick")
    assert content(tmp_path) == {"file": "quick"}
