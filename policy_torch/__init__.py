"""The PyTorch twins of the policy networks, their files, and their TFLite and ONNX exports. It imports no JAX."""

from policy_torch.files import load, save
from policy_torch.network import Twin
from policy_torch.one_token import MLP, ConvolutionalNetwork
from policy_torch.transformer import StructureAwareTransformer2B, Transformer

__all__ = ["MLP", "ConvolutionalNetwork", "StructureAwareTransformer2B", "Transformer", "Twin", "load", "save"]
