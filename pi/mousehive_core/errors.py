"""Mistakes that a user can put right."""

import pydantic


class UserError(ValueError):
    """Bad input. The message names the cause, and a command prints it as one line."""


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
