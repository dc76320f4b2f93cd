"""The duel as a game: the policy is the AI, and the opponent is part of the rules."""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key

from battle_jax.rules import AFFLICTION_TURNS, DEFEND, FULL, LUCK, ROUNDS, Fighter, Rules, act
from battle_jax.tactics import best_action
from mousehive_core.battle import ACTIONS, feature_values, scaled
from mousehive_core.grammar import Grammar
from policy_jax.batching import select, unless_finished
from policy_jax.checks import check_one_game, one_key, one_token
from policy_jax.game import Features, Outcome


class BattleState(NamedTuple):
    """`round` counts from 1 and stays at the last one played; `reply` is the opponent's latest action."""

    ai: Fighter
    player: Fighter
    round: Int[Array, ""]
    reply: Int[Array, ""]
    won: Bool[Array, ""]
    invalid: Bool[Array, ""]
    reward: Float[Array, ""]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]


class Draws(NamedTuple):
    luck: Int[Array, "2"]
    is_careful: Bool[Array, ""]
    whim: Int[Array, ""]


@dataclass(frozen=True)
class BattleGame:
    rules: Rules = field(default_factory=Rules)

    name: ClassVar[str] = "battle"
    endings: ClassVar[tuple[str, ...]] = ("victory", "defeat", "draw")
    grammar: ClassVar[Grammar] = Grammar.single_choice(len(ACTIONS))
    opponent_rules: ClassVar[tuple[str, ...]] = ("opponent_skill",)
    check_action = staticmethod(grammar.check_choice)

    @property
    def max_turns(self) -> int:
        return ROUNDS

    def init(self, key: Key[Array, ""]) -> BattleState:
        one_key(key)  # a batch of keys would otherwise start one game
        false = jnp.bool(False)
        fresh = Fighter(jnp.int32(FULL), jnp.int32(FULL), false, jnp.int32(0))
        return BattleState(fresh, fresh, jnp.int32(1), jnp.int32(DEFEND), false, false, jnp.float32(0), false, false)

    @jax.jit(static_argnums=0)
    def step(self, state: BattleState, action: Int[ArrayLike, "1"], key: Key[Array, ""]) -> BattleState:
        """One round: the AI's turn, and then the opponent's."""
        chances = jax.random.uniform(one_key(key), (4,), jnp.float32)
        luck, whim = (chances[:2] * (2 * LUCK + 1)).astype(jnp.int32) - LUCK, (chances[3] * 3).astype(jnp.int32)
        return self.play(state, action, Draws(luck, chances[2] < self.rules.opponent_skill, whim))

    def play(self, state: BattleState, action: Int[ArrayLike, "1"], draws: Draws) -> BattleState:
        """The deterministic core of `step`."""
        check_one_game(state)
        action = one_token(action)
        ai, player = act(state.ai, state.player, action, draws.luck[0])
        reply = jnp.where(draws.is_careful, best_action(player, ai), draws.whim)
        player, ai = select(player.health > 0, act(player, ai, reply, draws.luck[1]), (player, ai))

        is_over = (ai.health == 0) | (player.health == 0) | (state.round >= ROUNDS)
        reward = (is_over * jnp.sign(ai.health - player.health)).astype(jnp.float32)
        invalid = (action < 0) | (action >= len(ACTIONS))
        after = BattleState(
            ai, player, state.round + ~is_over, reply, reward > 0, invalid, reward, is_over, state.truncated
        )
        return unless_finished(state, after)

    def observe(self, state: BattleState) -> Float[Array, "7"]:
        check_one_game(state)
        player, ai = (side._asdict() | {"status": side.status} for side in (state.player, state.ai))
        return jnp.stack(scaled(feature_values(player, ai, state.round)))

    def observation_bounds(self) -> tuple[float, float]:
        return 0, 1

    def outcome(self, state: BattleState) -> Outcome:
        score = state.terminated * jnp.sign(state.ai.health - state.player.health)
        ending = jnp.select([score > 0, score < 0], [0, 1], 2).astype(jnp.int32)
        return Outcome(state.won, score, state.round - ~state.terminated, ending)

    def features(self) -> Features:
        return Features({})

    def progress(self, state: BattleState) -> dict[str, Array]:
        return {"lead": state.ai.health - state.player.health}

    def imagine(self, state: BattleState, key: Key[Array, ""]) -> BattleState:
        """The observation does not say how long an affliction has left."""
        check_one_game(state)
        guesses = jax.random.randint(one_key(key), (2,), 1, AFFLICTION_TURNS + 1, jnp.int32)
        ai, player = (
            f._replace(afflicted=(f.afflicted > 0) * guess) for f, guess in zip(state[:2], guesses, strict=True)
        )
        return state._replace(ai=ai, player=player)
