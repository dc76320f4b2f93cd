"""Validated settings, and the YAML files that hold them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from mousehive_core.errors import UserError
from mousehive_core.files import local_path, read_text

MAX_CONFIG_BYTES, MAX_NESTING = 65_536, 8
USERS_OWN_NAMES = ("battle_schema", "features"), ("battle_schema", "actions")  # keys below these keep their spelling
WHOLE_VALUES = "reward", "battle_schema", "sweep"  # mappings that are one value, and not a section of settings
LOWER_CASE = BeforeValidator(lambda value: str(value).strip().lower())
LocalPath = Annotated[Path, AfterValidator(local_path)]


class Settings(BaseModel):
    """A frozen group of settings. The string under each field is its help text."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


def _node_value(node: yaml.Node, path: tuple[str, ...] = ()) -> Any:
    """Scalars stay text, as flags are, so that one validator reads both."""
    if isinstance(node, yaml.SequenceNode):
        return [_node_value(item, path) for item in node.value]
    if not isinstance(node, yaml.MappingNode):
        return None if node.tag.endswith(":null") else node.value
    values = {}
    for key, value in node.value:
        name = str(key.value) if path[:2] in USERS_OWN_NAMES else str(key.value).lower().replace("-", "_")
        if name in values:
            raise yaml.MarkedYAMLError(problem=f"'{name}' is given twice", problem_mark=key.start_mark)
        values[name] = _node_value(value, (*path, name))
    return values


def read_config(path: str | Path) -> dict[str, Any]:
    """A YAML file's keys and values. Keys may be in any letter case, with `-` or `_`."""
    text, depth = read_text(path, MAX_CONFIG_BYTES), 0
    try:
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING or isinstance(event, yaml.AliasEvent):
                problem = f"a config may nest {MAX_NESTING} levels deep, and may not use aliases"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]
        root = yaml.compose(text, yaml.SafeLoader)
        config = {} if root is None else _node_value(root)
    except yaml.MarkedYAMLError as error:
        raise UserError(f"{path}, line {error.problem_mark and error.problem_mark.line + 1}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{path}: {error}") from None
    if not isinstance(config, dict):
        raise UserError(f"{path} must hold lines of `key: value`")
    return config


def _is_section(key: str, value: Any) -> bool:
    return isinstance(value, dict) and key not in WHOLE_VALUES


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A section is changed key by key. Any other value is replaced, and so is a reward or a schema."""
    return base | {
        key: merged(base[key], value) if _is_section(key, value) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }


def dotted(keys: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values that are not None, each with a name such as `model.type`."""
    for key, value in keys.items():
        if _is_section(key, value):
            yield from dotted(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value


def nested(flags: dict[str, Any]) -> dict[str, Any]:
    """`{"model.type": "mlp"}` becomes `{"model": {"type": "mlp"}}`."""
    keys: dict[str, Any] = {}
    for name, value in flags.items():
        *sections, key = name.split(".")
        if set(sections) & set(WHOLE_VALUES):
            raise UserError(f"{name} is part of one value: give the whole mapping")
        for section in reversed(sections):
            key, value = section, {key: value}
        keys = merged(keys, {key: value})
    return keys


def differences(old: Any, new: Any, name: str = "", ignore: tuple[str, ...] = ()) -> list[str]:
    """Says how two pieces of JSON data differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            line
            for key in old | new
            if key not in ignore
            for line in differences(old.get(key), new.get(key), key, ignore)
        ]
    old, new = json.dumps(old), json.dumps(new)
    return [] if old == new else [f"{name} is {old:.40}, not {new:.40}" if old[:40] != new[:40] else f"{name} differs"]
