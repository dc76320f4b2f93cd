"""The games, rules and policies that the page may choose from. No other name that it sends is ever opened.

A choice becomes a game and a policy by the code that `rollout` uses for its flags.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from hive_jax.maps import DEFAULT_MAP
from hive_jax.rules import Rules as HiveRules
from mouse_jax.generators import MazeGenerator
from mouse_jax.maze import Maze
from mousehive.api.ui.editors import EDITORS, editor_of
from mousehive.api.ui.requests import DRAWN, MAZE_SETTINGS, RANGES, Setup
from mousehive.loading.names import BUILT_IN, SEARCH, built_in_name
from mousehive.loading.policies import game_and_policy, game_from, load_policy
from mousehive.options import UiOptions
from mousehive.options.game import GameOptions, PlayerOptions
from mousehive.table import GAMES, change_rules, choose, entry_of
from mousehive_core.errors import UserError, user_errors
from policy_jax import Game, Policy, Purpose
from policy_jax.entry import Entry
from policy_jax.evaluation.episodes import EpisodeState, new_episodes
from policy_jax.game import every_rule
from policy_jax.policy import Act, as_policy
from policy_jax.randomness import root_key
from policy_jax.render.viewing import View, check_view
from policy_jax.two_player import other_game

NETWORK = "transformer"

Source: TypeAlias = str | Policy | Act
"""A policy, or what `load_policy` takes."""


@dataclass(frozen=True, eq=False)
class Match:
    """A game that is ready to play.

    Attributes:
        opener: the game that was asked for, which makes the openings.
        game: one that plays on from them in the same way, and whose compiled programs other boards share.
        own_rules: those that a policy brought with it, in words, where they are not the default.
    """

    opener: Game
    game: Game
    view: View
    own_rules: list[str]

    def openings(self, seed: int, indices: Int[np.ndarray, " games"]) -> EpisodeState:
        """Those of `rollout`."""
        return new_episodes(self.opener, root_key(seed, Purpose.EVALUATION), jnp.asarray(indices.astype(np.int32)))


def _built_in_policies(entry: Entry) -> dict[str, Source]:
    networks = [NETWORK, NETWORK + SEARCH, *entry.checkpoints.values()] if entry.checkpoints else []
    return {name: BUILT_IN + name for name in (*networks, *entry.policies)}


def _load(source: Source, game: Game) -> Policy:
    return load_policy(source, game) if isinstance(source, str) else as_policy(game, source)


def _saved_game(source: Source) -> Game | None:
    """The game that a policy was made for, if it says."""
    game = getattr(load_policy(source) if isinstance(source, str) else source, "game", None)
    if isinstance(source, str) and game and game.two_player and other_game(game).name != game.name:
        with suppress(UserError):  # evolved weights of the swarm are saved with the hero's game
            return _load(source, other_game(game)).game
    return game


def _without_map(game: Game) -> Game:
    """A hive's state holds its map, so after the opening only the number of monsters counts."""
    count = len(game.rules.layout.monsters)
    starts = None if count == len(DEFAULT_MAP.monsters) else tuple((9, column) for column in range(count))
    return change_rules(game, map=None, monsters=starts)


