"""The command line of both distributions: flags from settings, `--config`, `--json` and one-line errors."""

import argparse
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from fnmatch import fnmatchcase
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, ClassVar, Literal, NoReturn, Self, Union, get_args, get_origin

import pydantic
from pydantic import Field
from pydantic.fields import FieldInfo

from mousehive_core.config import Settings, merged, read_config
from mousehive_core.errors import UserError, one_line

MISTAKE, INTERRUPTED, CLOSED_PIPE = 2, 130, 141
EXPORT_EXTRA = "torch", "safetensors", "ai_edge_litert"
Aliases = tuple[tuple[str, str], ...]  # pairs of keys that set the same thing


class Options(Settings):
    """What every command takes. A subclass's docstring is its command's description."""

    positional: ClassVar[tuple[str, ...]] = ()
    aliases: ClassVar[Aliases] = ()

    seed: int = Field(default=0, ge=0, lt=2**32)
    """Seeds every random draw."""

    @classmethod
    def find_config(cls, given: str) -> Path:
        return Path(given)

    @classmethod
    def read(cls, config: dict[str, Any], flags: dict[str, Any]) -> Self:
        """The options from a config and from flags with dotted names. A flag wins, under either of its names."""
        overridden = {other for pair in cls.aliases for name, other in (pair, pair[::-1]) if name in flags}
        keys = merged(_without(config, overridden), _nested(flags))
        given = dict(_dotted(keys))
        for first, second in cls.aliases:
            if first in given and second in given and given[first] != given[second]:
                raise UserError(f"{first} and {second} set the same thing: give one of them")
        options = cls.model_validate(keys)
        options.check_used(set(given), set(flags))
        return options

    def check_used(self, given: set[str], flags: set[str]) -> None:
        """Refuses settings that would do nothing. `given` has the dotted names of the flags and the config's keys."""


def refuse_unused(given: Iterable[str], patterns: Iterable[str], when: str) -> None:
    """Refuses the first of the given settings that a pattern, such as `model.*`, matches."""
    for pattern in patterns:
        for name in sorted(given):
            if fnmatchcase(name, pattern):
                raise UserError(f"{name} has no effect {when}")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf)")  # argparse takes -1,5 and -1e-3 for flags

    def error(self, message: str) -> NoReturn:
        raise UserError(message)


def _kinds(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _kinds(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in _kinds(member)]
    return [annotation]


def _fields(settings: type[Settings], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in settings.model_fields.items():
        kind = _kinds(field.annotation)[0]
        if not field.repr:
            continue
        if isinstance(kind, type) and issubclass(kind, Settings):
            yield from _fields(kind, f"{prefix}{name}.")
        elif get_origin(kind) is not dict:
            yield prefix + name, field


def _add_flags(parser: argparse.ArgumentParser, options: type[Options]) -> None:
    for name, field in _fields(options):
        kind = _kinds(field.annotation)[0]
        default = (
            "" if field.is_required() or field.default is None or field.default is False else f" [{field.default}]"
        )
        extra: dict[str, Any] = {"help": ((field.description or "") + default).replace("%", "%%")}
        if name in options.positional:
            parser.add_argument(name, nargs="?", metavar=name.upper(), **extra)
            continue
        if kind is bool:
            extra["action"] = argparse.BooleanOptionalAction if field.default is not False else "store_true"
        else:
            is_choice = get_origin(kind) is Literal
            extra["metavar"] = "|".join(map(str, get_args(kind))) if is_choice else name.split(".")[-1].upper()
            extra["nargs"] = "+" if get_origin(kind) in (tuple, list) else None
        parser.add_argument("--" + name.replace("_", "-"), dest=name, **extra)
    parser.add_argument("--config", metavar="FILE.yaml", help="Any of these settings; flags win.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object, and all else on standard error.")


def _nested(flags: dict[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name, value in flags.items():
        for key in reversed(name.split(".")):
            value = {key: value}
        settings = merged(settings, value)
    return settings


def _dotted(keys: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in keys.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value


def _without(keys: dict[str, Any], names: set[str], prefix: str = "") -> dict[str, Any]:
    return {
        key: _without(value, names, f"{prefix}{key}.") if isinstance(value, dict) else value
        for key, value in keys.items()
        if prefix + key not in names
    }


@contextmanager
def _quiet_on_a_closed_pipe() -> Iterator[None]:
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        for descriptor in 1, 2:  # Python flushes both again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        sys.exit(CLOSED_PIPE)


@contextmanager
def _all_output_on_stderr() -> Iterator[None]:
    """Native libraries write to the descriptor itself."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


@_quiet_on_a_closed_pipe()
def dispatch(
    program: str,
    commands: Mapping[str, type[Options]],
    run: Callable[[str, Any], dict[str, Any]],
    arguments: Sequence[str] | None,
) -> None:
    """Parses the arguments and calls `run(command, options)`."""
    parser = _Parser(prog=program, allow_abbrev=False)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, options in commands.items():
        about = options.__doc__
        subparser = subparsers.add_parser(
            name, help=about, description=about, argument_default=argparse.SUPPRESS, allow_abbrev=False
        )
        _add_flags(subparser, options)
    try:
        flags = vars(parser.parse_args(arguments))
        command, as_json, config = flags.pop("command"), flags.pop("json", False), flags.pop("config", None)
        from_file = read_config(commands[command].find_config(config)) if config is not None else {}
        settings = commands[command].read(from_file, flags)
        with _all_output_on_stderr() if as_json else nullcontext():
            report = run(command, settings)
    except BrokenPipeError:
        raise
    except (UserError, pydantic.ValidationError, OSError) as error:
        parser.exit(MISTAKE, f"{program}: error: {one_line(error)}\n")
    except ModuleNotFoundError as error:
        if error.name not in EXPORT_EXTRA:
            raise
        advice = "install the export extra, with pip install '.[export]' in a checkout"
        parser.exit(MISTAKE, f"{program}: error: this needs {error.name}: {advice}\n")
    except KeyboardInterrupt:
        parser.exit(INTERRUPTED, f"{program}: interrupted\n")
    if as_json:
        print(json.dumps(report))
