"""One game of a policy's rollout, and the reasons for its moves."""

from functools import lru_cache
from typing import Any

import jax
import numpy as np

from mousehive.api.ui.catalogue import Catalogue, Match
from mousehive.api.ui.requests import Explain, Watch
from mousehive.api.ui.turns import film_data, outcome_data, state_of, states_through
from mousehive_core.errors import UserError
from policy_jax import Policy
from policy_jax.evaluation.episodes import Turn, continue_from_host, turn_keys
from policy_jax.evaluation.explain import Explainer
from policy_jax.render.scene import to_json

MOST_ACTIONS = 4


@lru_cache(maxsize=32)
def turns_of(match: Match, policy: Policy, seed: int, index: int) -> list[Turn]:
    return list(continue_from_host(match.game, policy, match.openings(seed, np.array([index]))))


def watch(catalogue: Catalogue, request: Watch) -> dict[str, Any]:
    """The opening, and for each turn its action, where that leads, and the scenes of its animation."""
    match, policy = catalogue.player(request.setup, request.policy)
    turns, view = turns_of(match, policy, request.seed, request.index), match.view
    opening = view.scene(state_of(turns[0].before))

    def describe(turn: Turn) -> dict[str, Any]:
        action = jax.device_get(turn.actions)[0]
        return {
            "text": view.action_text(action),
            "paths": to_json(view.paths(state_of(turn.before), action)),
            "film": film_data([view.scene(state) for state in states_through(match, turn)]),
        }

    return {
        "legend": opening.to_dict()["legend"],
        "fps": view.fps,
        "opening": film_data([opening]),
        "turns": [describe(turn) for turn in turns],
        "outcome": outcome_data(match, state_of(turns[-1].after)),
    }


def values(catalogue: Catalogue, request: Watch) -> dict[str, Any]:
    """The value before each turn, or None for a policy without a value head."""
    match, policy = catalogue.player(request.setup, request.policy)
    states = [state_of(turn.before) for turn in turns_of(match, policy, request.seed, request.index)]
    return {"values": Explainer(match.game, policy, match.view).values(states)}


def explain(catalogue: Catalogue, request: Explain) -> dict[str, Any]:
    """The decision that follows `turn` turns."""
    match, policy = catalogue.player(request.setup, request.policy)
    turns = turns_of(match, policy, request.seed, request.index)
    if request.turn >= len(turns):
        raise UserError(f"this game ends after {len(turns)} turns, so no decision follows turn {request.turn}")
    before = turns[request.turn].before
    player_keys, _ = turn_keys(before.key, before.turn)
    explanation = Explainer(match.game, policy, match.view)(state_of(before), player_keys[0], MOST_ACTIONS)
    return explanation._replace(scene=None).to_dict()
