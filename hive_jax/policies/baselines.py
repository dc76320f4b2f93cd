"""The hero's built-in players."""

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Int, Key

from hive_jax.policies.minimax import DEFAULT_WEIGHTS, MAX_WEIGHT, HeroWeights, check_depth, leaves, search
from hive_jax.rules import Rules
from hive_jax.state import HiveState
from mousehive_core.errors import UserError
from policy_jax.game import Game
from policy_jax.policy import Policy
from policy_jax.randomness import pick


def random_player(game: Game) -> Policy:
    """Plays any legal action."""
    return Policy(Partial(_at_random, game), None, "random", "observation", cpu_envs=1024, game=game)


def _at_random(game: Game, _: None, states: HiveState, keys: Key[Array, " games"]) -> Int[Array, "games 1"]:
    return jax.vmap(pick)(keys, jax.vmap(game.legal_actions)(states))[:, None]


def minimax(game: Game, weights: HeroWeights = DEFAULT_WEIGHTS, depth: int = 3) -> Policy:
    """The hero that searches `depth` plies, against the monsters in view."""
    check_depth(game.rules, depth)
    if any(weight not in range(MAX_WEIGHT + 1) for weight in np.array(weights).tolist()):
        raise UserError(f"the hero's weights must be whole numbers from 0 to {MAX_WEIGHT}, not {list(weights)}")

    act, explain = Partial(_searched, game.rules, depth), Partial(_figures, game.rules, depth)
    params = HeroWeights(*np.array(weights, np.int32))
    is_small = leaves(depth, len(game.rules.layout.monsters)) < 100_000
    envs = 1024 if is_small else 16
    return Policy(act, params, "minimax", "observation", envs, explain=explain, game=game, settings={"depth": depth})


def _searched(
    rules: Rules, depth: int, weights: HeroWeights, states: HiveState, _: Key[Array, " games"]
) -> Int[Array, "games 1"]:
    return search(rules, states, weights, depth).action[:, None]


def _figures(rules: Rules, depth: int, weights: HeroWeights, states: HiveState) -> dict[str, Array]:
    decision = search(rules, states, weights, depth, counts=True)._asdict()
    return {name: decision[name] for name in ("value", "nodes", "pruned")}
