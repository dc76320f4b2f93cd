"""The duel as a game: the policy is the AI, and the opponent is part of the rules."""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key

from battle_jax import features, observation
from battle_jax.rules import AFFLICTION_TURNS, DEFEND, FULL, LUCK, ROUNDS, Fighter, Rules, act
from battle_jax.state import BattleState
from battle_jax.tactics import best_action
from mousehive_core.battle import ACTIONS
from mousehive_core.grammar import Grammar
from policy_jax.batching import select
from policy_jax.checks import check_one_game, one_key, one_token
from policy_jax.game import Game, Outcome


class Draws(NamedTuple):
    luck: Int[Array, "2"]
    is_careful: Bool[Array, ""]
    whim: Int[Array, ""]


@dataclass(frozen=True)
class BattleGame(Game, core="play"):
    rules: Rules = field(default_factory=Rules)

    name: ClassVar[str] = "battle"
    endings: ClassVar[tuple[str, ...]] = ("victory", "defeat", "draw")
    grammar: ClassVar[Grammar] = Grammar.single_choice(len(ACTIONS))
    can_truncate: ClassVar[bool] = False
    opponent_rules: ClassVar[tuple[str, ...]] = ("opponent_skill",)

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
        chances = jax.random.uniform(one_key(key), (4,), jnp.float32)
        draws = Draws(
            luck=(chances[:2] * (2 * LUCK + 1)).astype(jnp.int32) - LUCK,
            is_careful=chances[2] < self.rules.opponent_skill,
            whim=(chances[3] * len(ACTIONS)).astype(jnp.int32),
        )
        return self.play(state, action, draws)

    def play(self, state: BattleState, action: Int[ArrayLike, "1"], draws: Draws) -> BattleState:
        """The deterministic core of `step`."""
        check_one_game(state)
        action = one_token(action)
        ai, player = act(state.ai, state.player, action, draws.luck[0])
        reply = jnp.where(draws.is_careful, best_action(player, ai), draws.whim)
        player, ai = select(player.health > 0, act(player, ai, reply, draws.luck[1]), (player, ai))

        is_over = (ai.health == 0) | (player.health == 0) | (state.round >= ROUNDS)
        reward = _result(ai, player, is_over).astype(jnp.float32)
        return BattleState(
            ai=ai,
            player=player,
            round=jnp.where(is_over, state.round, state.round + 1),
            reply=reply,
            won=reward > 0,
            invalid=(action < 0) | (action >= len(ACTIONS)),
            reward=reward,
            terminated=is_over,
            truncated=state.truncated,
        )

    def legal_actions(self, state: BattleState) -> Bool[Array, "3"]:
        """A SPECIAL without the energy for it is legal, and does nothing."""
        check_one_game(state)
        return jnp.ones(len(ACTIONS), bool)

    def observe(self, state: BattleState) -> Float[Array, "7"]:
        return observation.observe(state)

    def observation_bounds(self) -> tuple[float, float]:
        return observation.BOUNDS

    def outcome(self, state: BattleState) -> Outcome:
        score = _result(state.ai, state.player, state.terminated)
        ending = jnp.select([score > 0, score < 0], [0, 1], 2).astype(jnp.int32)
        turns = jnp.where(state.terminated, state.round, state.round - 1)
        return Outcome(state.won, score, turns, ending)

    def progress(self, state: BattleState) -> dict[str, Array]:
        return features.progress(state)

    def imagine(self, state: BattleState, key: Key[Array, ""]) -> BattleState:
        """The observation does not say how long an affliction has left."""
        check_one_game(state)
        guesses = jax.random.randint(one_key(key), (2,), 1, AFFLICTION_TURNS + 1, jnp.int32)

        def guessed(fighter: Fighter, turns: Int[Array, ""]) -> Fighter:
            return fighter._replace(afflicted=jnp.where(fighter.afflicted > 0, turns, 0))

        return state._replace(ai=guessed(state.ai, guesses[0]), player=guessed(state.player, guesses[1]))


def _result(ai: Fighter, player: Fighter, is_over: Bool[Array, ""]) -> Int[Array, ""]:
    """1 for a victory, -1 for a defeat, and otherwise 0."""
    return jnp.where(is_over, jnp.sign(ai.health - player.health), 0)
