"""Many games of a policy: its win rate, and the next game that it does not win.

Games are played in small blocks, so that the page can show progress, and drop what it no longer needs.
"""

import time
from collections import deque
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool

from mousehive.api.ui.catalogue import Catalogue, Match
from mousehive.api.ui.requests import BLOCK, Rate, Watch
from mousehive.api.ui.turns import state_of
from mousehive.api.ui.watching import turns_of
from policy_jax import Policy
from policy_jax.evaluation.episodes import continue_from_host
from policy_jax.evaluation.results import wilson_interval
from policy_jax.evaluation.rollouts import MAX_GAMES
from policy_jax.game import State
from policy_jax.pytrees import Traced

SEARCH_SECONDS = 0.5


@jax.jit
def _won(game: Traced, states: State) -> Bool[Array, " games"]:
    return jax.vmap(game.value.outcome)(states).won


@lru_cache(maxsize=256)
def _wins(match: Match, policy: Policy, seed: int, block: int) -> Bool[np.ndarray, " games"]:
    openings = match.openings(seed, block * BLOCK + np.arange(BLOCK))
    (last_turn,) = deque(continue_from_host(match.game, policy, openings), maxlen=1)
    return np.asarray(_won(Traced(match.game), last_turn.after.state), bool)


def rate(catalogue: Catalogue, request: Rate) -> dict[str, Any]:
    """The win rate in the first games of the seed's rollout, with its 95% interval."""
    match, policy = catalogue.player(request.setup, request.policy)
    blocks = [_wins(match, policy, request.seed, block) for block in range(-(-request.games // BLOCK))]
    wins = int(np.concatenate(blocks)[: request.games].sum())
    return {"games": request.games, "wins": wins, "interval": wilson_interval(wins, request.games)}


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