def _rule_text(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return f"{name} {'on' if value else 'off'}"
    return f"{name} {value}" if isinstance(value, int | float) else f"its own {name}"


def _rules_unlike(game: Game, usual: Game) -> list[str]:
    rules, usual_rules = every_rule(game), every_rule(usual)
    return [
        _rule_text(name.replace("_", " "), value) for name, value in rules.items() if value != usual_rules.get(name)
    ]


class Catalogue:
    """Holds the built-in games and policies, and the user's own.

    Args:
        options: what the page opens on.
        policies: the user's own, by name. Each is offered in its own game, and as an opponent in the other side's.
        game: one that is already made. It takes the place of the table's game of its name.
        view: makes a view of the game that the page opens on, in place of the table's.
    """

    def __init__(
        self,
        options: UiOptions,
        policies: Mapping[str, Source] | None = None,
        game: Game | None = None,
        view: Callable[[Game], View] | None = None,
    ) -> None:
        self.own = dict(policies or {}) | {name: name for name in options.policy or ()}
        self.games: dict[str, str | Game] = {name: name for name in GAMES}  # each as `--game` names it, or made
        self.policies = {name: _built_in_policies(entry) for name, entry in GAMES.items()}
        self.boards: dict[str, dict[str, Any]] = {}  # mazes that an address cannot hold, by game and name
        self._given = game
        self._load = lru_cache(maxsize=64)(_load)
        self._usual_game = lru_cache(maxsize=64)(self._find_usual_game)
        self._own_game = lru_cache(maxsize=64)(self._find_own_game)
        self._match = lru_cache(maxsize=64)(self._new_match)

        named = game or options.game
        first = chosen = self._add_game(named) if named else None
        for name, source in self.own.items():
            found = self._add_policy(name, source, chosen, first)
            first = first or found
        if options.opponent and not first:
            first = other_game(self._usual_game(self._add_policy(options.opponent, options.opponent))).name
        first = first or next(iter(GAMES))
        self._views = {first: view} if view else {}
        self._opponents = {first: {options.opponent: options.opponent}} if options.opponent else {}
        self.opening = self._opening(options, first)

    def _add_game(self, game: str | Game) -> str:
        """Returns its name. A game of the user's own brings its other side, if that has another name."""
        if game in GAMES:
            return str(game)
        made = game if isinstance(game, Game) else game_from(GameOptions(game=game))
        for side in (other_game(made), made) if made.two_player else (made,):
            self.games[side.name] = game if side is made else side
            self.policies[side.name] = _built_in_policies(entry_of(side))
        return made.name

    def _add_policy(self, name: str, source: Source, chosen: str | None = None, first: str | None = None) -> str:
        """Returns its game: the one that it was made for, or else `first`. `chosen` is the one that the user named."""
        try:
            saved = _saved_game(source)
        except UserError:  # only the user can name the code that it was made in
            if not chosen:
                raise
            saved = self._own_game(chosen, source)
        if saved:
            game = saved.name if saved.name in self.games else self._add_game(saved)
        else:
            owners = [game for game, entry in GAMES.items() if built_in_name(str(source), entry.policies)]
            game = owners[0] if owners and first not in owners else first or next(iter(GAMES))
        self._load(source, self._own_game(game, source))  # so that a mistake is named before the page opens
        self.policies[game][name] = source
        return game

    def _opening(self, options: UiOptions, game: str) -> dict[str, Any]:
        """The flags as the fields of an address."""
        offered = self.policies[game]
        policy = next((name for name in self.own if name in offered), next(iter(offered)))
        fields = options.model_dump(include={"rules", "opponent", *MAZE_SETTINGS}, exclude_none=True)
        if options.maze:
            flags = GameOptions(**options.maze_rules)
            maze = game_from(flags, self._usual_game(game)).rules.maze
            if isinstance(maze, Maze):
                fields |= {"board": DRAWN, "drawing": "/".join(maze.rows)}
            elif isinstance(maze, MazeGenerator):
                fields["board"] = maze.name
            else:
                fields["board"] = " ".join(options.maze)
                self.boards[game] = {fields["board"]: maze}
        if fields:
            with user_errors():
                self.match(Setup(game=game, rules_of=policy, **fields))  # which refuses what `rollout` would
        return fields | {"game": game, "policy": policy, "seed": options.seed}

    def describe(self) -> dict[str, Any]:
        games = {name: self._describe(name) for name in self.games}
        return {"opening": self.opening, "games": games, "ranges": RANGES}

    def _describe(self, name: str) -> dict[str, Any]:
        game, editor, offered = self._usual_game(name), EDITORS.get(name), self.policies[name]
        return {
            "policies": list(offered),
            "own": [policy for policy in offered if policy in self.own],
            "scripted": list(entry_of(game).policies),
            "rated": [policy for policy in offered if policy != NETWORK],  # which stands for one of the others
            "rules": self._rule_sets(name),
            "opponents": list(self._opponents_in(game)),
            "board": editor and editor.noun,
            "generators": editor.generators_in_play if editor else [],
            "boards": list(self.boards.get(name, ())),
        }

    def _find_usual_game(self, name: str, rules: str | None = None) -> Game:
        game = choose("game", self.games, name)
        return game if isinstance(game, Game) else game_from(GameOptions(game=game, rules=rules))

    def _rule_sets(self, name: str) -> list[str]:
        return [] if isinstance(self.games[name], Game) else list(entry_of(self._usual_game(name)).rule_sets)

    def _find_own_game(self, name: str, source: Source) -> Game:
        """The game that a policy plays when nothing else is chosen."""
        game = self.games[name]
        if isinstance(source, str):
            return game if isinstance(game, Game) else game_and_policy(PlayerOptions(game=game, policy=source))[0]
        own = getattr(source, "game", None)
        return own if own and own.name == name and game is not self._given else self._usual_game(name)

    def _opponents_in(self, game: Game) -> dict[str, Source]:
        if not game.two_player:
            return {}
        return self.policies.get(other_game(game).name, {}) | self._opponents.get(game.name, {})

    def _source(self, game: str, policy: str) -> Source:
        return choose(f"{game} policy", choose("game", self.policies, game), policy)

    def match(self, setup: Setup, policy: str = "") -> Match:
        """The game in which `policy`, or else a person, plays."""
        # A search of the swarm imagines unexplored cells from the rules' map, and a user's code may read any rule.
        own = self.own | self._opponents.get(setup.game, {})
        is_own = self.games.get(setup.game) != setup.game or any(
            name in own for name in (policy, setup.opponent, setup.rules or setup.rules_of)
        )
        swarm = policy if setup.game == "swarm" else setup.opponent
        return self._match(setup, is_own or swarm.endswith(SEARCH))

    def player(self, setup: Setup, policy: str, brings_rules: bool = True) -> tuple[Match, Policy]:
        """As in a rollout, a policy brings the rules that it was made under, unless others are chosen."""
        source = self._source(setup.game, policy)
        if brings_rules and not setup.rules_of:
            setup = setup.model_copy(update={"rules_of": policy})
        match = self.match(setup, policy)
        return match, self._load(source, match.game)

    def _new_match(self, setup: Setup, reads_the_map: bool) -> Match:
        usual = self._usual_game(setup.game)
        rule_sets = dict.fromkeys(self._rule_sets(setup.game))
        if setup.rules:
            choose("rules", rule_sets | self.policies[setup.game], setup.rules)
        lender = "" if setup.rules in rule_sets else setup.rules or setup.rules_of
        if not lender:
            game, own_rules = self._on_board(self._usual_game(setup.game, setup.rules or None), setup), []
        else:
            game = self._on_board(self._own_game(setup.game, self._source(setup.game, lender)), setup)
            own_rules = _rules_unlike(game, self._on_board(usual, setup) if setup.board else usual)
        shared = _without_map(game) if isinstance(game.rules, HiveRules) and not reads_the_map else game
        game, shared = self._against(game, setup.opponent), self._against(shared, setup.opponent)
        return Match(game, shared, self._view(shared), own_rules)

    def _on_board(self, game: Game, setup: Setup) -> Game:
        changes = setup.model_dump(include=set(MAZE_SETTINGS), exclude_none=True)
        if setup.board:
            editor = editor_of(setup.game)
            boards = {name: name for name in (DRAWN, *editor.generators_in_play)} | self.boards.get(setup.game, {})
            maze = choose("board", boards, setup.board)
            changes |= editor.rules_for(setup.drawing.replace("/", "\n")) if maze == DRAWN else {"maze": maze}
        return change_rules(game, **changes)

    def _against(self, game: Game, opponent: str) -> Game:
        if not opponent:
            return game
        other = other_game(game)
        return game.against(self._load(choose(f"{other.name} policy", self._opponents_in(game), opponent), other))

    def _view(self, game: Game) -> View:
        view = self._views.get(game.name, entry_of(game).view)(game)
        check_view(view)
        return view
