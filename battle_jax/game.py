"""The duel as a game: the policy is the AI, and the opponent is part of the rules."""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, UInt32

from battle_jax.rules import AFFLICTION_TURNS, DEFEND, FULL, LUCK, ROUNDS, Rules
from battle_jax.state import BattleState, Fighter, act, observe
from battle_jax.tactics import best_action
from mousehive_core.battle import ACTIONS
from mousehive_core.grammar import Grammar
from policy_jax.batching import select
from policy_jax.checks import check_one_game, one_key, one_token, typed_keys
from policy_jax.game import Game, Outcome
from policy_jax.two_player import FIRST, HasTwoSides, TwoPlayerGame


class Draws(NamedTuple):
    luck: Int[Array, "2"]
    is_careful: Bool[Array, ""]
    whim: Int[Array, ""]


@dataclass(frozen=True)
class BattleGame(HasTwoSides, Game, core="play"):
    """The duel from the AI's side. A turn is one round: its action, and then the opponent's."""

    rules: Rules = field(default_factory=Rules)

    name: ClassVar[str] = "battle"
    endings: ClassVar[tuple[str, ...]] = ("victory", "defeat", "draw")
    grammar: ClassVar[Grammar] = Grammar.single_choice(len(ACTIONS))
    can_truncate: ClassVar[bool] = False
    opponent_rules: ClassVar[tuple[str, ...]] = ("opponent_skill",)
    side = FIRST

    @property
    def two_player(self) -> TwoPlayerGame:
        from battle_jax.two_player import TwoPlayerBattle  # it is built on this game

        return TwoPlayerBattle(self.rules)

    @property
    def max_turns(self) -> int:
        return ROUNDS

    def init(self, key: Key[Array, ""]) -> BattleState:
        one_key(key)  # a batch of keys would otherwise start one game
        false = jnp.bool(False)
        fresh = Fighter(jnp.int32(FULL), jnp.int32(FULL), false, jnp.int32(0))
        return BattleState(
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

    @jax.jit(static_argnums=0)
    def step(self, state: BattleState, action: Int[ArrayLike, "1"], key: Key[Array, ""]) -> BattleState:
        """One round: the AI's turn, and then the opponent's."""
        luck, opponent_key = draw(key)
        return self.play(state, action, Draws(luck, *mood(self.rules.opponent_skill, opponent_key)))

    def play(self, state: BattleState, action: Int[ArrayLike, "1"], draws: Draws) -> BattleState:
        """The deterministic core of `step`."""
        check_one_game(state)
        moved = ai_moves(state, one_token(action), draws.luck[0])
        reply = scripted_action(moved.player, moved.ai, draws.is_careful, draws.whim)
        return player_moves(moved, reply, draws.luck[1])._replace(invalid=moved.invalid)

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

        return state._replace(ai=guessed(state.ai, guesses[0]), player=guessed(state.player, guesses[1]))


def _chances(words: UInt32[Array, "2"]) -> Float[Array, "2"]:
    """Uniform in [0, 1), from the 23 bits that a float32 has room for."""
    return (words >> 9).astype(jnp.float32) * 2.0**-23


def draw(key: Key[Array, ""]) -> tuple[Int[Array, "2"], Key[Array, ""]]:
    """Each fighter's luck, and a key for the opponent."""
    words = jax.random.bits(one_key(key), (4,), jnp.uint32)
    luck = (_chances(words[:2]) * (2 * LUCK + 1)).astype(jnp.int32) - LUCK
    return luck, typed_keys(words[2:])


def mood(skill: Float[ArrayLike, ""], key: Key[Array, ""]) -> tuple[Bool[Array, ""], Int[Array, ""]]:
    """Whether the scripted opponent is careful, and its whim. A key that was drawn or split is two random words."""
    care, whim = _chances(jax.random.key_data(key)[-2:])
    return care < skill, (whim * len(ACTIONS)).astype(jnp.int32)


def scripted_action(actor: Fighter, foe: Fighter, is_careful: Bool[Array, ""], whim: Int[Array, ""]) -> Int[Array, ""]:
    return jnp.where(is_careful, best_action(actor, foe), whim)


def ai_moves(state: BattleState, action: Int[Array, ""], luck: Int[Array, ""]) -> BattleState:
    """The first half of a round."""
    ai, player = act(state.ai, state.player, action, luck)
    return _judged(state._replace(ai=ai, player=player), action, player.health == 0)


def player_moves(state: BattleState, action: Int[Array, ""], luck: Int[Array, ""]) -> BattleState:
    """The second half, in which an opponent that is knocked out does nothing."""
    before = state.player, state.ai
    player, ai = select(state.player.health > 0, act(*before, action, luck), before)
    is_over = (ai.health == 0) | (player.health == 0) | (state.round >= ROUNDS)
    round = jnp.where(is_over, state.round, state.round + 1)
    return _judged(state._replace(ai=ai, player=player, round=round), action, is_over)


def _judged(state: BattleState, action: Int[Array, ""], is_over: Bool[Array, ""]) -> BattleState:
    reward = _result(state.ai, state.player, is_over).astype(jnp.float32)
    invalid = (action < 0) | (action >= len(ACTIONS))
    return state._replace(reply=action, won=reward > 0, invalid=invalid, reward=reward, terminated=is_over)


def _result(ai: Fighter, player: Fighter, is_over: Bool[Array, ""]) -> Int[Array, ""]:
    """1 for a victory, -1 for a defeat, and otherwise 0."""
    return jnp.where(is_over, jnp.sign(ai.health - player.health), 0)
