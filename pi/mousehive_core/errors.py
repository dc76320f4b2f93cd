"""Mistakes that a user can put right."""

import keyword
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import pydantic

SWITCHES = "overwrite", "resume", "coevolve"
CHOICES = "target", "game", "rules", "for", "judge", "model.type"  # in a message, a value follows each of these
FLAG = re.compile(r"(?<![^\s(])--(?P<no>no-)?(?P<name>[a-z]+(?:[.-][a-z]+)*)(?P<next> [a-z][\w-]*)?")
_in_a_command = ContextVar("in_a_command", default=False)


@contextmanager
def naming_flags() -> Iterator[None]:
    """Messages within this block are for the user of a command."""
    token = _in_a_command.set(True)
    try:
        yield
    finally:
        _in_a_command.reset(token)


def _as_argument(flag: re.Match[str]) -> str:
    """`--overwrite` becomes `overwrite=True`, and `--target maze` becomes `target="maze"`."""
    name, next_word = flag["name"].replace("-", "_"), flag["next"] or ""
    argument = f"{name}_" if keyword.iskeyword(name) else name
    if name in CHOICES and next_word:
        return f'{argument}="{next_word.strip()}"'
    if name in SWITCHES or flag["no"]:
        return f"{argument}={not flag['no']}{next_word}"
    return f"`{argument}`{next_word}"


class UserError(ValueError):
    """Bad input. The message names the cause, and a command prints it as one line.

    Args:
        message: it may name flags, which a caller in Python reads as arguments.
        in_a_command: more words, about flags that the function has no argument for.
    """

    def __init__(self, message: str, in_a_command: str = "") -> None:
        super().__init__(message + in_a_command if _in_a_command.get() else FLAG.sub(_as_argument, message))


def one_line(error: Exception) -> str:
    """What went wrong, without a traceback or a validator's layout."""
    if isinstance(error, pydantic.ValidationError):
        problems = []
        for problem in error.errors()[:3]:
            key = ".".join(map(str, problem["loc"]))
            if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
                problems.append(f"unknown key '{key}'")
            elif problem["type"] == "missing":
                problems.append(f"{key} is required")
            else:
                message = problem["msg"].removeprefix("Value error, ")
                is_whole_section = problem["type"] == "value_error" and key.startswith("battle_schema")
                shown = "" if is_whole_section else f" (got {problem['input']!r:.60})"
                problems.append(f"{key}: {message}{shown}" if key else message)
        return "; ".join(problems)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).split())


@contextmanager
def user_errors() -> Iterator[None]:
    """Gives a caller the one line that a command would print, in place of a validator's report."""
    try:
        yield
    except pydantic.ValidationError as error:
        raise UserError(one_line(error)) from None
