"""A convolutional policy-and-value network, for games that show a grid and whose actions are one token."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from policy_jax.nn.layers import RELU_GAIN, Convolution, Linear, dropout, heads


class ConvolutionalNetwork(nn.Module):
    """One static graph of convolutions, dense layers and ReLUs.

    Attributes:
        channels: one 3x3 convolution for each. They keep the grid's size.
        width: of the dense layer between the convolutions and the heads.
        dtype: of all matrix products but the heads'.
        predicts: if given, the only tokens that get logits.
    """

    vocabulary: int
    channels: tuple[int, ...] = (16, 32)
    width: int = 64
    dropout: float = 0.0
    dtype: Any = jnp.float32
    predicts: tuple[int, ...] | None = None

    @nn.compact
    def __call__(
        self, observations: Float[Array, "batch rows columns channels"], tokens: Int[Array, "batch 1"]
    ) -> tuple[Float[Array, "batch 1 vocabulary"], Float[Array, "batch 1"]]:
        x = observations
        for index, channels in enumerate(self.channels):
            x = nn.relu(Convolution(channels, self.dtype, RELU_GAIN, name=f"convolutions_{index}")(x))
        x = x.reshape(len(x), 1, -1)
        x = nn.relu(Linear(self.width, self.dtype, RELU_GAIN, name="hidden")(x))
        x = dropout(x, self.dropout)
        policy_head, value_head = heads(self.vocabulary, self.predicts)
        return policy_head(x), value_head(x)[..., 0]
