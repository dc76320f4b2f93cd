"""Reads the opponents that `train` is given: ranges of numbers, and the names or paths of policies."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from mousehive.loading.policies import load_opponent
from mousehive.table import change_rules
from mousehive_core.errors import UserError
from policy_jax import Game
from policy_jax.opponents import Between, Opponent, OpponentPool, make_pool
from policy_jax.two_player import other_game

NUMBER = r"[+-]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[+-]?\d+)?"
RANGE = re.compile(rf"({NUMBER})(?:\.\.({NUMBER}))?", re.IGNORECASE)


def _ranges(text: str) -> list[tuple[float, float]] | None:
    """`1, -0.2..0.4, 2` as a low and a high end for each number. None for anything else, which is a name or a path."""
    words = re.findall(r"[^\s,;()\[\]]+", re.sub(r"\s*\.\.\s*", "..", text))
    matches = [match for word in words if (match := RANGE.fullmatch(word))]
    if not words or len(matches) < len(words):
        return None
    return [(float(match[1]), float(match[2] or match[1])) for match in matches]


def _between(game: Any, text: str, ranges: list[tuple[float, float]]) -> Between:
    """The rules' own opponent, whose numbers are the one rule that says how it plays."""
    usual = game.default_opponent
    if len(game.opponent_rules) != 1 or not hasattr(usual.params, "shape"):
        raise UserError(f"the opponent '{text}' is numbers, but the {game.name} game's opponents are names or paths")
    (rule,), shape = game.opponent_rules, usual.params.shape
    if len(ranges) != usual.params.size:
        raise UserError(f"the opponent '{text}' has {len(ranges)} numbers, but {rule} takes {usual.params.size}")
    low, high = np.array(ranges).T.reshape(2, *shape)
    for end in low, high:
        change_rules(game, **{rule: end.tolist()})  # which refuses what the rules do not allow
    return Between(usual, low, high)


def load_pool(game: Game, opponents: Sequence[str | Opponent]) -> OpponentPool:
    """The game against these opponents. What is written twice is loaded once."""
    other_game(game)  # which refuses a game of one player

    def load(text: str) -> Opponent:
        ranges = _ranges(text)
        return _between(game, text, ranges) if ranges else load_opponent(text, game)

    loaded = {text: load(text) for text in dict.fromkeys(each for each in opponents if isinstance(each, str))}
    return make_pool(game, [loaded[each] if isinstance(each, str) else each for each in opponents])
