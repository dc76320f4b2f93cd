"""The transformer's parts. Einsum axes: b batch, q query, k key, h KV head, g query within its group, d depth."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mousehive_pi.model_spec import NORM_EPSILON, ModelConfig


class Cache(NamedTuple):
    keys: Float[Array, "batch kv_heads positions head_dim"]
    values: Float[Array, "batch kv_heads positions head_dim"]


class Linear(nn.Module):
    """Multiplies in `dtype`. The product has that type too, or the backward pass would multiply in float32.

    Attributes:
        only: if given, the features to compute.
    """

    features: int
    dtype: Any = jnp.float32
    gain: float = 1.0
    only: tuple[int, ...] | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... features"]:
        initial = nn.initializers.variance_scaling(self.gain**2, "fan_in", "normal")
        kernel = self.param("kernel", initial, (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        if self.only:
            kernel, bias = kernel[:, list(self.only)], bias[(list(self.only),)]
        rows = x.reshape(-1, x.shape[-1]).astype(self.dtype)
        product = rows @ kernel.astype(self.dtype)
        return (product + bias).reshape(*x.shape[:-1], -1)


class Encoder(nn.Module):
    """State tokens: one for each part of a flat observation, or one from a picture's convolutions."""

    config: ModelConfig
    dtype: Any

    @nn.compact
    def __call__(self, observations: Float[Array, "batch ..."]) -> Float[Array, "batch state_tokens hidden"]:
        if self.config.picture_shape:
            x = observations
            for index, channels in enumerate(self.config.conv_channels):
                x = nn.relu(Linear(channels, self.dtype, name=f"convolutions_{index}")(_patches(x)))
            parts = [x]
        else:
            parts = [
                observations[:, start:stop, None] == jnp.arange(-1, levels - 1)
                if levels
                else observations[:, start:stop] / scale
                for start, stop, scale, levels in self.config.segments
            ]
        embed = (Linear(self.config.hidden_dim, self.dtype, name=f"parts_{index}") for index in range(len(parts)))
        return jnp.stack([layer(part.reshape(len(part), -1)) for layer, part in zip(embed, parts, strict=True)], 1)


def _patches(x: Float[Array, "batch rows columns channels"]) -> Float[Array, "batch rows/2 columns/2 9*channels"]:
    """The inputs of a padded 3x3 convolution of stride 2: as a matrix product it trains faster on a CPU."""
    rows, columns = x.shape[1:3]
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    return jnp.concatenate([x[:, r : r + rows : 2, c : c + columns : 2] for r in range(3) for c in range(3)], -1)


def attend(
    queries: Float[Array, "batch h g q d"], cache: Cache, first: Int[Array, ""] | int
) -> Float[Array, "batch h g q d"]:
    """Causal attention, where query 0 stands at position `first`."""
    visible = jnp.arange(cache.keys.shape[2]) <= first + jnp.arange(queries.shape[3])[:, None]
    scores = jnp.einsum("bhgqd,bhkd->bhgqk", queries, cache.keys).astype(jnp.float32)
    weights = jax.nn.softmax(jnp.where(visible, scores * queries.shape[-1] ** -0.5, -1e30))
    return jnp.einsum("bhgqk,bhkd->bhgqd", weights.astype(queries.dtype), cache.values)


class Block(nn.Module):
    """Pre-norm grouped-query attention, then a GELU feed-forward. Query head `i` reads KV head `i // group`."""

    config: ModelConfig
    dtype: Any
    training: bool

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch length hidden"], cache: Cache | None, first: Int[Array, ""] | int, skip: int
    ) -> tuple[Float[Array, "batch length-skip hidden"], Cache]:
        """`x` starts at position `first`. Its first `skip` tokens give keys and values, but get no output."""
        config, (batch, length, hidden) = self.config, x.shape
        dropout = nn.Dropout(config.dropout, deterministic=not self.training)
        residual_gain = (2 * config.num_layers) ** -0.5

        normed = nn.RMSNorm(NORM_EPSILON, name="attention_norm")(x)
        heads = config.num_heads + 2 * config.num_kv_heads
        projected = Linear(heads * config.head_dim, self.dtype, name="qkv")(normed).astype(self.dtype)
        projected = projected.reshape(batch, length, heads, -1).swapaxes(1, 2)
        queries, *fresh = jnp.split(projected, [config.num_heads, config.num_heads + config.num_kv_heads], 1)
        if cache is not None:
            fresh = [
                jax.lax.dynamic_update_slice_in_dim(old, new, first, 2) for old, new in zip(cache, fresh, strict=True)
            ]
        cache, x, queries = Cache(*fresh), x[:, skip:], queries[:, :, skip:]
        grouped = queries.reshape(batch, config.num_kv_heads, -1, *queries.shape[2:])
        attended = attend(grouped, cache, first + skip).reshape(queries.shape).swapaxes(1, 2).reshape(x.shape)
        x += dropout(Linear(hidden, self.dtype, residual_gain, name="attention_out")(attended))

        widened = Linear(config.ff_dim, self.dtype, name="widen")(nn.RMSNorm(NORM_EPSILON, name="feed_forward_norm")(x))
        x += dropout(Linear(hidden, self.dtype, residual_gain, name="narrow")(nn.gelu(widened, approximate=True)))
        return x, cache
