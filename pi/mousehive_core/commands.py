"""The command line of both distributions: flags from settings, `--config`, `--json` and one-line errors."""

import argparse
import io
import json
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, NoReturn, Self, Union, get_args, get_origin

import pydantic
from pydantic import Field, TypeAdapter, model_validator
from pydantic.fields import FieldInfo

from mousehive_core.config import Settings, dotted, merged, nested, read_config
from mousehive_core.errors import UserError, naming_flags, one_line

MISTAKE, INTERRUPTED, CLOSED_PIPE = 2, 130, 141
EXPORT_EXTRA = "torch", "safetensors", "ai_edge_litert", "onnx", "onnxscript", "onnxruntime"
OTHER_FLAG = re.compile(r"--(rule\.)?\w[\w-]*")  # a rule of a user's own game
MAPPING_FLAGS = {dict[str, float]: "NAME=NUMBER", dict[str, tuple[Any, ...]]: "KEY=A,B"}  # other mappings have none
Aliases = tuple[tuple[str, str], ...]  # pairs of keys that set the same thing
Headings = dict[str, tuple[str, ...]]  # each with patterns for the flags that go under it


class Unused(NamedTuple):
    """Settings that would do nothing beside the others. They are refused, and the help leaves them out.

    Attributes:
        patterns: dotted names, with wildcards as in `model.*`.
        when: ends the sentence "NAME has no effect". Without it, the help leaves them out but they are not refused.
        flags_only: a config may still hold them, such as when a flag overrides that part of it.
    """

    patterns: Sequence[str]
    when: str | None = None
    flags_only: bool = False


class Options(Settings):
    """What every command takes. A subclass's docstring is its command's description.

    Attributes:
        required_by_command: settings that only a caller in Python may leave out.
        needs: for a switch, the setting without which it would do nothing.
        more_help: the help's last words, on how to see the flags that it left out.
    """

    positional: ClassVar[tuple[str, ...]] = ()
    required_by_command: ClassVar[tuple[str, ...]] = ()
    needs: ClassVar[dict[str, str]] = {}
    aliases: ClassVar[Aliases] = ()
    headings: ClassVar[Headings] = {}
    more_help: ClassVar[str] = ""

    seed: int = Field(default=0, ge=0, lt=2**32)
    """Seeds every random draw."""

    @classmethod
    def find_config(cls, given: str) -> Path:
        return Path(given)

    @classmethod
    def expanded(cls, keys: dict[str, Any]) -> dict[str, Any]:
        """The keys, with those that their shorthands stand for."""
        return keys

    @model_validator(mode="before")
    @classmethod
    def _expands_shorthands(cls, keys: dict[str, Any]) -> dict[str, Any]:
        return cls.expanded(keys)

    @classmethod
    def has_other_flags(cls, keys: dict[str, Any]) -> bool:
        """Whether these keys bring flags that no field declares. `read` is then given each with a list of its words."""
        return False

    def other_flags(self) -> dict[str, str]:
        """The help's text for each of those, by name."""
        return {}

    def unused(self, flags: set[str]) -> Iterator[Unused]:
        """The table of the settings that do not apply. `flags` names those that did not come from the config.

        The help asks too, before the settings are complete.
        """
        yield from ()

    @classmethod
    def read(cls, config: dict[str, Any], flags: dict[str, Any]) -> Self:
        """The options from a config and from flags, nested or with dotted names. A flag wins, under either name."""
        flags = nested(flags)
        flag_names = set(dict(dotted(flags)))
        overridden = {second for first, second in cls.aliases if first in flag_names}
        overridden |= {first for first, second in cls.aliases if second in flag_names}
        keys = merged(_without(config, overridden), flags)
        given = dict(dotted(keys))
        for first, second in cls.aliases:
            if first in given and second in given and given[first] != given[second]:
                raise UserError(f"{first} and {second} set the same thing: give one of them")
        options = cls.model_validate(keys)
        for switch, needed in cls.needs.items():
            if getattr(options, switch) and not getattr(options, needed):
                raise UserError(f"{switch} has no effect without --{needed}")
        for unused in options.unused(flag_names):
            if unused.when:
                refuse_unused(flag_names if unused.flags_only else given, unused.patterns, unused.when)
        return options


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


class _ReadMapping(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, words: Any, flag: str | None = None) -> None:
        earlier = getattr(namespace, self.dest, {})  # the flag may be repeated
        mapping = earlier | dict(word.split("=", 1) for word in words if "=" in word)
        if len(mapping) < len(earlier) + len(words):
            raise UserError(f"{flag} takes {self.metavar} for each term, with no name twice")
        setattr(namespace, self.dest, mapping)


def kinds_of(annotation: Any) -> list[Any]:
    """The members of a union, without their validators."""
    if get_origin(annotation) is Annotated:
        return kinds_of(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in kinds_of(member)]
    return [annotation]


def _holds_settings(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Settings)


