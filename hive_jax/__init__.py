"""A hero against a swarm of monsters that share one mind."""

from hive_jax.game import HiveGame
from hive_jax.maps import DEFAULT_MAP, Map
from hive_jax.policies.baselines import minimax, random_player
from hive_jax.policies.minimax import HeroWeights, search
from hive_jax.policies.swarms import random_swarm, weighted_swarm
from hive_jax.rules import FIXED_MAP, RANDOM_MAPS, Rules
from hive_jax.state import ACTIONS, HiveState
from hive_jax.two_player import TwoPlayerHive, swarm_game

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
    "TwoPlayerHive",
    "minimax",
    "random_player",
    "random_swarm",
    "search",
    "swarm_game",
    "weighted_swarm",
]
