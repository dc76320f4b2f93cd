"""Any game as a Gymnasium environment, single or vector."""

from policy_jax.environments.single import GameEnv
from policy_jax.environments.tokens import TokenGame
from policy_jax.environments.vector import GameVectorEnv

__all__ = ["GameEnv", "GameVectorEnv", "TokenGame"]
