"""A grammar as data, shared by the JAX, torch and Pi decoders."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from mousehive_core.errors import UserError

FORBIDDEN = -1


@dataclass(frozen=True, eq=False)
class Grammar:
    """A finite automaton over tokens that starts in state 0.

    Attributes:
        transitions: int8[states, vocabulary], the next state, or FORBIDDEN.
        allowed_at: bool[length, vocabulary], the tokens that each position admits.
        end_token: the token that closes an action and pads it; None if every action has full length.
    """

    transitions: np.ndarray
    allowed_at: np.ndarray
    end_token: int | None = None

    @classmethod
    def single_choice(cls, actions: int) -> Self:
        return cls(np.zeros((1, actions), np.int8), np.ones((1, actions), bool))

    @cached_property
    def _contents(self) -> tuple:
        return self.transitions.tobytes(), self.allowed_at.tobytes(), self.allowed_at.shape, self.end_token

    def __eq__(self, other: object) -> bool:
        """By value, so that a model that is loaded again finds its compiled programs."""
        return isinstance(other, Grammar) and self._contents == other._contents

    def __hash__(self) -> int:
        return hash(self._contents)

    @property
    def length(self) -> int:
        return self.allowed_at.shape[0]

    @property
    def vocabulary(self) -> int:
        return self.allowed_at.shape[1]

    @cached_property
    def masks(self) -> np.ndarray:
        """bool[length, states, vocabulary]: the tokens that may come next."""
        return self.allowed_at[:, None] & (self.transitions != FORBIDDEN)

    @cached_property
    def used_tokens(self) -> np.ndarray:
        """int32[used]: the tokens that can occur at all, in rising order."""
        return np.flatnonzero(self.masks.any((0, 1))).astype(np.int32)

    @cached_property
    def used_masks(self) -> np.ndarray:
        return self.masks[..., self.used_tokens]

    @cached_property
    def choices(self) -> int:
        """How many positions need a decision: all, unless the last can only be END."""
        return self.length - (np.flatnonzero(self.allowed_at[-1]).tolist() == [self.end_token])

    def shortened(self, length: int) -> "Grammar":
        """The same language, for actions that close with END within `length` tokens."""
        if length < 1:
            raise UserError(f"an action needs at least one token, not {length}")
        if length >= self.length:
            return self
        allowed_at, can_end = self.allowed_at[:length].copy(), np.zeros(len(self.transitions), bool)
        for allowed in allowed_at[::-1]:
            allowed &= (can_end[self.transitions] | (self.transitions == FORBIDDEN)).all(0)
            allowed[self.end_token] = True
            can_end = (allowed & (self.transitions != FORBIDDEN)).any(1)
        return Grammar(self.transitions, allowed_at, self.end_token)

    def unconstrained(self) -> "Grammar":
        """Any tokens at all, up to the first END."""
        transitions = np.full((2, self.vocabulary), [[0], [FORBIDDEN]], np.int8)
        if self.end_token is not None:
            transitions[:, self.end_token] = 1
        return Grammar(transitions, np.ones_like(self.allowed_at), self.end_token)

    def first_error(self, tokens: list[int]) -> int | None:
        """The index of the first token that breaks the grammar, if any."""
        state = 0
        for position, token in enumerate(tokens):
            in_range = position < self.length and 0 <= token < self.vocabulary
            if not (in_range and self.masks[position, state, token]):
                return position
            if token == self.end_token:
                break
            state = self.transitions[state, token]
        return None

    def padded(self, actions: np.ndarray) -> np.ndarray:
        """int32[..., length]: the actions, with END in place of whatever followed their first END."""
        has_ended = np.logical_or.accumulate(actions == self.end_token, -1)
        return np.where(has_ended, self.end_token or 0, actions).astype(np.int32)

    def unpadded(self, tokens: list[int]) -> list[int]:
        """An action's tokens, up to and with its first END."""
        return tokens[: tokens.index(self.end_token) + 1] if self.end_token in tokens else tokens

    def accepts(self, actions: np.ndarray) -> np.ndarray:
        """bool[...]: whether each action of an int[..., length] array is in the grammar."""
        actions = self.padded(actions)
        is_valid = ((actions >= 0) & (actions < self.vocabulary)).all(-1)
        state = np.zeros(is_valid.shape, np.int8)
        for masks, token in zip(self.masks, np.moveaxis(actions.clip(0, self.vocabulary - 1), -1, 0), strict=True):
            is_valid &= masks[state, token]
            state = self.transitions[state, token]
        return np.asarray(is_valid)

    def check_choice(self, action: Any) -> np.ndarray:
        """int32[1]: an action of one token, checked."""
        tokens = np.ravel(action)
        if tokens.shape != (1,) or tokens.dtype.kind not in "iu" or self.first_error(tokens.tolist()) is not None:
            raise UserError(f"an action is one whole number from 0 to {self.vocabulary - 1}, not {action}")
        return tokens.astype(np.int32)

    def to_dict(self) -> dict[str, Any]:
        return {
            "transitions": self.transitions.tolist(),
            "allowed_at": self.allowed_at.astype(int).tolist(),
            "end_token": self.end_token,
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(np.array(data["transitions"], np.int8), np.array(data["allowed_at"], bool), data["end_token"])
