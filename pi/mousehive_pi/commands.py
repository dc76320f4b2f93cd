"""The command line of both distributions: flags from settings, `--config`, `--json` and one-line errors."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, ClassVar, Literal, NoReturn, Union, get_args, get_origin

import pydantic
from pydantic import Field
from pydantic.fields import FieldInfo

from mousehive_pi.errors import UserError, one_line
from mousehive_pi.settings import Settings, merged, read_config

MISTAKE, INTERRUPTED = 2, 130
EXPORT_EXTRA = "torch", "safetensors", "ai_edge_litert"


class Options(Settings):
    """What every command takes. A subclass's docstring is its command's description."""

    positional: ClassVar[tuple[str, ...]] = ()

    seed: int = Field(default=0, ge=0, lt=2**32)
    """Seeds every random draw."""

    @classmethod
    def find_config(cls, given: Path) -> Path:
        return given


class _Parser(argparse.ArgumentParser):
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
    parser.add_argument("--config", type=Path, metavar="FILE.yaml", help="Any of these settings; flags win.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object, and all else on standard error.")


def _nested(flags: dict[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name, value in flags.items():
        for key in reversed(name.split(".")):
            value = {key: value}
        settings = merged(settings, value)
    return settings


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
        from_file = read_config(commands[command].find_config(config)) if config else {}
        settings = commands[command].model_validate(merged(from_file, _nested(flags)))
        with _all_output_on_stderr() if as_json else nullcontext():
            report = run(command, settings)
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
