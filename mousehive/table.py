"""The one table of games. A new game is one folder and one row here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import battle_jax
import battle_jax.render
import hive_jax
import hive_jax.render
import mouse_jax
import mouse_jax.features
import mouse_jax.render
from mousehive_core.errors import UserError
from policy_jax import Game, Policy
from policy_jax.game import SearchConfig
from policy_jax.render.viewing import View

T = TypeVar("T")


def _no_view(game: Game) -> View:
    raise UserError(f"the {game.name} game has no view to draw it with")


@dataclass(frozen=True)
class Entry:
    """One game. Its first rule set is the default, and so is its first policy unless it names another.

    Attributes:
        policies: each is called with the game, and with any settings that it names.
        checkpoints: the shipped model for each rule set that has one.
        lookahead: how `transformer+search` searches.
        rule_files: how to read the rules that users give as files.
    """

    game: Callable[[Any], Game]
    rule_sets: dict[str, Any]
    policies: dict[str, Callable[..., Policy]]
    view: Callable[[Any], View] = _no_view
    checkpoints: dict[str, str] = field(default_factory=dict)
    lookahead: SearchConfig = field(default_factory=SearchConfig)
    rule_files: dict[str, Callable[[Path], Any]] = field(default_factory=dict)
    default_policy: str | None = None


GAMES = {
    "mouse": Entry(
        game=mouse_jax.MouseGame,
        rule_sets=mouse_jax.rules.RULE_SETS,
        policies={
            "planner": mouse_jax.planner,
            "blind-planner": mouse_jax.blind_planner,
            "running-max": mouse_jax.running_max,
            "random": mouse_jax.random_player,
        },
        view=mouse_jax.render.MouseView,
        checkpoints={"standard": "mouse", "original": "mouse-original"},
        lookahead=SearchConfig(
            candidates=4,
            futures=32,
            blind=False,
            prior_weight=0.015,
            privileged_features=mouse_jax.features.privileged_features,
        ),
        rule_files={"maze": mouse_jax.Maze.load},
    ),
    "hive": Entry(
        game=hive_jax.HiveGame,
        rule_sets={"random": hive_jax.RANDOM_MAPS, "fixed": hive_jax.FIXED_MAP},
        policies={"minimax": hive_jax.minimax, "random": hive_jax.random_player},
        view=hive_jax.render.HiveView,
        checkpoints={"random": "hive"},
        lookahead=SearchConfig(candidates=2, futures=1, prior_weight=0.03, depth=6),
        rule_files={"map": hive_jax.Map.load},
    ),
    "battle": Entry(
        game=battle_jax.BattleGame,
        rule_sets={"standard": battle_jax.Rules()},
        policies={"tactician": battle_jax.tactician, "random": battle_jax.random_player},
        view=battle_jax.render.BattleView,
        checkpoints={"standard": "battle"},
        lookahead=SearchConfig(futures=16, prior_weight=0.02),
        default_policy="battle",
    ),
}
SHIPPED = [name for entry in GAMES.values() for name in entry.checkpoints.values()]


def choose(what: str, table: Mapping[str, T], name: str | None) -> T:
    """The named row, or the first."""
    if name is not None and name not in table:
        raise UserError(f"unknown {what} '{name}': choose from {', '.join(table)}")
    return table[name or next(iter(table))]


def change_rules(game: Game, **changes: Any) -> Game:
    entry = GAMES[game.name]
    for name, value in changes.items():
        if name not in {rule.name for rule in fields(game.rules)}:
            raise UserError(f"the {game.name} game has no rule '{name}'")
        if name in entry.rule_files and isinstance(value, str | Path):
            changes[name] = entry.rule_files[name](Path(value))
    return entry.game(replace(game.rules, **changes))


def make_game(name: str | None = None, rules: str | None = None, **changes: Any) -> Game:
    """A game by name, under a named rule set, with any rules changed: `make_game("hive", hp=150)`."""
    entry = choose("game", GAMES, name)
    return change_rules(entry.game(choose("rule set", entry.rule_sets, rules)), **changes)


def load_game(description: dict[str, Any]) -> Game:
    """The inverse of `describe_game`."""
    return make_game(description["name"], **description["rules"])
