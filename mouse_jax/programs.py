"""The token language: its checks, its text form, and what a program tells the mouse to do."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, UInt8, UInt32

from mouse_jax.board import look_up
from mouse_jax.rules import STANDARD, Rules
from mousehive_core.card import (
    AFTER_NUM,
    END,
    ENDED,
    FIRST_NUM,
    GAME_GRAMMAR,
    LAST_LOOP_INDEX,
    LOOP,
    MAX_TOKENS,
    READY,
    VOCABULARY,
)
from mousehive_core.errors import UserError
from policy_jax.loops import short_scan

DIRECTIONS = ("UP", "DOWN", "LEFT", "RIGHT")
MAX_MOVES = 33
STATE_BITS = 3  # hold a state of the grammar


def check_program(tokens: Sequence[int] | Int[ArrayLike, " tokens"]) -> Int[np.ndarray, "12"]:
    """Pads a program with END, or raises an error that names the token at fault."""
    given = np.asarray(tokens)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
        raise UserError(f"a program is a flat list of whole numbers, not {given.dtype}{list(given.shape)}")
    program = given.tolist()
    program = program[: program.index(END)] if END in program else program
    if len(program) > MAX_TOKENS:
        raise UserError(f"a program has at most {MAX_TOKENS} tokens, but this one has {len(program)}")
    program += [END] * (MAX_TOKENS - len(program))
    if (index := GAME_GRAMMAR.first_error(program)) is not None:
        name = {LOOP: "LOOP", END: "END", **dict(enumerate(DIRECTIONS))}.get(program[index], program[index])
        raise UserError(
            f"{name} cannot be the token at index {index}: a program is made of directions and "
            f"LOOP count direction, with no LOOP after index {LAST_LOOP_INDEX}"
        )
    return np.array(program, np.int32)


def token_words(rules: Rules) -> dict[int, str]:
    nums = {FIRST_NUM + index: str(count) for index, count in enumerate(rules.repeats)}
    return {**dict(enumerate(DIRECTIONS)), **nums, LOOP: "LOOP", END: "END"}


def program_from_text(text: str, rules: Rules = STANDARD) -> Int[np.ndarray, "12"]:
    """Reads text such as `UP LOOP 5 LEFT END`. A number is a count, so its token depends on the rules."""
    tokens = {word: token for token, word in token_words(rules).items()}
    words = text.upper().replace(",", " ").split()
    for index, word in enumerate(words):
        if word not in tokens:
            raise UserError(f"'{word}' at index {index} is not one of {' '.join(tokens)}")
    return check_program([tokens[word] for word in words])


def program_to_text(tokens: Int[ArrayLike, " tokens"], rules: Rules = STANDARD) -> str:
    """Such as `UP LOOP 5 LEFT END`. The rules say what count a token stands for."""
    words = token_words(rules)
    program = check_program(tokens).tolist()
    return " ".join([*(words[token] for token in program if token != END), "END"])


class Plan(NamedTuple):
    """A program with its loops expanded. An invalid program makes no moves.

    Attributes:
        directions: two bits for each DIR token, first token lowest.
        turning_points: bit `i` is set if move `i` is the last of its DIR token.
    """

    valid: Bool[Array, ""]
    length: UInt8[Array, ""]
    loops: UInt8[Array, ""]
    moves: UInt8[Array, ""]
    directions: UInt32[Array, ""]
    turning_points: UInt32[Array, ""]

    def bonus(self, rules: Rules) -> Int[Array, ""]:
        saved = self.moves.astype(jnp.int32) - self.length + 2 * self.loops + 1
        return rules.program_bonus * jnp.where(self.valid, saved, 0)

    def direction(self, move: Int[Array, ""]) -> UInt8[Array, ""]:
        earlier_moves = (jnp.uint32(1) << move.astype(jnp.uint32)) - 1
        token = jax.lax.population_count(self.turning_points & earlier_moves)
        return ((self.directions >> 2 * token) & 3).astype(jnp.uint8)


def expand(program: Int[Array, "12"], rules: Rules) -> Plan:
    broken = ENDED + 1  # one more state, which no token leaves
    successors = np.where(GAME_GRAMMAR.masks, GAME_GRAMMAR.transitions, broken)
    successors = np.pad(successors, ((0, 0), (0, 1), (0, 1)), constant_values=broken).astype(np.uint8)
    successors[:, ENDED] = ENDED
    repeats = np.ones(VOCABULARY + 1, np.uint8)
    repeats[FIRST_NUM:LOOP] = rules.repeats
    successors |= repeats << STATE_BITS  # one look-up then gives both

    def read(carry: tuple, inputs: tuple) -> tuple[tuple, None]:
        (plan, state, count), (token, successor) = carry, inputs
        entry = look_up(successor, state.astype(jnp.int32) * successor.shape[1] + token)
        next_count, state = divmod(entry, np.uint8(2**STATE_BITS))
        is_direction = state == READY
        moves = plan.moves + jnp.where(is_direction, count, 0)
        slot = 2 * (plan.length - 2 * plan.loops).astype(jnp.uint32)
        plan = plan._replace(
            length=plan.length + (state < ENDED),
            loops=plan.loops + (state == AFTER_NUM),
            moves=moves,
            directions=plan.directions | jnp.where(is_direction, token.astype(jnp.uint32) << slot, 0),
            turning_points=plan.turning_points | (jnp.uint32(1) << (moves.astype(jnp.uint32) - 1)),
        )
        return (plan, state, next_count), None

    tokens = jnp.where((program >= 0) & (program < VOCABULARY), program, VOCABULARY).astype(jnp.uint8)
    zero, word = jnp.uint8(0), jnp.uint32(0)
    start: tuple = Plan(jnp.bool(True), zero, zero, zero, word, word), jnp.uint8(READY), jnp.uint8(1)
    (plan, state, _), _ = short_scan(read, start, (tokens, successors))
    return plan._replace(valid=state != broken, moves=jnp.where(state != broken, plan.moves, 0))
