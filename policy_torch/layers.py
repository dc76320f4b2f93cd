"""The twin of `policy_jax.nn.layers`."""

import math

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn import functional

from mousehive_core.model_spec import NORM_EPSILON, ModelConfig


class Convolutions(nn.ModuleList):
    """The config's padded 3x3 convolutions, each with a ReLU. The result is flattened channels last, as Flax's is."""

    def __init__(self, config: ModelConfig, stride: int) -> None:
        super().__init__()
        rows, columns, channels = config.observation_shape
        for outputs in config.conv_channels:
            self.append(nn.Conv2d(channels, outputs, 3, stride=stride, padding=1))
            rows, columns, channels = math.ceil(rows / stride), math.ceil(columns / stride), outputs
        self.output_size = rows * columns * channels

    def forward(self, pictures: Float[Tensor, "batch rows columns channels"]) -> Float[Tensor, "batch output_size"]:
        x = pictures.permute(0, 3, 1, 2)
        for convolution in self:
            x = functional.relu(convolution(x))
        return x.permute(0, 2, 3, 1).flatten(1)


class GRU(nn.Module):
    """The twin of `policy_jax.nn.memory.GRU`."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.from_input, self.from_memory = nn.Linear(inputs, 3 * width), nn.Linear(width, 3 * width)
        self.recall = nn.Linear(width, inputs)

    def forward(
        self, x: Float[Tensor, "batch 1 inputs"], memory: Float[Tensor, "batch width"]
    ) -> tuple[Float[Tensor, "batch 1 inputs"], Float[Tensor, "batch width"]]:
        """What the new memory adds to `x`, and that memory."""
        width, memory = memory.shape[1], memory.to(x.dtype)
        new, old = self.from_input(x[:, 0]), self.from_memory(memory)
        gates = new[:, : 2 * width] + old[:, : 2 * width]
        reset, kept = torch.sigmoid(gates[:, :width]), torch.sigmoid(gates[:, width:] + 1)
        candidate = torch.tanh(new[:, 2 * width :] + reset * old[:, 2 * width :])
        memory = candidate + kept * (memory - candidate)
        return self.recall(memory)[:, None], memory


class Block(nn.Module):
    """Attention, then a feed-forward. State dicts hold the layers of both directly under the block."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, hidden = config, config.hidden_dim
        self.attention_norm = nn.RMSNorm(hidden, NORM_EPSILON)
        self.qkv = nn.Linear(hidden, (config.num_heads + 2 * config.num_kv_heads) * config.head_dim)
        self.attention_out = nn.Linear(hidden, hidden)
        self.feed_forward_norm = nn.RMSNorm(hidden, NORM_EPSILON)
        self.widen = nn.Linear(hidden, config.ff_dim)
        self.narrow = nn.Linear(config.ff_dim, hidden)
        self.dropout = nn.Dropout(config.dropout)

    def forward(
        self,
        x: Float[Tensor, "batch length hidden"],
        visible: Bool[Tensor, "length positions"],
        cache: Float[Tensor, "batch 2*kv_heads positions head_dim"] | None = None,
        slot: Bool[Tensor, "positions 1"] | None = None,
    ) -> tuple[Float[Tensor, "batch length hidden"], Float[Tensor, "batch 2*kv_heads positions head_dim"]]:
        """With a cache of keys and values, `x` is one token, which goes in at `slot`."""
        attended, cache = self.attention(x, visible, cache, slot)
        x = x + self.dropout(attended)
        x = x + self.dropout(self.feed_forward(x))
        return x, cache

    def attention(self, x: Tensor, visible: Tensor, cache: Tensor | None, slot: Tensor | None) -> tuple[Tensor, Tensor]:
        heads, kv_heads = self.config.num_heads, self.config.num_kv_heads
        projected = self.qkv(self.attention_norm(x)).unflatten(-1, (-1, self.config.head_dim)).transpose(1, 2)
        queries, fresh = projected[:, :heads], projected[:, heads:]
        cache = fresh if cache is None or slot is None else torch.where(slot, fresh, cache)
        attended = functional.scaled_dot_product_attention(
            queries, cache[:, :kv_heads], cache[:, kv_heads:], visible, enable_gqa=True
        )
        return self.attention_out(attended.transpose(1, 2).flatten(2)), cache

    def feed_forward(self, x: Float[Tensor, "... hidden"]) -> Float[Tensor, "... hidden"]:
        widened = functional.gelu(self.widen(self.feed_forward_norm(x)), approximate="tanh")
        return self.narrow(widened)
