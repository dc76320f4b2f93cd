"""The duel as a game: from the side of the AI, and with both sides open."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key

from battle_jax.policies import chances, mood, scripted, scripted_action, tactician
from battle_jax.rules import Rules
from battle_jax.state import AFFLICTION_TURNS, DEFEND, FULL, LUCK, ROUNDS, BattleState, Fighter, act, observe
from mousehive_core.battle import ACTIONS
from mousehive_core.grammar import Grammar
from policy_jax.batching import select
from policy_jax.checks import check_one_game, one_key, one_token, typed_keys
from policy_jax.game import Game, Outcome
from policy_jax.policy import Policy
from policy_jax.two_player import FIRST, HoldsOpponent, TwoPlayerGame
from policy_jax.wrappers import Wrapper


class Draws(NamedTuple):
    """The chance in one round. The scripted opponent has a mood, and a bound one a key."""

    luck: Int[Array, "2"]
    is_careful: Bool[Array, ""]
    whim: Int[Array, ""]
    opponent_key: Key[Array, ""] | None = None


@dataclass(frozen=True)
class BattleGame(HoldsOpponent, core="play"):
    """The duel from the AI's side. A turn is one round: its action, and then the opponent's."""

    rules: Rules = field(default_factory=Rules)

    name: ClassVar[str] = "battle"
    endings: ClassVar[tuple[str, ...]] = ("victory", "defeat", "draw")
    grammar: ClassVar[Grammar] = Grammar.single_choice(len(ACTIONS))
    opponent_rules: ClassVar[tuple[str, ...]] = ("opponent_skill",)
    side = FIRST

    @property
    def two_player(self) -> TwoPlayerGame:
        return TwoPlayerBattle(self.rules, self)

    @property
    def max_turns(self) -> int:
        return ROUNDS

    def init(self, key: Key[Array, ""]) -> BattleState:
        one_key(key)  # a batch of keys would otherwise start one game
        false = jnp.bool(False)
        fresh = Fighter(jnp.int32(FULL), jnp.int32(FULL), false, jnp.int32(0))
        opening = BattleState(
            ai=fresh,
            player=fresh,
            round=jnp.int32(1),
            reply=jnp.int32(DEFEND),
            won=false,
            invalid=false,
            reward=jnp.float32(0),
            terminated=false,
            truncated=false,
        )
        return self.with_new_memory(opening)

    @jax.jit
    def step(self, state: BattleState, action: Int[ArrayLike, "1"], key: Key[Array, ""]) -> BattleState:
        """One round: the AI's turn, and then the opponent's."""
        luck, opponent_key = draw(key)
        return self.play(state, action, Draws(luck, *mood(self.rules.opponent_skill, opponent_key), opponent_key))

    def play(self, state: BattleState, action: Int[ArrayLike, "1"], draws: Draws) -> BattleState:
        """The deterministic core of `step`."""
        check_one_game(state)
        moved = self.ai_moves(state, one_token(action), draws.luck[0])
        if self.bound:
            moved, reply = self.opponent_acts(moved, one_key(draws.opponent_key))
        else:
            reply = scripted_action(moved.player, moved.ai, draws.is_careful, draws.whim)
        return self.player_moves(moved, one_token(reply), draws.luck[1])._replace(invalid=moved.invalid)

    def ai_moves(self, state: BattleState, action: Int[Array, ""], luck: Int[Array, ""]) -> BattleState:
        """The first half of a round."""
        ai, player = act(state.ai, state.player, action, luck)
        return _judged(state._replace(ai=ai, player=player), action, player.health == 0)

    def player_moves(self, state: BattleState, action: Int[Array, ""], luck: Int[Array, ""]) -> BattleState:
        """The second half, in which an opponent that is knocked out does nothing."""
        before = state.player, state.ai
        player, ai = select(state.player.health > 0, act(*before, action, luck), before)
        is_over = (ai.health == 0) | (player.health == 0) | (state.round >= ROUNDS)
        round = jnp.where(is_over, state.round, state.round + 1)
        return _judged(state._replace(ai=ai, player=player, round=round), action, is_over)

    def legal_actions(self, state: BattleState) -> Bool[Array, "3"]:
        """A SPECIAL without the energy for it is legal, and does nothing."""
        check_one_game(state)
        return jnp.ones(len(ACTIONS), bool)

    def observe(self, state: BattleState) -> Float[Array, "7"]:
        return observe(state)

    def observation_bounds(self) -> tuple[float, float]:
        return 0, 1

    def outcome(self, state: BattleState) -> Outcome:
        score = _result(state.ai, state.player, state.terminated)
        ending = jnp.select([score > 0, score < 0], [0, 1], 2).astype(jnp.int32)
        turns = jnp.where(state.terminated, state.round, state.round - 1)
        return Outcome(state.won, score, turns, ending)

    def progress(self, state: BattleState) -> dict[str, Array]:
        return {"lead": state.ai.health - state.player.health}

    def imagine(self, state: BattleState, key: Key[Array, ""]) -> BattleState:
        """The observation does not say how long an affliction has left."""
        check_one_game(state)
        guesses = jax.random.randint(one_key(key), (2,), 1, AFFLICTION_TURNS + 1, jnp.int32)

        def guessed(fighter: Fighter, turns: Int[Array, ""]) -> Fighter:
            return fighter._replace(afflicted=jnp.where(fighter.afflicted > 0, turns, 0))

        ai, player = guessed(state.ai, guesses[0]), guessed(state.player, guesses[1])
        return self.with_new_memory(state._replace(ai=ai, player=player))


class _SecondFighter(Wrapper):
    def outcome(self, state: BattleState) -> Outcome:
        """A knockout comes before this fighter's move in the round."""
        outcome = self.game.outcome(state)
        return outcome._replace(turns=outcome.turns - (state.ai.health == 0))


