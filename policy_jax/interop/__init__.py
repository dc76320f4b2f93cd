"""Any game as a Gymnasium environment, single or vector."""

from policy_jax.interop.single import GameEnv
from policy_jax.interop.tokens import TokenGame
from policy_jax.interop.vector import GameVectorEnv

__all__ = ["GameEnv", "GameVectorEnv", "TokenGame"]