def listed_fields(settings: type[Settings], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """The settings that have a flag, by their dotted names."""
    for name, field in settings.model_fields.items():
        kind = kinds_of(field.annotation)[0]
        if not field.repr:
            continue
        if _holds_settings(kind):
            yield from listed_fields(kind, f"{prefix}{name}.")
        elif get_origin(kind) is not dict or kind in MAPPING_FLAGS:
            yield prefix + (field.alias or name), field


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _description(field: FieldInfo) -> str:
    text = field.description or ""
    if not (field.is_required() or field.default is None or field.default is False):
        text += f" [{field.default}]"
    return text.replace("%", "%%")


def _how_to_read(name: str, field: FieldInfo) -> dict[str, Any]:
    kind = kinds_of(field.annotation)[0]
    if kind is bool:
        return {"action": "store_true" if field.default is False else argparse.BooleanOptionalAction}
    if kind in MAPPING_FLAGS:
        return {"action": _ReadMapping, "metavar": MAPPING_FLAGS[kind], "nargs": "+"}
    if get_origin(kind) is Literal:
        return {"metavar": "|".join(map(str, get_args(kind)))}
    return {"metavar": name.split(".")[-1].upper(), "nargs": "+" if get_origin(kind) in (tuple, list) else None}


def _add_flags(parser: argparse.ArgumentParser, options: type[Options], hidden: Sequence[str] = ()) -> None:
    parser.add_argument("-h", "--help", action="store_true", help="Show the flags that go with those given.")
    if options.more_help:
        parser.add_argument("--help-all", action="store_true", help="Show every flag.")
    parser.add_argument("--config", metavar="FILE.yaml", help="Any of these settings; flags win.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object, and all else on standard error.")
    groups = {heading: parser.add_argument_group(heading) for heading in options.headings}
    for name, field in listed_fields(options):
        if name in options.positional:
            count = "*" if get_origin(field.annotation) is tuple else "?"
            parser.add_argument(name, nargs=count, metavar=name.upper(), help=_description(field))
        elif not _matches(name, hidden):
            fitting = (groups[heading] for heading, patterns in options.headings.items() if _matches(name, patterns))
            group = next(fitting, parser)
            group.add_argument(
                "--" + name.replace("_", "-"), dest=name, help=_description(field), **_how_to_read(name, field)
            )


def _incomplete(kind: type[Settings], keys: dict[str, Any]) -> Any:
    """Settings for the help, in which some may be missing or at odds. A value that cannot be read is left out."""
    values = {}
    for name, field in kind.model_fields.items():
        value, section = keys.get(field.alias or name), kinds_of(field.annotation)[0]
        if _holds_settings(section) and isinstance(value, dict):
            values[name] = _incomplete(section, value)
        elif value is not None:
            with suppress(pydantic.ValidationError):
                values[name] = TypeAdapter(field.rebuild_annotation()).validate_python(value)
    return kind.model_construct(**values)


def _help(command: str, so_far: Options, hidden: Sequence[str]) -> str:
    options = type(so_far)
    usage = " ".join([command, *map(str.upper, options.positional), "[flags]"])
    epilog = options.more_help if hidden else None
    parser = _Parser(
        usage=usage, description=options.__doc__, epilog=epilog, add_help=False, conflict_handler="resolve"
    )
    _add_flags(parser, options, hidden)
    group = parser.add_argument_group("your own game")
    for name, text in so_far.other_flags().items():
        group.add_argument("--" + name.replace("_", "-"), metavar="VALUE", help=text.replace("%", "%%"))
    return parser.format_help()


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


def _parse(
    program: str, commands: Mapping[str, type[Options]], arguments: Sequence[str] | None
) -> tuple[str, Options, bool]:
    """The command, its settings, and whether to print JSON. Asked for help, it prints that and exits."""
    parser = _Parser(prog=program, allow_abbrev=False)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, options in commands.items():
        subparser = subparsers.add_parser(
            name, help=options.__doc__, argument_default=argparse.SUPPRESS, allow_abbrev=False, add_help=False
        )
        _add_flags(subparser, options)

    known, unknown = parser.parse_known_args(arguments)
    command, options = known.command, commands[known.command]
    config = read_config(options.find_config(known.config)) if "config" in known else {}
    for flag in {word.partition("=")[0] for word in unknown}:
        if options.has_other_flags(config | vars(known)) and OTHER_FLAG.fullmatch(flag):
            subparsers.choices[command].add_argument(flag, nargs="*")
    flags = vars(parser.parse_args(arguments))
    as_json = flags.pop("json", False)
    flags = {name: value for name, value in flags.items() if name not in ("command", "config")}
    if "help" in flags or "help_all" in flags:
        so_far = _incomplete(options, options.expanded(merged(config, nested(flags))))
        table = [] if "help_all" in flags else so_far.unused(set(flags))
        hidden = [pattern for unused in table for pattern in unused.patterns]
        print(_help(f"{program} {command}", so_far, hidden), end="")
        parser.exit()
    for name in options.required_by_command:
        if flags.get(name, config.get(name)) is None:
            raise UserError(f"{name} is required")
    return command, options.read(config, flags), as_json


def _stop(status: int, message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)


@_quiet_on_a_closed_pipe()
@naming_flags()
def dispatch(
    program: str,
    commands: Mapping[str, type[Options]],
    run: Callable[[str, Any], dict[str, Any]],
    arguments: Sequence[str] | None,
) -> None:
    """Parses the arguments and calls `run(command, options)`."""
    warnings.formatwarning = lambda message, *_: f"{program}: warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for file names that the terminal's encoding lacks
    try:
        command, settings, as_json = _parse(program, commands, arguments)
        with _all_output_on_stderr() if as_json else nullcontext():
            report = run(command, settings)
    except BrokenPipeError:
        raise
    except (UserError, pydantic.ValidationError, OSError) as error:
        _stop(MISTAKE, f"{program}: error: {one_line(error)}")
    except ModuleNotFoundError as error:
        if error.name not in EXPORT_EXTRA:
            raise
        advice = "install the export extra, with pip install '.[export]' in a checkout"
        if program == "mousehive-pi" and error.name in ("ai_edge_litert", "onnxruntime"):  # the extra adds torch
            advice = f"install it with pip install {error.name.replace('_', '-')}"
        _stop(MISTAKE, f"{program}: error: this needs {error.name}: {advice}")
    except KeyboardInterrupt:
        _stop(INTERRUPTED, f"{program}: interrupted")
    if as_json:
        print(json.dumps(report))
