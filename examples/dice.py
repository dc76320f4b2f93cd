"""A whole new game: throw a die as often as you dare, and stop on a total of 18 to 21. See docs/new-game.md."""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from mousehive.table import GAMES, Entry
from mousehive_core.grammar import Grammar
from policy_jax import Outcome, Policy
from policy_jax.batching import select
from policy_jax.game import Features

STOP, THROW = range(2)


@dataclass(frozen=True)
class Rules:
    lowest: int = 18
    highest: int = 21


class State(NamedTuple):
    total: Int[Array, ""]
    turns: Int[Array, ""]
    won: Bool[Array, ""]
    invalid: Bool[Array, ""]
    reward: Float[Array, ""]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]


@dataclass(frozen=True)
class DiceGame:
    rules: Rules = field(default_factory=Rules)

    name: ClassVar[str] = "dice"
    endings: ClassVar[tuple[str, ...]] = ("won", "lost")
    grammar: ClassVar[Grammar] = Grammar.single_choice(2)
    opponent_rules: ClassVar[tuple[str, ...]] = ()
    check_action = staticmethod(grammar.check_choice)

    @property
    def max_turns(self) -> int:
        return self.rules.highest + 1

    def init(self, key: Key[Array, ""]) -> State:
        false = jnp.bool(False)
        return State(jnp.int32(0), jnp.int32(0), false, false, jnp.float32(0), false, false)

    def step(self, state: State, action: Int[Array, "1"], key: Key[Array, ""]) -> State:
        throws = action[0] == THROW
        total = state.total + throws * jax.random.randint(key, (), 1, 7, jnp.int32)
        won = ~throws & (total >= self.rules.lowest)
        is_over, invalid = ~throws | (total > self.rules.highest), ~throws & (action[0] != STOP)
        after = State(total, state.turns + 1, won, invalid, won.astype(jnp.float32), is_over, state.truncated)
        return select(state.terminated, state._replace(reward=jnp.float32(0)), after)

    def observe(self, state: State) -> Float[Array, " totals"]:
        return jax.nn.one_hot(state.total, self.rules.highest + 1, dtype=jnp.float32)

    def outcome(self, state: State) -> Outcome:
        return Outcome(state.won, state.won.astype(jnp.int32), state.turns, jnp.int32(1) - state.won)

    def features(self) -> Features:
        return Features({})

    def progress(self, state: State) -> dict[str, Array]:
        return {"total": state.total}

    def imagine(self, state: State, key: Key[Array, ""]) -> State:
        return state


def careful(game: DiceGame) -> Policy:
    return Policy(lambda _, states, keys: jnp.where(states.total < game.rules.lowest, THROW, STOP), name="careful")


ENTRY = Entry(game=DiceGame, rule_sets={"standard": Rules()}, policies={"careful": careful})

if __name__ == "__main__":
    from mousehive.cli import main

    GAMES["dice"] = ENTRY  # in the package itself, this is the new row of the table
    main()
