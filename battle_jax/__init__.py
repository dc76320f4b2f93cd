"""The small duel that the battle AI trains on."""

from battle_jax.game import BattleGame
from battle_jax.policies.baselines import random_player, tactician
from battle_jax.rules import Rules
from battle_jax.state import BattleState
from battle_jax.two_player import TwoPlayerBattle

__all__ = ["BattleGame", "BattleState", "Rules", "TwoPlayerBattle", "random_player", "tactician"]
