"""Reading users' text files, and writing results whole or not at all."""

import errno
import json
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock, Timeout

from mousehive_core.errors import UserError, one_line

MAX_TEXT_BYTES, MAX_JSON_BYTES = 1 << 20, 64 << 20
LOCK_FILE, SCRAP_PREFIX = ".mousehive-lock", ".mousehive-scrap-"


def local_path(path: str | Path) -> Path:
    """A path as a user gives it: `~` is their home, and a URL would otherwise become a folder named `gs:`."""
    # Path("gs://bucket") has already lost one of its slashes.
    if re.match(r"[A-Za-z][\w+.-]+:/", str(path)):
        raise UserError(f"{path} is a URL, not a path: mount the storage, and give a path on the mount")
    return Path(os.path.expanduser(path))


def printable(name: str) -> str:
    """A file's name with escapes for control characters, and for bytes that are not UTF-8, which nothing can show."""
    decoded = name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda control: f"\\x{ord(control[0]):02x}", decoded)


def read_text(path: str | Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    with open(local_path(path), "rb") as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise UserError(f"{path} is larger than the limit of {max_bytes:,} bytes")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text (byte {error.start}): save it as UTF-8") from error


def check_suffix(path: Path, suffixes: tuple[str, ...]) -> None:
    if path.suffix.lower() not in suffixes:
        *others, last = suffixes
        raise UserError(f"cannot tell the format of {path}: end its name in {', '.join(others)} or {last}")


def refuse_existing(path: Path, overwrite: bool | None = None) -> None:
    """An `overwrite` of None is for a caller that has no such argument."""
    if path.exists() and not overwrite:
        advice = "" if overwrite is None else ", or pass --overwrite"
        raise UserError(f"{path} already exists: choose another name{advice}")


@contextmanager
def locked(path: Path, lock_file: Path | None = None) -> Iterator[None]:
    """Keeps other writers from the folder `path`, or from a file by its `lock_file`.

    The lock dies with its process. On a mount with no `flock` the file itself is the lock, and can outlive it.
    """
    lock_file = lock_file or path / LOCK_FILE
    try:
        held = FileLock(lock_file, blocking=False, thread_local=False).acquire()
    except Timeout:
        advice = f"let that one end, or choose another place. If none is running, delete the stale lock {lock_file}"
        raise UserError(f"{path} is in use by another process: {advice}") from None
    with held:
        yield


@contextmanager
def reporting_failed_write(path: Path) -> Iterator[None]:
    """Turns whatever goes wrong in writing `path` into an `OSError` that names it."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # TensorStore, torch and SQLite each report a full disk in their own way
        cause = getattr(error, "strerror", None) or f"{one_line(error):.200}"
        raise OSError(getattr(error, "errno", None) or errno.EIO, f"cannot be written: {cause}", str(path)) from error


def _scrap_prefix(name: str) -> str:
    return f"{SCRAP_PREFIX}{zlib.crc32(os.fsencode(name)):08x}-"  # the name itself may be as long as a name can be


@contextmanager
def atomic(path: str | Path, overwrite: bool | None = None) -> Iterator[Path]:
    """Yields a path to write a file or a folder at. It becomes `path` in one step, if the block ends with no error.

    A folder that has content is never replaced: `remove` it first.
    """
    path = local_path(path)
    refuse_existing(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        reporting_failed_write(path),
        TemporaryDirectory(prefix=_scrap_prefix(path.name), dir=path.parent, ignore_cleanup_errors=True) as scrap,
    ):
        draft = Path(scrap, path.name)
        yield draft
        for written in filter(Path.is_file, [draft, *draft.rglob("*")]):
            with open(written, "rb+") as file:
                os.fsync(file.fileno())
        if not overwrite:
            with suppress(OSError):  # folders have no links, nor do some disks
                os.link(draft, path)  # unlike a rename, this never replaces what another writer has just finished
                return
        refuse_existing(path, overwrite)
        os.replace(draft, path)


def remove(path: Path) -> None:
    """Deletes a file or a folder, if it is there. A folder is renamed away first, so that a kill leaves no part."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path.rename(path.with_name(_scrap_prefix(path.name) + secrets.token_hex(4))))
    else:
        path.unlink(missing_ok=True)


def clear_scraps(folder: Path, name: str | None = None) -> None:
    """Deletes what a killed `atomic`, `remove` or Orbax save left directly in `folder`, whose lock the caller holds.

    A caller that holds only one file there gives its `name`.
    """
    patterns = [f"{_scrap_prefix(name)}*"] if name else [f"{SCRAP_PREFIX}*", "*.orbax-checkpoint-tmp"]
    for scrap in [found for pattern in patterns for found in folder.glob(pattern)]:
        shutil.rmtree(scrap, ignore_errors=True)


def check_format(header: Any, newest: int, path: str | Path) -> None:
    version = header.get("format_version") if isinstance(header, dict) else None
    if not isinstance(version, int) or version < 1:
        raise UserError(f"{path} is damaged, or is not a mousehive file: it has no format version")
    if version > newest:
        raise UserError(
            f"{path} has format version {version}, but this release reads up to {newest}: upgrade mousehive"
        )


@contextmanager
def reporting_damage(path: Path, what: str) -> Iterator[None]:
    """Blames `path` for whatever goes wrong in taking its content apart."""
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else one_line(error)
        raise UserError(f"{path} is damaged, or is not {what}: {cause}") from error


def parse_json(path: Path) -> Any:
    with reporting_damage(path, "JSON"):
        return json.loads(read_text(path, MAX_JSON_BYTES))


def read_json(path: Path, newest: int) -> dict[str, Any]:
    """One of our versioned JSON files."""
    data = parse_json(path)
    check_format(data, newest, path)
    return data


def write_json(path: Path, data: dict[str, Any], overwrite: bool | None = None) -> None:
    with atomic(path, overwrite) as draft:
        draft.write_text(json.dumps(data) + "\n", encoding="utf-8")
