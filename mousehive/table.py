"""The table of games, and the games that users bring as `file.py:name`. A new built-in game is one row here."""

from collections.abc import Mapping
from dataclasses import InitVar, fields, replace
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

from pydantic import ConfigDict, create_model
from pydantic.dataclasses import is_pydantic_dataclass

import battle_jax.entry
import hive_jax.entry
import mouse_jax.entry
from mouse_jax.maze_sources import MazeFunction, MazeSource
from mousehive.importing import import_object, names_code
from mousehive_core.errors import UserError, one_line, user_errors
from policy_jax.entry import Entry, Target
from policy_jax.game import Game, every_rule
from policy_jax.plain_entry import plain_entry
from policy_jax.two_player import FIRST, TwoPlayerGame, other_game

T = TypeVar("T")

GAMES: dict[str, Entry] = {
    "mouse": mouse_jax.entry.ENTRY,
    "hive": hive_jax.entry.ENTRY,
    "battle": battle_jax.entry.ENTRY,
    "swarm": hive_jax.entry.SWARM_ENTRY,
}
_imported_entries: dict[tuple[str, str], Entry] = {}  # by their games' names and classes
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
    """A variant has the policies and the view of the game whose name it keeps, unless it came with its own entry."""
    return _imported_entries.get((game.name, game.class_name)) or GAMES.get(game.name) or plain_entry(game)


def find_entry(name: str | None) -> Entry:
    """A row of the table, or the entry of `file.py:name`, which is imported: so the name must come from the user."""
    if name is None or not names_code(name):
        if name and name not in GAMES:
            raise UserError(f"unknown game '{name}': choose from {', '.join(GAMES)}, or give your own as FILE.py:NAME")
        return choose("game", GAMES, name)
    found, _ = import_object(name, "game")
    if isinstance(found, Entry):
        game = found.game(choose("rule set", found.rule_sets, None))
        _imported_entries[game.name, game.class_name] = found
        return found
    game = _as_game(found, name)
    entry, plain = entry_of(game), plain_entry(game)
    rule_sets = {name: rules for name, rules in entry.rule_sets.items() if type(rules) is type(game.rules)}
    return replace(entry, game=plain.game, rule_sets=plain.rule_sets | rule_sets)


def _as_game(found: Any, name: str) -> Game:
    if callable(found):
        try:
            found = found()
        except TypeError as error:
            raise UserError(f"cannot make the game '{name}' without arguments: {one_line(error)}") from error
    if isinstance(found, TwoPlayerGame):
        return found.one_player(FIRST)
    if not isinstance(found, Game):
        raise UserError(f"'{name}' gives a {type(found).__name__}, and not a Game, a TwoPlayerGame or an Entry")
    return found


def rule_types(rules: Any) -> dict[str, Any]:
    """The annotation of each rule that can be changed."""
    hints = get_type_hints(type(rules), include_extras=True)
    init_only = {name: kind.type for name, kind in hints.items() if isinstance(kind, InitVar)}
    return {rule.name: hints[rule.name] for rule in fields(rules) if rule.init} | init_only


def _with_changes(game: Game, changes: dict[str, Any]) -> Game:
    """It imports nothing, so the changes may come from a stored file."""
    if not changes:
        return game
    files, kinds = entry_of(game).rule_files, rule_types(game.rules)
    for name, value in changes.items():
        if name not in kinds:
            raise UserError(f"the {game.name} game has no rule '{name}'")
        if name in files and isinstance(value, str | Path):
            changes = changes | {name: files[name](Path(value))}
    with user_errors():
        if not is_pydantic_dataclass(type(game.rules)):  # which would check and convert the values itself
            changed: Any = {name: (kinds[name], ...) for name in changes if changes[name] != getattr(game.rules, name)}
            checker = create_model("Rules", __config__=ConfigDict(arbitrary_types_allowed=True), **changed)
            changes = dict(checker(**changes))
        return game.with_rules(replace(game.rules, **changes))


def _imported_mazes(given: Any) -> Any:
    """What `file.py:function` names. Anything else is left to the rules."""
    name = given[0] if isinstance(given, list | tuple) and len(given) == 1 else given
    if not names_code(name):
        return given
    found, _ = import_object(name, "maze function")
    if isinstance(found, MazeSource) or not callable(found):
        return found
    # Without its folder, so that a run still resumes when its project has moved.
    source, _, function = name.rpartition(":")
    return MazeFunction.of(found, f"{Path(source).name.removesuffix('.py')}:{function}")


def change_rules(game: Game, **changes: Any) -> Game:
    """The game keeps its class and its wrappers. A bound opponent stays, unless the changes describe another."""
    if "maze" in changes and isinstance(game.rules, mouse_jax.Rules):
        changes["maze"] = _imported_mazes(changes["maze"])
    return _with_changes(game, changes)


def make_game(name: str | None = None, rules: str | None = None, **changes: Any) -> Game:
    """A game by name or as `file.py:name`, under a named rule set, with rules changed: `make_game("hive", hp=150)`."""
    entry = find_entry(name)
    return change_rules(entry.game(choose("rule set", entry.rule_sets, rules)), **changes)


def stock_game(description: dict[str, Any]) -> Game:
    """The table's game of the name and rules that `describe_game` gave, whatever class that was."""
    entry = choose("game", GAMES, description["name"])
    return _with_changes(entry.game(choose("rule set", entry.rule_sets, None)), description["rules"])


def with_stored_rules(game: Game, stored: dict[str, Any]) -> Game:
    """The game under rules that `describe_game` gave. Those that are the same stay, with any code that they hold."""
    rules, stored = every_rule(game), every_rule(game, stored)
    return _with_changes(game, {rule: value for rule, value in stored.items() if rules.get(rule, value) != value})


def own_game(name: str, saved: dict[str, Any] | None = None) -> Game:
    """The game `file.py:name`, for work whose game was described as `saved`.

    It takes that work's side. A class or an entry takes the rules that it had there too; a made game keeps its own.
    """
    game = make_game(name)
    if saved is None:
        return game
    if game.two_player and game.name != saved["name"] == other_game(game).name:
        game = game.other_side()
    is_made = not isinstance(import_object(name, "game")[0], type | Entry)
    if is_made or (saved["name"], saved.get("class")) != (game.name, game.class_name):
        return game
    return with_stored_rules(game, saved["rules"])


def check_not_variant(description: dict[str, Any], game: Game, source: str | Path) -> None:
    """What was saved from a subclass or a wrapper must not pass for the table's game of that name."""
    if description.get("class", game.class_name) != game.class_name:
        raise UserError(
            f"{source} was made in the game {description['class']}, and loading never imports code: "
            "give the game to play",
            in_a_command=", as --game FILE.py:NAME",
        )
