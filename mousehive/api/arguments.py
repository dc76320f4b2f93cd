"""Reads a function's arguments as a command reads its config and flags, with the same checks."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from mousehive.loading.names import as_text
from mousehive.options.game import GAME_FLAGS, GameOptions
from mousehive.table import rule_types
from mousehive_core.commands import Options, refuse_unused
from mousehive_core.config import dotted, nested, read_config
from mousehive_core.errors import UserError, one_line, user_errors
from policy_jax import Game, devices
from policy_jax.game import check_is_game

Config: TypeAlias = str | Path | Mapping[str, Any] | None
"""A shipped config's name, a YAML file, or the keys themselves."""

NAMES_OR_PATHS = "source", "start", "policy", "teacher"
T = TypeVar("T", bound=Options)


def _plain(value: Any, key: str = "") -> Any:
    """A value of Python's as a config could hold it."""
    if isinstance(value, Mapping):
        return {name: _plain(part, name) for name, part in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return as_text(Path(value)) if key in NAMES_OR_PATHS else Path(value)
    return value


def config_keys(kind: type[Options], config: Config) -> dict[str, Any]:
    if config is None or isinstance(config, Mapping):
        return _plain(config or {})
    if not isinstance(config, str | Path):
        raise UserError(f"a config is a name, a path or a dict, not a {type(config).__name__}")
    try:
        return read_config(kind.find_config(config) if isinstance(config, str) else config)
    except OSError as error:
        raise UserError(f"cannot read the config {one_line(error)}") from error


def read_options(kind: type[T], config: Config, changes: dict[str, Any], replaces_model: bool = False) -> T:
    """`changes` win over the config, as flags do. With `replaces_model`, the caller has a network of their own."""
    devices.use_all_cores()
    keys, flags = config_keys(kind, config), _plain(nested(changes))
    if replaces_model:
        keys.pop("model", None)
        refuse_unused(dict(dotted(flags)), ["model.*"], "beside network, which takes the model's place")
    with user_errors():
        options = kind.read(keys, flags)
    if getattr(options, "cluster", None):
        raise UserError("cluster is for the commands: in Python, call policy_jax.hosts.join first")
    return options


def take_game(kind: type[GameOptions], config: Config, changes: dict[str, Any]) -> tuple[Game | None, Config]:
    """Takes a game object out of `changes`. It replaces all that the config says of the game and its rules."""
    if isinstance(changes.get("game"), str | None):
        return None, config
    if changes.get("rules"):
        raise UserError("rules has no effect beside a game that is already made: give its name, or change its rules")
    keys = {key: value for key, value in config_keys(kind, config).items() if key not in GAME_FLAGS}
    game = changes.pop("game")
    check_is_game(game)
    own_rules = [name for name in changes if name in rule_types(game.rules) and not kind.is_setting(name)]
    if own_rules:
        changes["rule"] = changes.get("rule", {}) | {name: changes.pop(name) for name in own_rules}
    return game, keys


def resuming(options: T) -> T:
    """In Python a folder's earlier run goes on, unless the caller says otherwise."""
    if "resume" in options.model_fields_set:
        return options
    return options.model_copy(update={"resume": getattr(options, "out", None) is not None})


def given(**arguments: Any) -> dict[str, Any]:
    """The arguments that are not None, so that the others are left to the config."""
    return {name: value for name, value in arguments.items() if value is not None}
