"""A game played by hand. It meets the same dice as the game of that seed and index in a rollout."""

from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mousehive.api.ui.catalogue import Catalogue, Match
from mousehive.api.ui.controls import controls_for
from mousehive.api.ui.requests import Hint, Play
from mousehive.api.ui.turns import film_data, is_over, outcome_data, state_of, states_through
from mousehive_core.errors import UserError
from policy_jax.evaluation.episodes import Decision, EpisodeState, Turn, play_from_host, play_turn
from policy_jax.render.scene import to_json

Draft = tuple[int, ...]


class Position:
    """A point in a game, with the turn that led to it."""

    def __init__(self, match: Match, episodes: EpisodeState, turn: Turn | None = None) -> None:
        self.match, self.episodes, self.turn = match, episodes, turn
        self.state = state_of(episodes)
        self.controls = controls_for(match.game, self.state)

    def options(self, draft: Draft) -> list[int]:
        return [] if is_over(self.state) else self.controls.options(draft)

    def is_whole_action(self, draft: Draft) -> bool:
        """Refuses a draft with a token that was not on offer."""
        if draft and is_over(self.state):
            raise UserError("the game is over, so it takes no more moves")
        for place, token in enumerate(draft):
            if token not in self.options(draft[:place]):
                name = self.match.view.token_names.get(token, f"the token {token}")
                raise UserError(f"{name} cannot come next in turn {int(self.episodes.turn[0]) + 1}")
        return bool(draft) and not self.options(draft)


@lru_cache(maxsize=64)
def _opening(match: Match, seed: int, index: int) -> Position:
    return Position(match, match.openings(seed, np.array([index])))


@lru_cache(maxsize=1024)
def _after(position: Position, move: Draft) -> Position:
    if not position.is_whole_action(move):
        raise UserError(f"the move of turn {int(position.episodes.turn[0]) + 1} is not finished")
    actions = jnp.asarray(position.controls.action(move)[None])
    turn = play_turn(position.match.game, lambda *_: Decision(actions), position.episodes)
    return Position(position.match, turn.after, turn)


def _positions(match: Match, request: Play) -> list[Position]:
    positions = [_opening(match, request.seed, request.index)]
    for move in request.moves:
        positions.append(_after(positions[-1], move))
    return positions


def play(catalogue: Catalogue, request: Play) -> dict[str, Any]:
    """The position after the moves, and what may be pressed next. A draft that is a whole action is played first."""
    match = catalogue.match(request.setup)
    positions, moves, draft = _positions(match, request), request.moves, request.draft
    states = [positions[-1].state]
    if positions[-1].is_whole_action(draft):
        positions.append(_after(positions[-1], draft))
        moves, draft = (*moves, draft), ()
        assert positions[-1].turn is not None
        states = states_through(match, positions[-1].turn)

    now, view = positions[-1], match.view
    scenes = [view.scene(state) if is_over(state) else view.scene(state).as_seen() for state in states]
    movers, options = now.controls.movers(), now.options(draft)
    paths = view.paths(now.state, now.controls.action(draft)) if draft else ()
    played = [
        {"text": view.action_text(before.controls.action(move)), "reward": float(after.state.reward)}
        for before, after, move in zip(positions, positions[1:], moves, strict=False)
    ]
    return {
        "moves": moves,
        "draft": draft,
        "legend": scenes[-1].to_dict()["legend"],
        "fps": view.fps,
        "film": film_data(scenes),
        "paths": to_json(paths[: len(draft)] if movers else paths),
        "mover": movers[len(draft)] if movers and options else None,
        "tokens": [
            {"token": token, "name": name, "legal": token in options} for token, name in view.token_names.items()
        ],
        "is_one_token": match.game.grammar.length == 1,
        "played": played,
        "outcome": outcome_data(match, now.state),
    }


def hint(catalogue: Catalogue, request: Hint) -> dict[str, Any]:
    """What a policy would play after the moves."""
    positions = _positions(catalogue.match(request.setup), request)
    now = positions[-1]
    if is_over(now.state):
        raise UserError("the game is over, so there is no move to hint at")
    match, policy = catalogue.player(request.setup, request.policy)
    memory = None
    for position in positions if policy.initial_memory else [now]:  # one that remembers must see the game so far
        turn = next(play_from_host(match.game, policy, position.episodes._replace(memory=memory)))
        memory = turn.after.memory
    action = jax.device_get(turn.actions)[0]
    draft = now.controls.draft_of(action)
    now.is_whole_action(tuple(draft))  # a user's own policy may choose an illegal action
    return {
        "draft": draft,
        "text": match.view.action_text(action),
        "paths": to_json(match.view.paths(now.state, action)),
    }
