"""Reading users' text files, and writing results whole or not at all."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mousehive_core.errors import UserError, one_line

MAX_TEXT_BYTES, MAX_JSON_BYTES = 1 << 20, 64 << 20
LOCK_FILE = ".mousehive-lock"


def local_path(path: str | Path) -> Path:
    """A path as a user gives it: `~` is their home, and a URL would otherwise become a folder named `gs:`."""
    # Path("gs://bucket") has already lost one of its slashes.
    if re.match(r"[A-Za-z][\w+.-]+:/", str(path)):
        raise UserError(f"{path} is a URL, not a path: mount the storage, and give a path on the mount")
    return Path(os.path.expanduser(path))


def read_text(path: str | Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    with open(local_path(path), "rb") as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise UserError(f"{path} is larger than the limit of {max_bytes:,} bytes")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text (byte {error.start}): save it as UTF-8") from error


def refuse_existing(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise UserError(f"{path} already exists: choose another name, or pass --overwrite")


@contextmanager
def locked(path: Path, lock_file: Path | None = None) -> Iterator[None]:
    """Keeps other writers from the folder `path`, or from a file by its `lock_file`. The lock dies with its process."""
    lock = FileLock(lock_file or path / LOCK_FILE, blocking=False, thread_local=False)
    try:
        held = lock.acquire()
    except Timeout:
        raise UserError(f"{path} is in use by another process: let that one end, or choose another place") from None
    with held:
        yield


@contextmanager
def atomic(path: str | Path, overwrite: bool = False) -> Iterator[Path]:
    """Yields a scratch path, which becomes `path` only if the block ends without an error."""
    path = local_path(path)
    refuse_existing(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
    try:
        draft = scratch / path.name
        yield draft
        if draft.is_file():
            with open(draft, "rb+") as file:
                os.fsync(file.fileno())
        try:
            if draft.is_file() and not overwrite:
                path.touch(exist_ok=False)  # of two writers, only one can create it
            os.replace(draft, path)  # this never replaces a folder that has content
        except OSError:
            refuse_existing(path, overwrite)
            raise
    finally:
        shutil.rmtree(scratch)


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


def write_json(path: Path, data: dict[str, Any], overwrite: bool = False) -> None:
    with atomic(path, overwrite) as draft:
        draft.write_text(json.dumps(data) + "\n", encoding="utf-8")
