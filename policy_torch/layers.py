"""The twin of `policy_jax.nn.layers`."""

from itertools import pairwise

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn import functional

from mousehive_core.model_spec import NORM_EPSILON, ModelConfig


class Encoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        if config.picture_shape:
            rows, columns, channels = config.picture_shape
            depths, shrink = (channels, *config.conv_channels), 2 ** len(config.conv_channels)
            self.convolutions = nn.ModuleList(nn.Conv2d(a, b, 3, stride=2, padding=1) for a, b in pairwise(depths))
            widths = [-(-rows // shrink) * -(-columns // shrink) * depths[-1]]
        else:
            widths = [(stop - start) * (levels or 1) for start, stop, _, levels in config.segments]
        self.parts = nn.ModuleList(nn.Linear(width, config.hidden_dim) for width in widths)

    def forward(self, observations: Float[Tensor, "batch ..."]) -> Float[Tensor, "batch state_tokens hidden"]:
        if self.config.picture_shape:
            x = observations.permute(0, 3, 1, 2)
            for convolution in self.convolutions:
                x = functional.relu(convolution(x))
            parts = [x.permute(0, 2, 3, 1)]  # Flax flattens with channels last
        else:
            device, dtype = observations.device, observations.dtype
            parts = [
                (observations[:, start:stop, None] == torch.arange(-1, levels - 1, device=device)).to(dtype)
                if levels
                else observations[:, start:stop] / scale
                for start, stop, scale, levels in self.config.segments
            ]
        return torch.cat([layer(part.flatten(1))[:, None] for layer, part in zip(self.parts, parts, strict=True)], 1)


class Block(nn.Module):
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
        heads, kv_heads = self.config.num_heads, self.config.num_kv_heads
        projected = self.qkv(self.attention_norm(x)).unflatten(-1, (-1, self.config.head_dim)).transpose(1, 2)
        queries, fresh = projected[:, :heads], projected[:, heads:]
        cache = fresh if cache is None or slot is None else torch.where(slot, fresh, cache)
        attended = functional.scaled_dot_product_attention(
            queries, cache[:, :kv_heads], cache[:, kv_heads:], visible, enable_gqa=True
        )
        x = x + self.dropout(self.attention_out(attended.transpose(1, 2).flatten(2)))
        widened = functional.gelu(self.widen(self.feed_forward_norm(x)), approximate="tanh")
        return x + self.dropout(self.narrow(widened)), cache