@dataclass(frozen=True)
class TwoPlayerBattle(TwoPlayerGame):
    """The duel with both sides open. Each reads a state in which it is the AI, so any policy can play either.

    Attributes:
        first: the game whose opening and moves it has, which may be of a subclass.
    """

    rules: Rules = field(default_factory=Rules)
    first: BattleGame = field(default_factory=BattleGame, repr=False)

    players: ClassVar[tuple[str, str]] = ("ai", "player")

    def __post_init__(self) -> None:
        object.__setattr__(self, "first", replace(self.first, rules=self.rules, bound=None))

    def side(self, side: int) -> Game:
        return self.first if side == FIRST else _SecondFighter(self.first)

    def one_player(self, side: int) -> Game:
        return self.first if side == FIRST else super().one_player(side)

    def default_player(self, side: int) -> Policy:
        game = self.one_player(side)
        return tactician(game) if side == FIRST else scripted(game)

    def start(self, key: Key[Array, ""]) -> BattleState:
        return self.first.init(key)

    def draw(self, key: Key[Array, ""]) -> tuple[Int[Array, "2"], Key[Array, ""]]:
        return draw(key)

    def move(self, position: BattleState, side: int, action: Int[Array, "1"], dice: Int[Array, "2"]) -> BattleState:
        moves = self.first.ai_moves if side == FIRST else self.first.player_moves
        return moves(position, one_token(action), dice[side])

    def seen_by(self, position: BattleState, side: int) -> BattleState:
        if side == FIRST:
            return position
        won = position.terminated & (position.player.health > position.ai.health)
        return position._replace(ai=position.player, player=position.ai, won=won)


def draw(key: Key[Array, ""]) -> tuple[Int[Array, "2"], Key[Array, ""]]:
    """Each fighter's luck, and a key for the opponent."""
    words = jax.random.bits(one_key(key), (4,), jnp.uint32)
    luck = (chances(words[:2]) * (2 * LUCK + 1)).astype(jnp.int32) - LUCK
    return luck, typed_keys(words[2:])


def _judged(state: BattleState, action: Int[Array, ""], is_over: Bool[Array, ""]) -> BattleState:
    reward = _result(state.ai, state.player, is_over).astype(jnp.float32)
    invalid = (action < 0) | (action >= len(ACTIONS))
    return state._replace(reply=action, won=reward > 0, invalid=invalid, reward=reward, terminated=is_over)


def _result(ai: Fighter, player: Fighter, is_over: Bool[Array, ""]) -> Int[Array, ""]:
    """1 for a victory, -1 for a defeat, and otherwise 0."""
    return jnp.where(is_over, jnp.sign(ai.health - player.health), 0)
