"""One game's turns, as the page shows them."""

from collections.abc import Hashable, Iterable
from typing import Any

import jax

from mousehive.api.ui.catalogue import Match
from mousehive.table import entry_of
from policy_jax import Policy
from policy_jax.batching import take
from policy_jax.evaluation.episodes import EpisodeState, Turn, turn_keys
from policy_jax.game import State
from policy_jax.render.scene import to_json
from policy_jax.render.viewing import View


def state_of(episodes: EpisodeState) -> State:
    """The state in a batch of one, as NumPy values."""
    return take(jax.device_get(episodes.state), 0)


def is_over(state: State) -> bool:
    return bool(state.terminated or state.truncated)


def turn_data(match: Match, turn: Turn, as_seen: bool = False) -> dict[str, Any]:
    """Its action and events in words, and the scenes of its animation. `as_seen` leaves out what is hidden."""
    view, before, after = match.view, state_of(turn.before), state_of(turn.after)
    action, key = jax.device_get(turn.actions)[0], turn_keys(turn.before.key, turn.before.turn)[1][0]
    return {
        "text": view.action_text(action),
        "events": view.events(before, action, key, after),
        "film": film_data(view, [*view.between(before, action, key), after], as_seen),
    }


def film_data(view: View, states: list[State], as_seen: bool = False) -> dict[str, Any]:
    """Scenes without their legend. Most of each is as in the others, so they index one list of grids and of pieces."""
    scenes = [view.scene(state).as_seen() if as_seen and not is_over(state) else view.scene(state) for state in states]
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


def game_data(match: Match, state: State, policy: Policy | None = None) -> dict[str, Any]:
    """What holds for a whole game: how it is drawn, its aim and rules, and who was trained under other rules."""
    game = match.opener
    players = {"This policy": policy, "The opponent": game.opponent if game.two_player else None}  # type: ignore[attr-defined]
    return {
        "legend": match.view.scene(state).to_dict()["legend"],
        "fps": match.view.fps,
        "about": list(entry_of(game).about(game)),
        "own_rules": match.own_rules,
        "transfers": {who: player.transfer for who, player in players.items() if player and player.transfer},
    }


def outcome_data(match: Match, state: State) -> dict[str, Any] | None:
    if not is_over(state):
        return None
    won, score, turns, ending = jax.device_get(match.game.outcome(state))
    return {"won": bool(won), "score": score.item(), "turns": int(turns), "ending": match.game.endings[ending]}
