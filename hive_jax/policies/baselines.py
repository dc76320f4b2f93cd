"""The hero that plays at random, and the swarm's built-in players."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int, Key

from hive_jax.rules import RANDOM_MAPS, Rules
from hive_jax.settings import MAX_SWARM_WEIGHT
from hive_jax.state import STEPS, HiveState
from hive_jax.swarm import hundredths, swarm_acts, tie_breaks
from mousehive_core.errors import UserError
from policy_jax.game import Game
from policy_jax.policy import Policy, Sight
from policy_jax.randomness import pick
from policy_jax.two_player import SECOND


def random_player(game: Game) -> Policy:
    """Plays any legal action."""
    return Policy(Partial(_at_random, game), None, "random", "observation", cpu_envs=1024, game=game)


def _at_random(game: Game, _: None, states: HiveState, keys: Key[Array, " games"]) -> Int[Array, "games 1"]:
    return jax.vmap(pick)(keys, jax.vmap(game.legal_actions)(states))[:, None]


def swarms_own(game: Any) -> Game:
    """A swarm may be asked for with the hero's game."""
    return game.two_player.one_player(SECOND) if game.side != SECOND else game


def weighted_swarm(game: Game, weights: Sequence[float] | None = None) -> Policy:
    """The swarm that weighs pursuit, separation and aggression, by default as the rules do.

    Its `params` are the three weights, or three for each game.
    """
    typed = np.asarray(game.rules.swarm_weights if weights is None else weights, np.float64)
    if typed.shape != (3,) or not (abs(typed) <= MAX_SWARM_WEIGHT).all():
        raise UserError(f"the swarm's weights must be 3 numbers within ±{MAX_SWARM_WEIGHT:,}, not {typed.tolist()}")
    rounded = np.round(typed * 100) / 100  # in float64, as `hundredths` rounds typed numbers
    name = "weights " + ",".join(f"{weight:g}" for weight in rounded)
    act = Partial(_by_weights, replace(game.rules, swarm_weights=RANDOM_MAPS.swarm_weights))
    sees: Sight = "observation" if game.rules.monster_vision else "state"  # it knows what blocks each step
    return Policy(act, rounded.astype(np.float32), name, sees, cpu_envs=1024, game=swarms_own(game))


def _by_weights(
    rules: Rules, weights: Float[Array, "*games 3"], states: HiveState, keys: Key[Array, " games"]
) -> Int[Array, "games monsters"]:
    def steps(weights: Int[Array, "3"], state: HiveState, key: Key[Array, ""]) -> Int[Array, " monsters"]:
        return swarm_acts(rules, state._replace(swarm_weights=weights), tie_breaks(rules, key))[1]

    return jax.vmap(steps)(jnp.broadcast_to(hundredths(weights), (len(keys), 3)), states, keys)


def random_swarm(game: Game) -> Policy:
    """Each monster takes any step, or stays."""
    return Policy(_random_steps, None, "random", "observation", cpu_envs=1024, game=swarms_own(game))


def _random_steps(_: None, states: HiveState, keys: Key[Array, " games"]) -> Int[Array, "games monsters"]:
    shape = (len(states.fight.monsters),)
    return jax.vmap(lambda key: jax.random.randint(key, shape, 0, len(STEPS), jnp.int32))(keys)
