"""How long work keeps its place on disk: datasets, training runs, searches and `--watch` alike.

Work is `held` while it is written, so that it has one writer. It stores its identity, which is all that decides
its result, and goes on only if `identity.check_same_work` accepts that. A command first has its folder `claimed`.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from mousehive_core.errors import UserError
from mousehive_core.files import LOCK_FILE, locked
from policy_jax import devices, hosts

_held_locks: ContextVar[frozenset[Path]] = ContextVar("held_locks", default=frozenset())


def lock_name(file_name: str) -> str:
    """A folder's lock lies inside it, and a file's beside it."""
    return f".{file_name}.lock"


@contextmanager
def held(place: Path, is_file: bool = False) -> Iterator[None]:
    """Keeps other processes and threads from a folder or a file. Only the first host of a job takes the lock.

    Calls may nest: a command holds its folder, and so does the function that it calls.
    """
    devices.use_all_cores()  # asking which host this is starts JAX
    lock_file = place.with_name(lock_name(place.name)) if is_file else place / LOCK_FILE
    if lock_file.resolve() in _held_locks.get() or not hosts.is_first():
        yield
        return
    with locked(place, lock_file):
        before = _held_locks.set(_held_locks.get() | {lock_file.resolve()})
        try:
            yield
        finally:
            _held_locks.reset(before)


class Layout(NamedTuple):
    """What one command writes in its folder.

    Attributes:
        marker: the file that shows a folder to be this command's.
        progress: a pattern for the files that are worth resuming from.
        preparations: what else it may write before the first of those.
    """

    marker: str
    progress: str
    preparations: tuple[str, ...] = ()


def _is_empty(folder: Path) -> bool:
    return not folder.exists() or all(entry.name.startswith(".") for entry in folder.iterdir())


def _check_free(folder: Path, layout: Layout, resume: bool) -> None:
    if _is_empty(folder):
        return
    if not (folder / layout.marker).exists():
        raise UserError(f"{folder} is not empty: choose another folder")
    if not resume:
        raise UserError(f"{folder} holds an earlier run: pass --resume to go on with it, or choose another folder")


def _give_back(folder: Path, layout: Layout, new_folders: list[Path]) -> None:
    for name in layout.marker, *layout.preparations, LOCK_FILE:
        if (folder / name).is_dir():
            shutil.rmtree(folder / name)
        else:
            (folder / name).unlink(missing_ok=True)
    with suppress(OSError):  # a folder that someone else has written to stays
        for made in new_folders:
            made.rmdir()


@contextmanager
def claimed(folder: Path, layout: Layout, resume: bool) -> Iterator[None]:
    """Holds a new or empty folder or, with `resume`, one from an earlier run of the same command."""
    if not (folder / LOCK_FILE).exists():
        _check_free(folder, layout, resume)  # so that a folder that is not ours gets no lock file
    new_folders = [path for path in (folder, *folder.parents) if not path.exists()]
    with held(folder):
        _check_free(folder, layout, resume)
        was_empty = _is_empty(folder)
        try:
            yield
        except Exception:
            if was_empty and not any(folder.glob(layout.progress)):
                _give_back(folder, layout, new_folders)
            raise
