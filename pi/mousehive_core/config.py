"""Validated settings, and the YAML files that hold them."""

import json
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from mousehive_core.errors import UserError
from mousehive_core.files import local_path, read_text

MAX_CONFIG_BYTES, MAX_NESTING = 65_536, 8
USERS_OWN_NAMES = ("battle_schema", "features"), ("battle_schema", "actions")  # keys below these keep their spelling
LOWER_CASE = BeforeValidator(lambda value: str(value).strip().lower())
LocalPath = Annotated[Path, AfterValidator(local_path)]


class Settings(BaseModel):
    """A frozen group of settings. The string under each field is its help text."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


def _plain(node: yaml.Node, path: tuple[str, ...] = ()) -> Any:
    """Scalars stay text, as flags are, so that one validator reads both."""
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, path) for item in node.value]
    if not isinstance(node, yaml.MappingNode):
        return None if node.tag.endswith(":null") else node.value
    values = {}
    for key, value in node.value:
        name = str(key.value) if path[:2] in USERS_OWN_NAMES else str(key.value).lower().replace("-", "_")
        if name in values:
            raise yaml.MarkedYAMLError(problem=f"'{name}' is given twice", problem_mark=key.start_mark)
        values[name] = _plain(value, (*path, name))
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
        config = {} if root is None else _plain(root)
    except yaml.MarkedYAMLError as error:
        raise UserError(f"{path}, line {error.problem_mark and error.problem_mark.line + 1}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{path}: {error}") from None
    if not isinstance(config, dict):
        raise UserError(f"{path} must hold lines of `key: value`")
    return config


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: merged(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }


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
