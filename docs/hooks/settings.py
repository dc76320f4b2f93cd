"""A MkDocs hook that writes the tables of settings.md from the pydantic classes that check those settings."""

import html
from collections.abc import Iterable
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from mousehive.options import COMMANDS
from mousehive.options.game import GAME_FLAGS, GameOptions
from mousehive.options.values import Cluster
from mousehive_core.commands import Options, kinds_of, listed_fields
from mousehive_core.model_spec import ModelConfig
from mousehive_pi.options import LatencyOptions, ServeOptions

MARKER = "<!-- tables -->"
TYPE_NAMES = {int: "integer", float: "number", bool: "true or false", str: "text", tuple: "list", dict: "mapping"}
BOUND_SIGNS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
Fields = Iterable[tuple[str, FieldInfo]]

# Groups that several commands take, each listed once.
SHARED: dict[str, Fields] = {
    "The game": [(name, GameOptions.model_fields[name]) for name in GAME_FLAGS],
    "The network": list(listed_fields(ModelConfig, "model.")),
    "Several hosts": list(listed_fields(Cluster, "cluster.")),
}
PROGRAMS: dict[str, dict[str, type[Options]]] = {
    "mousehive": COMMANDS,
    "mousehive-pi": {"serve": ServeOptions, "latency": LatencyOptions},
}


def _values(field: FieldInfo) -> str:
    kind = kinds_of(field.annotation)[0]
    if get_origin(kind) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(kind))
    bounds = [
        f"{sign}&nbsp;{getattr(constraint, name):,}"
        for constraint in field.metadata
        for name, sign in BOUND_SIGNS.items()
        if hasattr(constraint, name)
    ]
    return ", ".join([TYPE_NAMES.get(get_origin(kind) or kind, kind.__name__.lower()), *bounds])


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default in (None, ()):
        return ""
    return f"`{str(field.default).lower()}`"


def _table(fields: Fields) -> str:
    rows = ["| key | values | default | meaning |", "| --- | --- | --- | --- |"]
    for name, field in fields:
        meaning = html.escape(" ".join((field.description or "").split()), quote=False).replace("|", "&#124;")
        meaning, _, default_in_words = meaning.partition(" [")  # help texts end with it, in brackets
        rows.append(f"| `{name}` | {_values(field)} | {default_in_words[:-1] or _default(field)} | {meaning} |")
    return "\n".join(rows)


def _command(title: str, options: type[Options]) -> str:
    fields = {name: field for name, field in listed_fields(options) if name != "seed"}
    links = []
    for heading, shared in SHARED.items():
        names = dict(shared).keys()
        if names <= fields.keys():
            links.append(f"[{heading.lower()}](#{heading.lower().replace(' ', '-')})")
            fields = {name: field for name, field in fields.items() if name not in names}
    also = f" It also takes the settings of {', '.join(links)}." if links else ""
    return f"## {title}\n\n{options.__doc__}{also}\n\n{_table(fields.items())}"


def on_page_markdown(markdown: str, **_: Any) -> str:
    if MARKER not in markdown:
        return markdown
    sections = [f"## {heading}\n\n{_table(fields)}" for heading, fields in SHARED.items()]
    for program, commands in PROGRAMS.items():
        sections += [_command(f"{program} {name}", options) for name, options in commands.items()]
    return markdown.replace(MARKER, "\n\n".join(sections))
