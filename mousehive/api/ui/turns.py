"""One game's turns, as the page shows them."""

from collections.abc import Hashable, Iterable
from typing import Any

import jax

from mousehive.api.ui.catalogue import Match
from policy_jax.batching import take
from policy_jax.evaluation.episodes import EpisodeState, Turn, turn_keys
from policy_jax.game import State
from policy_jax.render.scene import Scene, to_json


def state_of(episodes: EpisodeState) -> State:
    """The state in a batch of one, as NumPy values."""
    return take(jax.device_get(episodes.state), 0)


def is_over(state: State) -> bool:
    return bool(state.terminated or state.truncated)


def states_through(match: Match, turn: Turn) -> list[State]:
    """Those that an animation of the turn shows, up to the one after it."""
    _, world_keys = turn_keys(turn.before.key, turn.before.turn)
    action = jax.device_get(turn.actions)[0]
    return [*match.view.between(state_of(turn.before), action, world_keys[0]), state_of(turn.after)]


def film_data(scenes: list[Scene]) -> dict[str, Any]:
    """Scenes without their legend. Most of each is as in the others, so they index one list of grids and of pieces."""
    grids = _numbered(scene.cells for scene in scenes)
    pieces = _numbered(piece for scene in scenes for piece in scene.pieces)
    indexed = [
        to_json(scene._replace(legend={}, cells=(), pieces=()))
        | {"cells": grids[scene.cells], "pieces": [pieces[piece] for piece in scene.pieces]}
        for scene in scenes
    ]
    return {"grids": list(grids), "pieces": to_json(list(pieces)), "scenes": indexed}


def _numbered(items: Iterable[Hashable]) -> dict[Hashable, int]:
    return {item: number for number, item in enumerate(dict.fromkeys(items))}


def outcome_data(match: Match, state: State) -> dict[str, Any] | None:
    if not is_over(state):
        return None
    won, score, turns, ending = jax.device_get(match.game.outcome(state))
    return {"won": bool(won), "score": score.item(), "turns": int(turns), "ending": match.game.endings[ending]}
