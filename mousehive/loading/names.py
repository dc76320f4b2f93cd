"""Tells built-in names from paths, and writes a path so that a command reads it back as the same one."""

import os
import shlex
import shutil
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from mousehive.importing import names_code
from mousehive.table import SHIPPED
from mousehive_core.errors import UserError
from mousehive_core.files import local_path, parse_json
from policy_jax.identity import cannot_resume

BUILT_IN, SEARCH = "builtin:", "+search"
SHIPPED_FOLDER = Path(__file__).parent.parent / "checkpoints"
SIGNS_OF_A_RUN = "info/metadata", "checkpoints", "settings.json", "result.json", "checkpoint.npz", "watch.json"


def built_in_name(given: str | Path, names: Collection[str]) -> str | None:
    """The one of `names` that is meant, if any. A `Path` is never a name, and a name that is also a run is refused."""
    name = str(given).lower().removeprefix(BUILT_IN)
    if isinstance(given, Path) or name not in names:
        return None
    if any(Path(given, sign).exists() for sign in SIGNS_OF_A_RUN):
        raise UserError(f"'{given}' is both a folder here and a built-in name: say ./{given} or {BUILT_IN}{name}")
    return name


def as_text(path: Path) -> str:
    """Written so that it cannot be taken for a name."""
    return os.path.join(os.curdir, local_path(path))


def locate(name_or_path: str | Path) -> Path:
    """Where a shipped model, or a user's own, is stored."""
    name = built_in_name(name_or_path, SHIPPED)
    if name:
        return SHIPPED_FOLDER / name
    path = local_path(name_or_path)
    if not path.exists():
        raise UserError(f"'{name_or_path}' is not a path, or one of the shipped models {', '.join(SHIPPED)}")
    return path


def check_same_start(stored: str | None, given: str | None, folder: Path) -> None:
    """A resumed run goes on from its own weights, so another `--start` could not take effect."""

    def meaning(start: str | None) -> str | Path | None:
        name = start and start.lower().removeprefix(BUILT_IN)
        return name if not start or name in SHIPPED else local_path(start).resolve()

    if meaning(stored) != meaning(given):
        began = f"--start {stored}" if stored else "no --start"
        raise cannot_resume(folder, "another --start", f"it began with {began}")


def _program() -> list[str]:
    """What starts this program again. A user's own script must be the one, since only it knows their game."""
    if Path(sys.argv[0]).name == "mousehive":
        return ["mousehive" if shutil.which("mousehive") == sys.argv[0] else sys.argv[0]]
    if sys.argv[1:2] == ["train"]:
        return sys.orig_argv[: 1 - len(sys.argv)]
    return [sys.executable, "-m", "mousehive"]


def _stored_settings(folder: Path) -> Any:
    """A run's parent may be any folder, with some other program's file of this name."""
    try:
        return parse_json(folder / "settings.json")
    except (OSError, UserError):
        return {}


def _own_code_flags(run: Path) -> list[str]:
    """The flags that named the user's own code, which playing the run will not import by itself."""
    settings, whole = _stored_settings(run), _stored_settings(run.parent)
    if isinstance(whole, dict) and whole.get("self_play"):  # whose other side names no game
        settings = whole
    named = {"--game": settings.get("game"), "--maze": (settings.get("maze") or [None])[0]}
    return [word for flag, name in named.items() if names_code(name) for word in (flag, name)]


def rollout_command(run: Path) -> str:
    """The shell command that plays the run that `train` has just saved."""
    path = str(run)
    if len(run.parts) == 1 or path.startswith("-"):  # it could be taken for a name, or a flag
        path = os.path.join(os.curdir, path)
    if path.endswith(SEARCH):
        path += os.sep
    return shlex.join([*_program(), "rollout", "--policy", path, *_own_code_flags(run)])
