"""Stops a job at each of its file operations in turn, with a kill and with a full disk.

A job is a function of the folder that it writes in. Python's audit hook shows the operations. Those of native code,
such as TensorStore's, are not seen, but what they have written by the next one is.
"""

import errno
import itertools
import os
import shutil
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from mousehive_core.files import SCRAP_PREFIX

CHANGES = {"os.mkdir", "os.rename", "os.link", "os.truncate", "os.remove", "os.rmdir"}
_listeners = []
_one_at_a_time = threading.RLock()


def _audit(event, arguments):
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if _listeners and (is_write or event in CHANGES) and not isinstance(arguments[0], int):
        with _one_at_a_time:
            if _listeners:
                listener = _listeners.pop()  # so that it does not hear itself
                try:
                    listener(event, Path(os.fsdecode(arguments[0])), arguments)
                finally:
                    _listeners.append(listener)


sys.addaudithook(_audit)


@contextmanager
def _before_each_operation(listener):
    _listeners.append(listener)
    try:
        yield
    finally:
        with _one_at_a_time:
            _listeners.remove(listener)


def _is_scrap(path):
    return any(part.startswith(SCRAP_PREFIX) or part.endswith(".orbax-checkpoint-tmp") for part in path.parts)


def scraps(folder):
    return [path for path in folder.rglob("*") if _is_scrap(path.relative_to(folder))]


def _state(folder):
    """What tells one stopped job from another: each file's content, and the folders that have scraps."""
    paths = [path for path in folder.rglob("*") if not _is_scrap(path.relative_to(folder))]
    content = {(path.relative_to(folder), path.is_file() and hash(path.read_bytes())) for path in paths}
    littered = {path.parent.relative_to(folder) for path in scraps(folder)}
    return frozenset(content), frozenset(path for path in littered if not _is_scrap(path))


def _copy(folder, to):
    with suppress(shutil.Error, FileNotFoundError):  # another thread may be renaming
        shutil.copytree(folder, to)
    to.mkdir(exist_ok=True)
    return to


def after_kills(job, folder):
    """Runs the job once, and returns a copy of the folder for each different state that a kill could leave."""
    found, numbers = {}, itertools.count()

    def copy(emptied=None):
        copied = _copy(folder, folder.with_name(f"{folder.name}-killed-{next(numbers)}"))
        if emptied and (copied / emptied).parent.exists():
            (copied / emptied).write_bytes(b"")
        if found.setdefault(_state(copied), copied) != copied:
            shutil.rmtree(copied)

    def listener(event, path, arguments):
        if path.is_relative_to(folder) or not path.is_absolute():  # rmtree names files from within their folder
            copy()
        if event == "open" and arguments[2] & os.O_TRUNC and path.is_relative_to(folder):
            copy(emptied=path.relative_to(folder))

    with _before_each_operation(listener):
        job(folder)
    return list(found.values())


def _fill_disk(job, folder, room):
    """Runs the job with room for so many writes. Returns whether it needed more."""
    writes, refused = itertools.count(), []

    def listener(event, path, arguments):
        needs_room = event in ("open", "os.rename", "os.link") or (event == "os.mkdir" and not path.exists())
        if needs_room and path.is_relative_to(folder) and next(writes) >= room:
            refused.append(path)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    try:
        with _before_each_operation(listener):
            job(folder)
    except OSError as error:
        assert refused and error.errno == errno.ENOSPC and str(folder) in str(error.filename), error
    else:
        assert not refused, f"the job hid that it could not write {refused[0]}"
    return bool(refused)


def after_errors(job, folder, every=1):
    """Runs the job on a new copy of the folder for each of its writes, with the disk full from that write on.

    Each run must end in an `OSError` that names a file. Returns a folder for each different state that they leave.
    """
    found = {}
    for room in itertools.count(step=every):
        copied = _copy(folder, folder.with_name(f"{folder.name}-full-{room}"))
        if not _fill_disk(job, copied, room):
            return list(found.values())
        found.setdefault(_state(copied), copied)


def check_resumes(job, folder, result, every=1):
    """However it is stopped, the job run again leaves no scraps and the same `result(folder)`.

    A job that is slow to start fails only at `every` so many writes. It is still killed at each one.
    """
    stopped = after_errors(job, folder, every) + after_kills(job, folder)
    expected = result(folder)
    # Of folders with the same files, those with scraps in more places are the harder test.
    states = {_state(copied): copied for copied in stopped}
    hardest = [
        copied
        for (files, littered), copied in states.items()
        if not any(files == other_files and littered < other for other_files, other in states)
    ]
    assert len(hardest) > 2
    for copied in hardest:
        job(copied)
        assert result(copied) == expected, copied
        assert not scraps(copied), copied
