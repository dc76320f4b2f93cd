"""The duel's built-in players. The strong one is minimax over four turns, with average luck.

It alternates maxima and minima, and negates neither: as negamax it played other games on an H100 than on a CPU.
"""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, UInt32

from battle_jax.state import BattleState, Fighter, act
from mousehive_core.battle import ACTIONS
from policy_jax.batching import with_rank
from policy_jax.game import Game
from policy_jax.policy import Policy

TURNS, KNOCKOUT = 4, 10_000
ARRAY_PLIES = 2  # the later ones are unrolled
HEALTH_WORTH, ENERGY_WORTH, AFFLICTION_WORTH = 10, 3, 40


def _standing(fighter: Fighter) -> Int[Array, "..."]:
    return HEALTH_WORTH * fighter.health + ENERGY_WORTH * fighter.energy - AFFLICTION_WORTH * fighter.afflicted


def _value(actor: Fighter, foe: Fighter, action: Int[ArrayLike, "..."], ply: int) -> Int[Array, "..."]:
    """What an action is worth to the fighter who moves at ply 0."""
    actor, foe = act(actor, foe, action, 0)
    first, second, knockout = (foe, actor, ply - KNOCKOUT) if ply % 2 else (actor, foe, KNOCKOUT - ply)
    later = _standing(first) - _standing(second) if ply + 1 == TURNS else _best_value(foe, actor, ply + 1)
    return jnp.where(foe.health == 0, knockout, later)


def _values(actor: Fighter, foe: Fighter, ply: int) -> Int[Array, "3 ..."]:
    """Each such ply adds a leading axis."""
    actor, foe = with_rank((actor, foe), ply + 1)
    return _value(actor, foe, jnp.arange(3).reshape(3, *(1,) * ply), ply)


def _best_value(actor: Fighter, foe: Fighter, ply: int) -> Int[Array, "..."]:
    best_of_all, best_of_two = (jnp.min, jnp.minimum) if ply % 2 else (jnp.max, jnp.maximum)
    if ply < ARRAY_PLIES:
        return best_of_all(_values(actor, foe, ply), 0)
    # Where the action is a constant, the compiler drops the rules of the other two.
    return reduce(best_of_two, [_value(actor, foe, action, ply) for action in range(3)])


def best_action(actor: Fighter, foe: Fighter) -> Int[Array, ""]:
    return jax.lax.argmax(_values(actor, foe, 0), 0, jnp.int32)


def tactician(game: Game) -> Policy:
    """Plays minimax over four turns, with average luck."""
    return Policy(_best_actions, None, "tactician", "state", cpu_envs=1024, game=game)


def _best_actions(_: None, states: BattleState, keys: Key[Array, " games"]) -> Int[Array, "games 1"]:
    return jax.vmap(best_action)(states.ai, states.player)[:, None]


def random_player(game: Game) -> Policy:
    """Plays any legal action."""
    return Policy(Partial(_at_random, game), None, "random", "observation", cpu_envs=1024, game=game)


def _at_random(game: Game, _: None, states: BattleState, keys: Key[Array, " games"]) -> Int[Array, "games 1"]:
    def choose(state: BattleState, key: Key[Array, ""]) -> Int[Array, "1"]:
        legal = game.legal_actions(state)
        rank = jax.random.randint(key, (1,), 0, legal.sum(dtype=jnp.int32), jnp.int32)
        return (legal.cumsum(dtype=jnp.int32) <= rank).sum(keepdims=True, dtype=jnp.int32)

    return jax.vmap(choose)(states, keys)


def scripted(game: Game) -> Policy:
    """The opponent of the rules: the tactician's move with a chance of its skill, which is its `params`."""
    skill = game.rules.opponent_skill
    return Policy(_by_skill, np.float32(skill), f"skill {skill:g}", "state", cpu_envs=1024, game=game)


def _by_skill(skill: Float[Array, "*games"], states: BattleState, keys: Key[Array, " games"]) -> Int[Array, "games 1"]:
    moods = jax.vmap(mood)(jnp.broadcast_to(skill, keys.shape), keys)
    return jax.vmap(scripted_action)(states.ai, states.player, *moods)[:, None]


def chances(words: UInt32[Array, "2"]) -> Float[Array, "2"]:
    """Uniform in [0, 1), from the 23 bits that a float32 has room for."""
    return (words >> 9).astype(jnp.float32) * 2.0**-23


def mood(skill: Float[ArrayLike, ""], key: Key[Array, ""]) -> tuple[Bool[Array, ""], Int[Array, ""]]:
    """Whether the scripted opponent is careful, and its whim. A key that was drawn or split is two random words."""
    care, whim = chances(jax.random.key_data(key)[-2:])
    return care < skill, (whim * len(ACTIONS)).astype(jnp.int32)


def scripted_action(actor: Fighter, foe: Fighter, is_careful: Bool[Array, ""], whim: Int[Array, ""]) -> Int[Array, ""]:
    return jnp.where(is_careful, best_action(actor, foe), whim)
