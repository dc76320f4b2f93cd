"""A hero against a swarm of monsters that share one mind."""

from hive_jax.game import HiveGame
from hive_jax.maps import DEFAULT_MAP, Map
from hive_jax.policies.baselines import minimax, random_player
from hive_jax.policies.minimax import HeroWeights, search
from hive_jax.rules import FIXED_MAP, RANDOM_MAPS, Rules
from hive_jax.state import ACTIONS, HiveState

__all__ = [
    "ACTIONS",
    "DEFAULT_MAP",
    "FIXED_MAP",
    "RANDOM_MAPS",
    "HeroWeights",
    "HiveGame",
    "HiveState",
    "Map",
    "Rules",
    "minimax",
    "random_player",
    "search",
]
