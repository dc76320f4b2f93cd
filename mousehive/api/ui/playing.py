"""A game played by hand. It meets the same dice as the game of that seed and index in a rollout.

A person puts an action together a token at a time. The tokens pressed so far are the draft.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from hive_jax.state import STAY, STEPS
from mousehive.api.ui.catalogue import Catalogue, Match
from mousehive.api.ui.requests import Hint, Play
from mousehive.api.ui.turns import film_data, is_over, outcome_data, state_of, states_through
from mousehive_core.card import END, GAME_GRAMMAR, MAX_TOKENS, READY
from mousehive_core.errors import UserError
from policy_jax.evaluation.episodes import Decision, EpisodeState, Turn, play_from_host, play_turn
from policy_jax.game import Game, State
from policy_jax.pytrees import Traced
from policy_jax.render.scene import to_json

Draft = tuple[int, ...]


@jax.jit
def _legal_actions(game: Traced, state: State) -> Bool[Array, " actions"]:
    return game.value.legal_actions(state)


class Choice:
    """An action of one token."""

    def __init__(self, game: Game, state: State) -> None:
        self.game, self.state = game, state

    def options(self, draft: Sequence[int]) -> list[int]:
        """The tokens that may come next. A draft without any is a whole action."""
        return [] if draft else np.flatnonzero(_legal_actions(Traced(self.game), self.state)).tolist()

    def action(self, draft: Sequence[int]) -> Int[np.ndarray, " tokens"]:
        """The draft as `step` takes it, filled up with tokens that do nothing."""
        return np.array(draft, np.int32)

    def draft_of(self, action: Int[np.ndarray, " tokens"]) -> list[int]:
        return action.tolist()

    def movers(self) -> list[str]:
        """If each token orders a piece of its own, their ids."""
        return []


class Program(Choice):
    """The mouse's whole language, which has more loop counts than a network's. END runs the program."""

    def options(self, draft: Sequence[int]) -> list[int]:
        if END in draft:
            return []
        if len(draft) == MAX_TOKENS:
            return [END]
        state = READY
        for token in draft:
            state = GAME_GRAMMAR.transitions[state, token]
        return np.flatnonzero(GAME_GRAMMAR.masks[len(draft), state]).tolist()

    def action(self, draft: Sequence[int]) -> Int[np.ndarray, " tokens"]:
        return np.array([*draft, *[END] * MAX_TOKENS][:MAX_TOKENS], np.int32)

    def draft_of(self, action: Int[np.ndarray, " tokens"]) -> list[int]:
        return GAME_GRAMMAR.unpadded([*action.tolist(), END])


class Orders(Choice):
    """A step for each living monster. When none is left, the swarm can only let the turn pass."""

    def _living(self) -> list[int]:
        return [index for index, monster in enumerate(self.state.fight.monsters) if monster.alive]

    def options(self, draft: Sequence[int]) -> list[int]:
        if not self._living():
            return [] if draft else [STAY]
        return list(range(len(STEPS))) if len(draft) < len(self._living()) else []

    def action(self, draft: Sequence[int]) -> Int[np.ndarray, " tokens"]:
        steps = np.full(len(self.state.fight.monsters), STAY, np.int32)
        for monster, step in zip(self._living(), draft, strict=False):
            steps[monster] = step
        return steps

    def draft_of(self, action: Int[np.ndarray, " tokens"]) -> list[int]:
        return action[self._living()].tolist() or [STAY]

    def movers(self) -> list[str]:
        return [f"monster {index}" for index in self._living()]


CONTROLS = {"mouse": Program, "swarm": Orders}


class Position:
    """A point in a game, with the turn that led to it."""

    def __init__(self, match: Match, episodes: EpisodeState, turn: Turn | None = None) -> None:
        self.match, self.episodes, self.turn = match, episodes, turn
        self.state = state_of(episodes)
        self.controls = CONTROLS.get(match.game.name, Choice)(match.game, self.state)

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
