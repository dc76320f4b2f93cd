"""A policy's games: one to watch, the reasons for its moves, the win rate of many, and the next that it loses."""

import time
from collections import deque
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from mousehive.api.ui.catalogue import Catalogue, Match
from mousehive.api.ui.requests import BLOCK, Explain, Rate, Watch
from mousehive.api.ui.turns import film_data, game_data, outcome_data, state_of, turn_data
from mousehive_core.errors import UserError
from policy_jax import Policy
from policy_jax.evaluation.episodes import Turn, outcomes_of, play_from_host
from policy_jax.evaluation.explain import Explainer
from policy_jax.evaluation.rollouts import MAX_GAMES
from policy_jax.evaluation.statistics import wilson_interval
from policy_jax.render.scene import to_json

SHOWN_ACTIONS = 4
SEARCH_SECONDS = 0.5


@lru_cache(maxsize=32)
def turns_of(match: Match, policy: Policy, seed: int, index: int) -> list[Turn]:
    return list(play_from_host(match.game, policy, match.openings(seed, np.array([index]))))


def watch_game(catalogue: Catalogue, request: Watch) -> dict[str, Any]:
    """The opening, and for each turn its action, where that leads, and the scenes of its animation."""
    match, policy = catalogue.player(request.setup, request.policy)
    turns, view = turns_of(match, policy, request.seed, request.index), match.view
    opening = state_of(turns[0].before)

    def describe(turn: Turn) -> dict[str, Any]:
        paths = view.paths(state_of(turn.before), jax.device_get(turn.actions)[0])
        return turn_data(match, turn) | {"paths": to_json(paths)}

    return game_data(match, opening, policy) | {
        "opening": film_data(view, [opening]),
        "turns": [describe(turn) for turn in turns],
        "outcome": outcome_data(match, state_of(turns[-1].after)),
    }


def values(catalogue: Catalogue, request: Watch) -> dict[str, Any]:
    """The value before each turn, or None for a policy without a value head."""
    match, policy = catalogue.player(request.setup, request.policy)
    turns = turns_of(match, policy, request.seed, request.index)
    return {"values": Explainer(match.game, policy, match.view).values_before(turns)}


def explain_turn(catalogue: Catalogue, request: Explain) -> dict[str, Any]:
    """The decision that follows `turn` turns."""
    match, policy = catalogue.player(request.setup, request.policy)
    turns = turns_of(match, policy, request.seed, request.index)
    if request.turn >= len(turns):
        raise UserError(f"this game ends after {len(turns)} turns, so no decision follows turn {request.turn}")
    explanation = Explainer(match.game, policy, match.view).of_turn(turns[request.turn], SHOWN_ACTIONS)
    changes = [to_json(change) | {"text": change.label} for change in explanation.largest_changes]
    return explanation._replace(scene=None, changes=[]).to_dict() | {"changes": changes}


@lru_cache(maxsize=256)
def _wins(match: Match, policy: Policy, seed: int, block: int) -> Bool[np.ndarray, " games"]:
    """Games are played in small blocks, so that the page can show progress, and drop what it no longer needs."""
    openings = match.openings(seed, block * BLOCK + np.arange(BLOCK))
    (last_turn,) = deque(play_from_host(match.game, policy, openings), maxlen=1)
    return np.asarray(outcomes_of(match.game, last_turn.after._replace(memory=None)).won)


def rate(catalogue: Catalogue, request: Rate) -> dict[str, Any]:
    """The win rate in the first games of the seed's rollout, with its 95% interval."""
    match, policy = catalogue.player(request.setup, request.policy)
    blocks = [_wins(match, policy, request.seed, block) for block in range(-(-request.games // BLOCK))]
    wins = int(np.concatenate(blocks)[: request.games].sum())
    interval = wilson_interval(wins, request.games)
    return {"games": request.games, "wins": wins, "interval": interval, "own_rules": match.own_rules}


def next_loss(catalogue: Catalogue, request: Watch) -> dict[str, Any]:
    """Looks for a short while at the games after `index`. If it has found none, ask again from the index returned."""
    match, policy = catalogue.player(request.setup, request.policy)
    index, deadline = request.index, time.monotonic() + SEARCH_SECONDS
    while index + 1 < MAX_GAMES and time.monotonic() < deadline:
        index += 1
        if _wins(match, policy, request.seed, index // BLOCK)[index % BLOCK]:
            continue
        # A network's rounding can depend on the size of the batch, so the game that will be shown decides.
        if not match.game.outcome(state_of(turns_of(match, policy, request.seed, index)[-1].after)).won:
            return {"index": index, "found": True}
    return {"index": index, "found": False}
