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


def _walk(folder):
    """The paths in a folder that are not in scraps, and then its scraps."""
    paths, found = [], []
    for parent, folders, files in os.walk(folder):
        litter = [name for name in folders if name.startswith(SCRAP_PREFIX) or name.endswith(".orbax-checkpoint-tmp")]
        folders[:] = set(folders) - set(litter)
        found += [Path(parent, name) for name in litter]
        paths += [Path(parent, name) for name in folders + files]
    return paths, found


def scraps(folder):
    return _walk(folder)[1]


def _is_deep_in_scrap(path):
    """Within the draft of a folder, such as a checkpoint, where one moment is as good as another."""
    return any(part.startswith(SCRAP_PREFIX) for part in path.parts[:-2])


def _state(folder):
    """What tells one stopped job from another: each file's content, and the folders that have scraps."""
    paths, litter = _walk(folder)
    paths = [path for path in paths if "tensorboard" not in path.parts]  # which no job reads back
    content = {(path.relative_to(folder), path.is_file() and hash(path.read_bytes())) for path in paths}
    return frozenset(content), frozenset(path.parent.relative_to(folder) for path in litter)


def _copy(folder, to):
    with suppress(shutil.Error, FileNotFoundError):  # another thread may be renaming within a scrap
        shutil.copytree(folder, to)
    to.mkdir(exist_ok=True)
    return to


def after_kills(job, folder):
    """Runs the job once, and returns a copy of the folder for each different state that a kill could leave."""
    found, emptied, numbers = {}, [], itertools.count()

    def copy():
        return _copy(folder, folder.with_name(f"{folder.name}-killed-{next(numbers)}"))

    def listener(event, path, arguments):
        is_inside = path.is_relative_to(folder)
        if _is_deep_in_scrap(path):
            return
        if (is_inside or not path.is_absolute()) and (state := _state(folder)) not in found:  # rmtree's are relative
            found[state] = copy()
        if is_inside and event == "open" and arguments[2] & os.O_TRUNC and SCRAP_PREFIX not in str(path):
            emptied.append(copy())  # a file that is written in place can be left empty
            (emptied[-1] / path.relative_to(folder)).write_bytes(b"")

    with _before_each_operation(listener):
        job(folder)
    return [*found.values(), *emptied]


def _fill_disk(job, folder, room):
    """Runs the job with room for so many writes. Returns whether it needed more."""
    writes, refused = itertools.count(), []

    def listener(event, path, arguments):
        needs_room = event in ("open", "os.rename", "os.link") or (event == "os.mkdir" and not path.exists())
        if not (needs_room and path.is_relative_to(folder)):
            return
        if refused or (not _is_deep_in_scrap(path) and next(writes) >= room):
            refused.append(path)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    try:
        with _before_each_operation(listener):
            job(folder)
    except OSError as error:
        assert refused and "No space" in error.strerror and str(folder) in error.filename, error
    else:
        assert not refused, f"the job hid that it could not write {refused[0]}"
    return bool(refused)


def after_errors(job, folder, every=1):
    """Runs the job on a new copy of the folder for each of its writes, with the disk full from that write on.

    Each run must end in an `OSError` that names a file. Returns the copies.
    """
    copies = []
    for room in itertools.count(step=every):
        copied = _copy(folder, folder.with_name(f"{folder.name}-full-{room}"))
        if not _fill_disk(job, copied, room):
            return copies
        copies.append(copied)


def check_resumes(job, folder, result, every=1):
    """However it is stopped, the job run again leaves no scraps and the same `result(folder)`.

    A job that is slow to start fails only at `every` so many writes. It is still killed at each one.
    """
    stopped = after_errors(job, folder, every) + after_kills(job, folder)
    expected = result(folder)
    # Of folders with the same files, the one with scraps in most places is the hardest test.
    by_litter = sorted(((_state(copied), copied) for copied in stopped), key=lambda pair: len(pair[0][1]))
    hardest = {files: copied for (files, _), copied in by_litter}.values()
    assert len(hardest) > 2
    for copied in hardest:
        job(copied)
        assert result(copied) == expected, copied
        assert not scraps(copied), copied
