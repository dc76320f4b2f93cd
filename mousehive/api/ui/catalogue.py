"""The games, rules and policies that the page may choose from. No other name that it sends is ever opened."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from hive_jax.game import HiveGame
from hive_jax.maps import DEFAULT_MAP
from hive_jax.rules import Rules as HiveRules
from mousehive.api.ui.editors import EDITORS, editor_of
from mousehive.api.ui.requests import DRAWN, Setup
from mousehive.loading.names import BUILT_IN, SEARCH, built_in_name
from mousehive.loading.policies import SWARM, load_policy
from mousehive.table import GAMES, change_rules, choose, make_game
from mousehive_core.errors import UserError
from policy_jax import Game, Policy, Purpose
from policy_jax.evaluation.episodes import EpisodeState, new_episodes
from policy_jax.randomness import root_key
from policy_jax.render.viewing import View
from policy_jax.two_player import other_game

NETWORK = "transformer"


@dataclass(frozen=True, eq=False)
class Match:
    """A game that is ready to play.

    Attributes:
        opener: the game that was asked for, which makes the openings.
        game: one that plays on from them in the same way, and whose compiled programs other boards share.
    """

    opener: Game
    game: Game
    view: View

    def openings(self, seed: int, indices: Int[np.ndarray, " games"]) -> EpisodeState:
        """Those of `rollout`."""
        return new_episodes(self.opener, root_key(seed, Purpose.EVALUATION), jnp.asarray(indices.astype(np.int32)))


def _built_in_policies(game: str) -> list[str]:
    entry = GAMES[game]
    if not entry.checkpoints:
        return list(entry.policies)
    # A rule set's own model is what `transformer` means under those rules.
    others = [name for purpose, name in entry.checkpoints.items() if purpose not in entry.rule_sets]
    return [NETWORK, NETWORK + SEARCH, *others, *entry.policies]


def _saved_game(name: str) -> Game | None:
    """The game that a policy was made for, if it says."""
    game = load_policy(name).game
    if isinstance(game, HiveGame):
        with suppress(UserError):  # evolved weights of the swarm are saved with the hero's game
            return load_policy(name, _opposite_game(game)).game
    return game


def _opposite_game(game: Game) -> Game | None:
    return other_game(game) if game.two_player else None


def _without_map(game: Game) -> Game:
    """A hive's state holds its map, so after the opening only the number of monsters counts."""
    count = len(game.rules.layout.monsters)
    starts = None if count == len(DEFAULT_MAP.monsters) else tuple((9, column) for column in range(count))
    return GAMES[game.name].game(replace(game.rules, map=None, monsters=starts))


class Catalogue:
    """Holds the built-in policies and those in `named`. The page opens on the first of these, `game` and `seed`.

    `maze_rules` change the mouse's own rule sets and those of saved policies alike, as they do in a rollout.
    """

    def __init__(
        self, named: Sequence[str] = (), game: str | None = None, seed: int = 0, maze_rules: dict | None = None
    ) -> None:
        choose("game", GAMES, game)
        self.policies = {name: {policy: BUILT_IN + policy for policy in _built_in_policies(name)} for name in GAMES}
        self.rules = {name: dict(entry.rule_sets) for name, entry in GAMES.items()}
        self.named = tuple(named)
        games = [self._add(name, game or next(iter(GAMES))) for name in named]
        game = game or next(iter(games), next(iter(GAMES)))
        if maze_rules:
            for name, rules in self.rules[game].items():
                self.rules[game][name] = change_rules(GAMES[game].game(rules), **maze_rules).rules
        first = named[games.index(game)] if game in games else next(iter(self.policies[game]))
        self.opening = {"game": game, "policy": first, "seed": seed}
        self._match = lru_cache(maxsize=32)(self._new_match)
        self._policy = lru_cache(maxsize=32)(load_policy)

    def _add(self, name: str, default_game: str) -> str:
        """Offers a policy, and any rules of its own. Returns the name of its game."""
        saved = _saved_game(name)
        if saved is None:
            owners = [game for game in GAMES if built_in_name(name, GAMES[game].policies)]
            saved = make_game(default_game if default_game in owners or not owners else owners[0])
            load_policy(name, saved)
        self.policies[saved.name][name] = name
        if saved.rules != make_game(saved.name).rules:
            self.rules[saved.name][name] = saved.rules
        return saved.name

    def describe(self) -> dict[str, Any]:
        return {"opening": self.opening, "games": {name: self._describe(name) for name in GAMES}}

    def _describe(self, name: str) -> dict[str, Any]:
        game = make_game(name)
        other, editor = _opposite_game(game), EDITORS.get(name)
        return {
            "policies": list(self.policies[name]),
            "scripted": list(GAMES[name].policies),
            "rules": list(self.rules[name]),
            "own_rules": [policy for policy in self.named if policy in self.rules[name]],
            "opponents": list(self.policies[other.name]) if other else [],
            "board": editor and editor.noun,
            "generators": editor.generators_in_play if editor else [],
        }

    def _load(self, name: str, game: Game) -> Policy:
        return self._policy(choose(f"{game.name} policy", self.policies[game.name], name), game)

    def match(self, setup: Setup, policy: str = "") -> Match:
        """The game in which `policy`, or else a person, plays."""
        return self._match(setup, self._reads_the_map(setup.game, policy))

    def player(self, setup: Setup, policy: str) -> tuple[Match, Policy]:
        match = self.match(setup, policy)
        return match, self._load(policy, match.game)

    def _reads_the_map(self, game: str, policy: str) -> bool:
        """The swarm's search imagines unexplored cells from the rules' map, and a user's policy may read any rule."""
        return policy in self.named or (game == SWARM and policy.endswith(SEARCH))

    def _new_match(self, setup: Setup, reads_the_map: bool) -> Match:
        entry = choose("game", GAMES, setup.game)
        game = entry.game(choose("rule set", self.rules[setup.game], setup.rules or None))
        if setup.board:
            editor = editor_of(setup.game)
            boards = {name: name for name in (DRAWN, *editor.generators_in_play)}
            is_drawn = choose("board", boards, setup.board) == DRAWN
            game = change_rules(game, **editor.rules_for(setup.drawing) if is_drawn else {"maze": setup.board})

        other_side = SWARM if setup.game == HiveGame.name else HiveGame.name
        reads_the_map = reads_the_map or self._reads_the_map(other_side, setup.opponent)
        shared = _without_map(game) if isinstance(game.rules, HiveRules) and not reads_the_map else game
        game, shared = self._against(game, setup.opponent), self._against(shared, setup.opponent)
        return Match(game, shared, entry.view(shared))

    def _against(self, game: Any, opponent: str) -> Game:
        if not opponent:
            return game
        other = _opposite_game(game)
        if other is None:
            raise UserError(f"the {game.name} game has one player, so it takes no opponent")
        return game.against(self._load(opponent, other))
