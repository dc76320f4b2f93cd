"""The one table of games. A new game is one folder and one row here."""

from collections.abc import Mapping
from dataclasses import replace
from inspect import signature
from pathlib import Path
from typing import Any, TypeVar

import pydantic

import battle_jax.entry
import hive_jax.entry
import mouse_jax.entry
from mousehive_core.errors import UserError, one_line
from policy_jax.entry import Entry
from policy_jax.game import Game
from policy_jax.two_player import FIRST, BoundGame

T = TypeVar("T")

GAMES: dict[str, Entry] = {
    "mouse": replace(mouse_jax.entry.ENTRY, rule_files={}),
    "hive": hive_jax.entry.ENTRY,
    "battle": battle_jax.entry.ENTRY,
    "swarm": hive_jax.entry.SWARM_ENTRY,
}
SHIPPED = sorted(folder.name for folder in (Path(__file__).parent / "checkpoints").iterdir() if folder.is_dir())


def choose(what: str, table: Mapping[str, T], name: str | None) -> T:
    """The named row, or the first."""
    if name is not None and name not in table:
        raise UserError(f"unknown {what} '{name}': choose from {', '.join(table)}")
    return table[name or next(iter(table))]


def change_rules(game: Game, **changes: Any) -> Game:
    """A bound opponent stays, unless the changes describe another."""
    entry = GAMES[game.name]
    for name, value in changes.items():
        if name not in signature(type(game.rules)).parameters:
            raise UserError(f"the {game.name} game has no rule '{name}'")
        if name in entry.rule_files and isinstance(value, str | Path):
            changes[name] = entry.rule_files[name](Path(value))
    try:
        changed: Any = entry.game(replace(game.rules, **changes))
    except pydantic.ValidationError as error:
        raise UserError(one_line(error)) from None
    if not isinstance(game, BoundGame) or (game.side == FIRST and changes.keys() & game.opponent_rules):
        return changed
    if game == game.two_player.one_player(game.side):
        return changed.two_player.one_player(game.side)
    return changed.two_player.bind(game.side, game.opponent)


def make_game(name: str | None = None, rules: str | None = None, **changes: Any) -> Game:
    """A game by name, under a named rule set, with any rules changed: `make_game("hive", hp=150)`."""
    entry = choose("game", GAMES, name)
    return change_rules(entry.game(choose("rule set", entry.rule_sets, rules)), **changes)


def load_game(description: dict[str, Any]) -> Game:
    """The inverse of `describe_game`."""
    return make_game(description["name"], **description["rules"])
