"""The PyTorch twin of the policy network, its files, and its TFLite export. It imports no JAX."""

from policy_torch.files import load, save
from policy_torch.network import StructureAwareTransformer2B

__all__ = ["StructureAwareTransformer2B", "load", "save"]
