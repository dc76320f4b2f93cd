"""The small networks, for games whose actions are one token."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mousehive_core.model_spec import MLP_WIDTHS
from policy_jax.nn.cursor import cursor_features
from policy_jax.nn.layers import RELU_GAIN, Convolution, Dropout, Linear, heads
from policy_jax.nn.memory import GRU


class MLP(nn.Module):
    """Dense layers with ReLUs, then the two heads. Given a memory, it also returns the next one.

    Attributes:
        cursor: read the game's cursor features, if it has any, in place of the observation.
        dtype: of the hidden layers' matrix products.
        predicts: if given, the only tokens that get logits.
    """

    vocabulary: int
    widths: tuple[int, ...] = MLP_WIDTHS
    dropout: float = 0.0
    cursor: bool = False
    dtype: Any = jnp.float32
    predicts: tuple[int, ...] | None = None

    @nn.compact
    def __call__(
        self,
        observations: Float[Array, "batch ..."],
        tokens: Int[Array, "batch 1"],
        memory: Float[Array, "batch width"] | None = None,
    ) -> tuple[Array, ...]:
        x = observations.reshape(len(observations), 1, -1)
        if self.cursor and self.variables.get("tables"):
            x, _ = cursor_features(self.variables["tables"], observations, tokens[:, :0])
        for index, width in enumerate(self.widths):
            x = nn.relu(Linear(width, self.dtype, RELU_GAIN, name=f"hidden_{index}")(x))
            x = Dropout(self.dropout)(x)
        return _outputs(self, x, memory)


class ConvolutionalNetwork(nn.Module):
    """One static graph of convolutions, dense layers and ReLUs. Given a memory, it also returns the next one.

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
        self,
        observations: Float[Array, "batch rows columns channels"],
        tokens: Int[Array, "batch 1"],
        memory: Float[Array, "batch width"] | None = None,
    ) -> tuple[Array, ...]:
        x = observations
        for index, channels in enumerate(self.channels):
            x = nn.relu(Convolution(channels, self.dtype, RELU_GAIN, name=f"convolutions_{index}")(x))
        x = x.reshape(len(x), 1, -1)
        x = nn.relu(Linear(self.width, self.dtype, RELU_GAIN, name="hidden")(x))
        x = Dropout(self.dropout)(x)
        return _outputs(self, x, memory)


def _outputs(
    network: MLP | ConvolutionalNetwork, x: Float[Array, "batch 1 hidden"], memory: Float[Array, "batch width"] | None
) -> tuple[Array, ...]:
    """Logits [batch, 1, vocabulary], values [batch, 1] and, if there is a memory, the next one."""
    policy_head, value_head = heads(network.vocabulary, network.predicts)
    if memory is None:
        return policy_head(x), value_head(x)[..., 0]
    recalled, memory = GRU(network.dtype, name="memory")(x, memory)
    x += recalled
    return policy_head(x), value_head(x)[..., 0], memory
