"""How long work keeps its place on disk: datasets, training runs, searches and `--watch` alike.

Work is `held` while it is written, so that it has one writer. It stores its identity, which is all that decides
its result, and goes on only if `identity.check_same_work` accepts that. A command first has its folder `claimed`.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from mousehive_core.errors import UserError
from mousehive_core.files import LOCK_FILE, clear_scraps, locked, remove
from policy_jax import devices, hosts

_held_locks: ContextVar[frozenset[Path]] = ContextVar("held_locks", default=frozenset())


def lock_name(file_name: str) -> str:
    """A folder's lock lies inside it, and a file's beside it."""
    return f".{file_name}.lock"


def _clear_all_scraps(folder: Path) -> None:
    """Leaves the work within it that has a lock of its own, such as a seed's run, to whoever takes that."""
    clear_scraps(folder)
    for inner in folder.glob("*/"):
        if not (inner.is_symlink() or (inner / LOCK_FILE).exists()):
            _clear_all_scraps(inner)


@contextmanager
def held(place: Path, is_file: bool = False) -> Iterator[None]:
    """Keeps other processes and threads from a folder or a file. Only the first host of a job takes the lock.

    It first clears the scraps of a writer that was killed there.
    Calls may nest: a command holds its folder, and so does the function that it calls.
    """
    devices.use_all_cores()  # asking which host this is starts JAX
    lock_file = place.with_name(lock_name(place.name)) if is_file else place / LOCK_FILE
    if lock_file.resolve() in _held_locks.get() or not hosts.is_first():
        yield
        return
    with locked(place, lock_file):
        if is_file:
            clear_scraps(place.parent, place.name)
        else:
            _clear_all_scraps(place)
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


def _visible_names(folder: Path) -> set[str]:
    return {entry.name for entry in folder.glob("*") if not entry.name.startswith(".")}


def _check_free(folder: Path, layout: Layout, resume: bool) -> None:
    if not _visible_names(folder):
        return
    if not (folder / layout.marker).exists():
        raise UserError(f"{folder} is not empty: choose another folder")
    if not resume:
        raise UserError(f"{folder} holds an earlier run: pass --resume to go on with it, or choose another folder")


def _give_back(folder: Path, layout: Layout, new_folders: list[Path]) -> None:
    """The marker goes last, and stays if anything else does, so that what is left can always be resumed."""
    with suppress(OSError):  # the error that brought this about is the one to report
        for name in layout.preparations:
            remove(folder / name)
        if _visible_names(folder) <= {layout.marker}:
            remove(folder / layout.marker)
            remove(folder / LOCK_FILE)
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
        was_empty = not _visible_names(folder)
        try:
            yield
        except Exception:
            if was_empty and not any(folder.glob(layout.progress)):
                _give_back(folder, layout, new_folders)
            raise
