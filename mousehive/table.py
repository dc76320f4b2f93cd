"""The one table of games. A new game is one folder and one row here."""

from collections.abc import Mapping
from dataclasses import replace
from inspect import signature
from pathlib import Path
from typing import Any, TypeVar

import battle_jax.entry
import hive_jax.entry
import mouse_jax.entry
from mousehive_core.errors import UserError, user_errors
from policy_jax.entry import Entry, Target
from policy_jax.game import Game

T = TypeVar("T")

GAMES: dict[str, Entry] = {
    "mouse": mouse_jax.entry.ENTRY,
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


def targets() -> dict[str, Target]:
    """What `evolve` can tune, beside a network. A game that is added to the table later brings its targets too."""
    return {name: target for entry in GAMES.values() for name, target in entry.targets.items()}


def entry_of(game: Game) -> Entry:
    """A game with no row in the table has no built-in policies, and the defaults for everything else."""
    return GAMES.get(game.name) or Entry(game.with_rules, {"its own": game.rules}, policies={})


def change_rules(game: Game, **changes: Any) -> Game:
    """The game keeps its class and its wrappers. A bound opponent stays, unless the changes describe another."""
    files = entry_of(game).rule_files
    for name, value in changes.items():
        if name not in signature(type(game.rules)).parameters:
            raise UserError(f"the {game.name} game has no rule '{name}'")
        if name in files and isinstance(value, str | Path):
            changes[name] = files[name](Path(value))
    with user_errors():
        return game.with_rules(replace(game.rules, **changes)) if changes else game


def make_game(name: str | None = None, rules: str | None = None, **changes: Any) -> Game:
    """A game by name, under a named rule set, with any rules changed: `make_game("hive", hp=150)`."""
    entry = choose("game", GAMES, name)
    return change_rules(entry.game(choose("rule set", entry.rule_sets, rules)), **changes)


def stock_game(description: dict[str, Any]) -> Game:
    """The table's game of the name and rules that `describe_game` gave, whatever class that was."""
    return make_game(description["name"], **description["rules"])


def check_not_variant(description: dict[str, Any], game: Game, source: str | Path) -> None:
    """What was saved from a subclass or a wrapper must not pass for the table's game of that name."""
    if description.get("class", game.class_name) != game.class_name:
        raise UserError(
            f"{source} was made in the game {description['class']}, and loading never imports code: "
            "give the game to play"
        )
