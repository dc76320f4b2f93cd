"""How a person puts an action together, a token at a time. The tokens pressed so far are the draft."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from hive_jax.state import STAY, STEPS
from mousehive_core.card import END, GAME_GRAMMAR, MAX_TOKENS, READY
from policy_jax.game import Game, State
from policy_jax.pytrees import Traced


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
        tokens = [*action.tolist(), END]
        return tokens[: tokens.index(END) + 1]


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


def controls_for(game: Game, state: State) -> Choice:
    return {"mouse": Program, "swarm": Orders}.get(game.name, Choice)(game, state)
