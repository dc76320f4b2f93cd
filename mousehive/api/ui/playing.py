"""A game played by hand. It meets the same dice as the game of that seed and index in a rollout.

A person puts an action together a token at a time. The tokens pressed so far are the draft.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from hive_jax.state import STAY, STEPS
from mousehive.api.ui.catalogue import Catalogue, Match
from mousehive.api.ui.requests import Hint, Play
from mousehive.api.ui.turns import film_data, game_data, is_over, outcome_data, state_of, turn_data
from mousehive_core.card import END, GAME_GRAMMAR, MAX_TOKENS
from mousehive_core.errors import UserError
from mousehive_core.grammar import Grammar
from policy_jax.evaluation.episodes import Decision, EpisodeState, Turn, play_from_host, play_turn
from policy_jax.game import Game, State
from policy_jax.pytrees import Traced
from policy_jax.render.scene import to_json
from policy_jax.render.viewing import Button

Draft = tuple[int, ...]


@jax.jit
def _legal_actions(game: Traced, state: State) -> Bool[Array, " actions"]:
    return game.value.legal_actions(state)


class Controls:
    """Offers the tokens that the game's grammar and legal actions allow."""

    def __init__(self, game: Game, state: State) -> None:
        self.game, self.state = game, state

    @property
    def grammar(self) -> Grammar:
        return self.game.grammar

    @cached_property
    def legal(self) -> Bool[np.ndarray, "tokens vocabulary"]:
        return np.reshape(_legal_actions(Traced(self.game), self.state), (self.grammar.length, -1))

    def options(self, draft: Sequence[int]) -> list[int]:
        """The tokens that may come next. A draft without any is a whole action."""
        grammar, state = self.grammar, 0
        if grammar.end_token in draft or len(draft) == grammar.length:
            return []
        for token in draft:
            state = grammar.transitions[state, token]
        return np.flatnonzero(grammar.masks[len(draft), state] & self.legal[len(draft)]).tolist()

    def action(self, draft: Sequence[int]) -> Int[np.ndarray, " tokens"]:
        """The draft as `step` takes it, filled up with tokens that do nothing."""
        length = self.grammar.length
        return np.array([*draft, *[self.grammar.end_token or 0] * length][:length], np.int32)

    def draft_of(self, action: Int[np.ndarray, " tokens"]) -> list[int]:
        return self.grammar.unpadded(action.tolist())

    def prompt(self, draft: Sequence[int]) -> str:
        return "Choose with the keys or the buttons."

    def movers(self) -> list[str]:
        """If each token orders a piece of its own, their ids."""
        return []


class Program(Controls):
    """The mouse's whole language, which has more loop counts than a network's. END runs the program."""

    grammar = GAME_GRAMMAR
    legal = GAME_GRAMMAR.allowed_at

    def options(self, draft: Sequence[int]) -> list[int]:
        return [END] if len(draft) == MAX_TOKENS and END not in draft else super().options(draft)

    def draft_of(self, action: Int[np.ndarray, " tokens"]) -> list[int]:
        return GAME_GRAMMAR.unpadded([*action.tolist(), END])

    def prompt(self, draft: Sequence[int]) -> str:
        return "" if draft else "Build a program from arrows, then run it."


class Orders(Controls):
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

    def prompt(self, draft: Sequence[int]) -> str:
        if not self._living():
            return "No monster is left. Stay lets the turn pass."
        return f"Move the marked monster ({len(draft) + 1} of {len(self._living())})."

    def movers(self) -> list[str]:
        return [f"monster {index}" for index in self._living()]


CONTROLS = {"mouse": Program, "swarm": Orders}


class Position:
    """A point in a game, with the turn that led to it."""

    def __init__(self, match: Match, episodes: EpisodeState, turn: Turn | None = None) -> None:
        self.match, self.episodes, self.turn = match, episodes, turn
        self.state = state_of(episodes)
        self.controls = CONTROLS.get(match.game.name, Controls)(match.game, self.state)

    @property
    def name(self) -> str:
        return f"turn {int(self.episodes.turn[0]) + 1}"

    @cached_property
    def last_turn(self) -> dict[str, Any]:
        """How it came about, as the player saw it."""
        if self.turn is None:
            return {"events": [], "film": film_data(self.match.view, [self.state], as_seen=True)}
        return turn_data(self.match, self.turn, as_seen=True)

    def buttons(self, draft: Draft) -> dict[int, Button]:
        """For each token. A legal one may have an objection too: a policy may waste a turn, but a person need not."""
        view, grammar = self.match.view, self.controls.grammar
        tokens = view.token_names or grammar.used_tokens.tolist()
        if is_over(self.state):
            return {token: Button(view.button(self.state, (), token).label, "The game is over.") for token in tokens}
        options, buttons = self.controls.options(draft), {}
        for token in tokens:
            label, objection = view.button(self.state, draft, token)
            buttons[token] = Button(label, objection or ("" if token in options else f"{label} is not allowed now."))
        return buttons

    def is_whole_action(self, draft: Draft) -> bool:
        """Refuses a draft that the rules do not allow."""
        if draft and is_over(self.state):
            raise UserError(f"the game is over before {self.name}")
        for place, token in enumerate(draft):
            options = self.controls.options(draft[:place])
            if not options:
                raise UserError(f"{self.name} has too many tokens")
            if token not in options:
                button = self.buttons(draft[:place]).get(token, Button("", f"There is no token {token}."))
                raise UserError(f"{self.name} cannot be played. {button.objection}")
        return bool(draft) and not self.controls.options(draft)


@lru_cache(maxsize=64)
def _opening(match: Match, seed: int, index: int) -> Position:
    return Position(match, match.openings(seed, np.array([index])))


@lru_cache(maxsize=1024)
def _after(position: Position, move: Draft) -> Position:
    if not position.is_whole_action(move):
        raise UserError(f"the action of {position.name} is not finished")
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
    if positions[-1].is_whole_action(draft):
        positions.append(_after(positions[-1], draft))
        moves, draft = (*moves, draft), ()

    now, view = positions[-1], match.view
    movers = [] if is_over(now.state) else now.controls.movers()
    paths = view.paths(now.state, now.controls.action(draft)) if draft else ()
    played = [
        {"text": view.action_text(before.controls.action(move)), "reward": float(after.state.reward)}
        for before, after, move in zip(positions, positions[1:], moves, strict=False)
    ]
    tokens = [
        {"token": token, "name": view.token_names.get(token, str(token))} | button._asdict()
        for token, button in now.buttons(draft).items()
    ]
    return {
        **game_data(match, now.state),
        **now.last_turn,
        "player": view.player,
        "moves": moves,
        "draft": draft,
        "prompt": "The game is over." if is_over(now.state) else now.controls.prompt(draft),
        "paths": to_json(paths[: len(draft)] if movers else paths),
        "mover": movers[len(draft)] if movers else None,
        "tokens": tokens,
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
    match, policy = catalogue.player(request.setup, request.policy, brings_rules=False)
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
        "sees": policy.sees,
        "paths": to_json(match.view.paths(now.state, action)),
    }
