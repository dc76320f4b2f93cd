"""The duel's built-in players."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key

from battle_jax.game import mood, scripted_action
from battle_jax.state import BattleState
from battle_jax.tactics import best_action
from policy_jax.game import Game
from policy_jax.policy import Policy


def tactician(game: Game) -> Policy:
    """Plays minimax over four turns, with average luck."""

    def act(_: None, states: BattleState, keys: Key[Array, " games"]) -> Int[Array, "games 1"]:
        return jax.vmap(best_action)(states.ai, states.player)[:, None]

    return Policy(act, None, "tactician", "state", cpu_envs=1024, game=game)


def random_player(game: Game) -> Policy:
    """Plays any legal action."""

    def choose(state: BattleState, key: Key[Array, ""]) -> Int[Array, "1"]:
        legal = game.legal_actions(state)
        rank = jax.random.randint(key, (1,), 0, legal.sum(dtype=jnp.int32), jnp.int32)
        return (legal.cumsum(dtype=jnp.int32) <= rank).sum(keepdims=True, dtype=jnp.int32)

    def act(_: None, states: BattleState, keys: Key[Array, " games"]) -> Int[Array, "games 1"]:
        return jax.vmap(choose)(states, keys)

    return Policy(act, None, "random", "observation", cpu_envs=1024, game=game)


def scripted(game: Game) -> Policy:
    """The opponent of the rules: the tactician's move with a chance of its skill, which is its `params`."""
    skill = game.rules.opponent_skill
    return Policy(_by_skill, np.float32(skill), f"skill {skill:g}", "state", cpu_envs=1024, game=game)


def _by_skill(skill: Float[Array, "*games"], states: BattleState, keys: Key[Array, " games"]) -> Int[Array, "games 1"]:
    moods = jax.vmap(mood)(jnp.broadcast_to(skill, keys.shape), keys)
    return jax.vmap(scripted_action)(states.ai, states.player, *moods)[:, None]
