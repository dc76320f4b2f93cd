"""Kuhn poker, as a two-player game of your own. It is small enough to say exactly how exploitable a policy is.

Each player puts in a chip, and gets one of three cards. They then pass or bet a chip in turn. A pass after a bet
gives up, and otherwise the higher card takes the pot. See docs/exploit.md.
"""

from dataclasses import dataclass, field
from itertools import permutations, product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key

import mousehive
from mousehive_core.grammar import Grammar
from policy_jax import Outcome, Policy
from policy_jax.game import Features
from policy_jax.two_player import FIRST, SECOND, TwoPlayerGame

PASS, BET = range(2)
CARDS = 3
DEALS = np.array(list(permutations(range(CARDS), 2)), np.int32)


@dataclass(frozen=True)
class Rules:
    """There is nothing to change."""


class State(NamedTuple):
    cards: Int[Array, "2"]
    has_bet: Bool[Array, "2"]
    moves: Int[Array, ""]
    invalid: Bool[Array, ""]
    reward: Float[Array, ""]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]


def dealt(cards: Int[ArrayLike, "2"]) -> State:
    false = jnp.bool(False)
    return State(jnp.asarray(cards), jnp.zeros(2, bool), jnp.int32(0), false, jnp.float32(0), false, false)


@dataclass(frozen=True)
class Player:
    """What one side sees, may do, and plays for."""

    side: int

    endings = ("won", "lost")
    grammar = Grammar.single_choice(2)
    max_turns = 2
    opponent_rules = ()

    @property
    def name(self) -> str:
        return f"kuhn-{Kuhn.players[self.side]}"

    def observe(self, state: State) -> Float[Array, "6"]:
        """Its own card, and whether it faces a bet."""
        return jax.nn.one_hot(2 * state.cards[self.side] + state.has_bet[1 - self.side], 2 * CARDS, dtype=jnp.float32)

    def observation_bounds(self) -> tuple[float, float]:
        return 0, 1

    def legal_actions(self, state: State) -> Bool[Array, "2"]:
        return jnp.ones(2, bool)

    def outcome(self, state: State) -> Outcome:
        own, other = state.has_bet[self.side], state.has_bet[1 - self.side]
        wins = jnp.where(own == other, state.cards[self.side] > state.cards[1 - self.side], own)
        chips = jnp.where(wins, 1, -1) * jnp.where(own & other, 2, 1)
        turns = (state.moves + 1 - self.side) // 2
        return Outcome(state.terminated & wins, state.terminated * chips, turns, jnp.int32(~wins))

    def features(self) -> Features:
        return Features({})

    def progress(self, state: State) -> dict[str, Array]:
        return {}

    def imagine(self, state: State, key: Key[Array, ""]) -> State:
        other_card = (state.cards[self.side] + jax.random.randint(key, (), 1, CARDS, jnp.int32)) % CARDS
        return state._replace(cards=state.cards.at[1 - self.side].set(other_card))


@dataclass(frozen=True)
class Kuhn(TwoPlayerGame):
    rules: Rules = field(default_factory=Rules)

    players = ("first", "second")

    def side(self, side: int) -> Player:
        return Player(side)

    def default_player(self, side: int) -> Policy:
        return coin

    def start(self, key: Key[Array, ""]) -> State:
        return dealt(jax.random.choice(key, DEALS))

    def draw(self, key: Key[Array, ""]) -> tuple[None, Key[Array, ""]]:
        return None, key

    def move(self, position: State, side: int, action: Int[Array, "1"], dice: None) -> State:
        bets = action[0] == BET
        is_over = position.has_bet.any() | ((side == SECOND) & ~bets)
        moved = position._replace(
            has_bet=jnp.where(jnp.arange(2) == side, bets, position.has_bet),
            moves=position.moves + 1,
            invalid=~bets & (action[0] != PASS),
            terminated=is_over,
        )
        return jax.tree.map(lambda old, new: jnp.where(position.terminated, old, new), position, moved)


def _toss(_: None, states: State, keys: Key[Array, " games"]) -> Int[Array, " games"]:
    return jax.vmap(jax.random.bernoulli)(keys).astype(jnp.int32)


coin = Policy(_toss, name="coin", sees="observation")


def betting_chances(policy: Policy, side: int, tries: int = 50_000) -> Float[np.ndarray, "cards 2"]:
    """How often a policy really bets: by its card, and by whether it faces a bet."""
    chances, act = np.zeros((CARDS, 2)), jax.jit(lambda policy, *inputs: policy(policy.params, *inputs))
    keys = jax.random.split(jax.random.key(0), tries)
    for card, faces_bet in np.ndindex(chances.shape):
        cards = np.roll(np.int32([card, (card + 1) % CARDS]), side)
        state = dealt(cards)._replace(has_bet=np.roll([False, faces_bet == 1], side))
        states = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (tries, *np.shape(leaf))), state)
        chances[card, faces_bet] = np.mean(act(policy, states, keys))
    return chances


def first_players_chips(first: Float[np.ndarray, "cards 2"], second: Float[np.ndarray, "cards 2"]) -> float:
    """The exact mean of a hand between two tables of betting chances."""
    total = 0.0
    for own, other in DEALS:
        showdown = 1 if own > other else -1
        after_bet = second[other, 1] * 2 * showdown + (1 - second[other, 1])
        facing_bet = first[own, 1] * 2 * showdown - (1 - first[own, 1])
        after_pass = second[other, 0] * facing_bet + (1 - second[other, 0]) * showdown
        total += first[own, 0] * after_bet + (1 - first[own, 0]) * after_pass
    return total / len(DEALS)


def best_response_chips(chances: Float[np.ndarray, "cards 2"], side: int) -> float:
    """The most that the other side can win in a mean hand, found by trying all its 64 pure strategies."""
    replies = [np.reshape(reply, (CARDS, 2)) for reply in product((PASS, BET), repeat=2 * CARDS)]
    if side == FIRST:
        return max(-first_players_chips(chances, reply) for reply in replies)
    return max(first_players_chips(reply, chances) for reply in replies)


def exploitability(first: Policy, second: Policy) -> float:
    """The mean of what the two best responses win. It is 0 at an equilibrium."""
    sides = enumerate((first, second))
    return float(np.mean([best_response_chips(betting_chances(policy, side), side) for side, policy in sides]))


SELF_PLAY = {
    "model": {"type": "mlp"},
    "reinforcement": {"steps": 600, "lanes": 256, "turns": 4, "batch": 512, "reward": {"score": 1}},
    "self_play": {},
}


def main() -> None:
    game = Kuhn().one_player(FIRST)
    run = mousehive.train(SELF_PLAY, game=game)
    assert run.other_side
    exact = exploitability(run.policy, run.other_side.policy)
    print(f"After self-play, the pair's exploitability is {exact:.3f} chips a hand")


if __name__ == "__main__":
    main()
