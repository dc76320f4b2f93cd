"""The model card's class, which builds whichever twin a `model_config` describes."""

from typing import Any

from mousehive_core.model_spec import ModelConfig
from policy_torch.convolution import ConvolutionalNetwork
from policy_torch.mlp import MLP
from policy_torch.transformer import Transformer

OTHER_TYPES = {"mlp": MLP, "convolution": ConvolutionalNetwork}


class StructureAwareTransformer2B(Transformer):
    """Built from a checkpoint's `model_config`, or from the card's bare one, which gives a model with no cursor.

    A config of another `type` gives that type's twin in place of a transformer.
    """

    def __new__(cls, *arguments: Any, **settings: Any) -> Any:
        other = OTHER_TYPES.get(ModelConfig(type=settings["type"]).type) if "type" in settings else None
        return super().__new__(cls) if other is None else other(*arguments, **settings)
