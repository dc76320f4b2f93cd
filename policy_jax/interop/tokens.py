"""A game of programs as a game of one token a step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key

from mousehive_core.grammar import Grammar
from policy_jax.batching import select
from policy_jax.game import Game, Outcome, State
from policy_jax.interop.spaces import observation_space

UNWRITTEN = -1


class TokenState(NamedTuple):
    """A game and the program that is being written for it.

    Attributes:
        written: the program so far, as indices into `TokenGame.tokens`, and then UNWRITTEN.
        invalid: whether the last token was replaced, or completed a program that the game found invalid.
    """

    game: State
    written: Int[Array, " tokens"]
    grammar_state: Int[Array, ""]
    invalid: Bool[Array, ""]
    reward: Float[Array, ""]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TokenGame:
    """Action `i` writes `tokens[i]`, and the step that completes a program plays it.

    Every action is playable: where the grammar forbids its token, the `i % n`th of the `n` allowed ones is written.
    """

    game: Game

    @property
    def tokens(self) -> Int[np.ndarray, " actions"]:
        return self.game.grammar.used_tokens

    @property
    def slow_init(self) -> bool:
        return self.game.slow_init

    @property
    def max_turns(self) -> int:
        return self.game.max_turns * self.game.grammar.choices

    @cached_property
    def grammar(self) -> Grammar:
        return Grammar.single_choice(len(self.tokens))

    def check_action(self, action: Any) -> Int[np.ndarray, "1"]:
        return self.grammar.check_choice(action)

    def init(self, key: Key[Array, ""]) -> TokenState:
        return self._between_programs(self.game.init(key))

    def _between_programs(self, state: State) -> TokenState:
        written = jnp.full(self.game.grammar.choices, UNWRITTEN, jnp.int32)
        return TokenState(state, written, jnp.int32(0), state.invalid, state.reward, state.terminated, state.truncated)

    def legal_actions(self, state: TokenState) -> Bool[Array, " actions"]:
        position = (state.written != UNWRITTEN).sum()
        return jnp.asarray(self.game.grammar.used_masks)[position, state.grammar_state]

    def _write(self, state: TokenState, action: Int[Array, "1"]) -> tuple[TokenState, Bool[Array, ""]]:
        """The state with one more token, and whether that completes the program."""
        grammar, end = self.game.grammar, self.game.grammar.end_token
        position = (state.written != UNWRITTEN).sum()
        allowed = self.legal_actions(state)
        is_allowed = (allowed & (jnp.arange(len(self.tokens)) == action[0])).any()
        replacement = jnp.argmax(allowed.cumsum() > action[0] % allowed.sum())
        choice = jnp.where(is_allowed, action[0], replacement).astype(jnp.int32)
        token = jnp.asarray(self.tokens)[choice]
        writing = state._replace(
            written=state.written.at[position].set(choice),
            grammar_state=jnp.asarray(grammar.transitions, jnp.int32)[state.grammar_state, token],
            invalid=~is_allowed,
            reward=jnp.zeros_like(state.reward),
        )

        is_complete = position + 1 == grammar.choices
        if end is not None:
            is_complete |= token == end
        return writing, is_complete

    def _program(self, state: TokenState) -> Int[Array, " tokens"]:
        grammar = self.game.grammar
        written = jnp.pad(state.written, (0, grammar.length - grammar.choices), constant_values=UNWRITTEN)
        return jnp.where(written == UNWRITTEN, grammar.end_token or 0, jnp.asarray(self.tokens)[written])

    def step(self, state: TokenState, action: Int[Array, "1"], key: Key[Array, ""]) -> TokenState:
        writing, is_complete = self._write(state, action)
        played = self._between_programs(self.game.step(state.game, self._program(writing), key))
        after = select(is_complete, played._replace(invalid=played.invalid | writing.invalid), writing)
        return select(state.terminated | state.truncated, state._replace(reward=writing.reward), after)

    def write_program(
        self, choose: Callable[[TokenState, Key[Array, ""]], Int[Array, "1"]], state: State, key: Key[Array, ""]
    ) -> Int[Array, " tokens"]:
        """The whole program that a player of tokens would write in a state of the game."""

        def write(carry: tuple[TokenState, Array], key: Key[Array, ""]) -> tuple[tuple[TokenState, Array], None]:
            writing, is_complete = carry
            return select(is_complete, carry, self._write(writing, choose(writing, key))), None

        start = self._between_programs(state), jnp.bool(False)
        (writing, _), _ = jax.lax.scan(write, start, jax.random.split(key, self.game.grammar.choices))
        return self._program(writing)

    def observe(self, state: TokenState) -> Float[Array, " features"]:
        """The game's observation, flat, and then a one-hot row for each token written."""
        written = jax.nn.one_hot(state.written, len(self.tokens), dtype=jnp.float32)
        return jnp.concatenate([self.game.observe(state.game).ravel(), written.ravel()])

    def observation_bounds(self) -> tuple[Float[np.ndarray, " features"], Float[np.ndarray, " features"]]:
        space, one_hots = observation_space(self.game), self.game.grammar.choices * len(self.tokens)
        return np.append(space.low, np.zeros(one_hots)), np.append(space.high, np.ones(one_hots))

    def outcome(self, state: TokenState) -> Outcome:
        return self.game.outcome(state.game)
