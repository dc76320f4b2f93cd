"""A whole new game: throw a die as often as you dare, and stop on a total of 18 to 21. See docs/new-game.md.

With no arguments, it checks the game and its policy. With any, it is the `mousehive` command with this game added.
"""

import sys
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from mousehive.table import GAMES, Entry
from mousehive_core.grammar import Grammar
from policy_jax import Game, Outcome, Policy, check_game, rollout

STOP, THROW = range(2)
WON, LOST = range(2)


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
class DiceGame(Game):
    rules: Rules = field(default_factory=Rules)

    name = "dice"
    endings = ("won", "lost")
    grammar = Grammar.single_choice(2)

    @property
    def max_turns(self) -> int:
        return self.rules.highest + 1

    def init(self, key: Key[Array, ""]) -> State:
        zero, false = jnp.int32(0), jnp.bool(False)
        return State(zero, zero, won=false, invalid=false, reward=jnp.float32(0), terminated=false, truncated=false)

    def step(self, state: State, action: Int[Array, "1"], key: Key[Array, ""]) -> State:
        throws = action[0] == THROW
        die = jax.random.randint(key, (), 1, 7, jnp.int32)
        total = jnp.where(throws, state.total + die, state.total)
        won = ~throws & (total >= self.rules.lowest)
        return state._replace(
            total=total,
            turns=state.turns + 1,
            won=won,
            invalid=~throws & (action[0] != STOP),
            reward=won.astype(jnp.float32),
            terminated=~throws | (total > self.rules.highest),
        )

    def observe(self, state: State) -> Float[Array, " totals"]:
        return jax.nn.one_hot(state.total, self.rules.highest + 1, dtype=jnp.float32)

    def outcome(self, state: State) -> Outcome:
        ending = jnp.where(state.won, WON, LOST).astype(jnp.int32)
        return Outcome(won=state.won, score=state.won.astype(jnp.int32), turns=state.turns, ending=ending)


def careful(game: DiceGame) -> Policy:
    return Policy(lambda _, states, keys: jnp.where(states.total < game.rules.lowest, THROW, STOP), name="careful")


ENTRY = Entry(game=DiceGame, rule_sets={"standard": Rules()}, policies={"careful": careful})


def main() -> float:
    game = DiceGame()
    check_game(game)
    win_rate = rollout(game, careful(game)).win_rate
    print(f"The game keeps the contract, and careful play wins {win_rate:.1%}")
    assert win_rate > 0.84, "the best play wins 86%"
    return win_rate


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        from mousehive import cli

        GAMES["dice"] = ENTRY  # in the package itself, this is a new row of the table
        cli.main()
