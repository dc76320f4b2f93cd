"""The transformer's parts."""

from functools import partial
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mousehive_core.model_spec import NORM_EPSILON, ModelConfig
from policy_jax.devices import by_platform
from policy_jax.nn.attention import Cache, DecodeCache, attend, attend_to_cache
from policy_jax.nn.precision import precision_of
from policy_jax.nn.shards import Shard

FEW_FEATURES = 16


class Linear(nn.Module):
    """Multiplies in `dtype`. The product has that type too, or the backward pass would multiply in float32.

    Attributes:
        only: if given, the features to compute.
    """

    features: int
    dtype: Any = jnp.float32
    gain: float = 1.0
    only: tuple[int, ...] | None = None

    cells: ClassVar[int] = 1  # of the input, that one output reads

    @nn.compact
    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... features"]:
        x = x.astype(self.dtype)
        kernel: Array | Shard | None = self.get_variable("params", "kernel")
        if isinstance(kernel, Shard):
            product = kernel.multiply(self._product, x)
        else:
            initial = nn.initializers.variance_scaling(self.gain**2, "fan_in", "normal")
            shape = self.cells * x.shape[-1], self.features
            product = self._product(x, self.param("kernel", initial, shape, jnp.float32))
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        return product + jnp.broadcast_to(self._wanted(bias), product.shape)

    @nn.nowrap
    def _wanted(self, columns: Float[Array, "... features"]) -> Float[Array, "... wanted"]:
        is_some = self.only and len(self.only) < self.features
        return columns[..., np.array(self.only)] if is_some else columns

    @nn.nowrap
    def _product(self, x: Float[Array, "... inputs"], kernel: Float[Array, "inputs features"]) -> Array:
        rows, kernel = x.reshape(-1, x.shape[-1]), self._wanted(kernel).astype(self.dtype)
        multiply = partial(jnp.matmul, rows, kernel, precision=precision_of(self.dtype))
        if self.only and len(self.only) <= FEW_FEATURES:
            # As a plain sum, a narrow head shares one kernel with the norm before it and the choice after it.
            product = by_platform(cpu=multiply, accelerator=lambda: (rows[:, None] * kernel.T[None]).sum(-1))
        else:
            product = multiply()
        return product.reshape(*x.shape[:-1], -1)


class Convolution(Linear):
    """A padded 3x3 convolution of stride 2."""

    cells: ClassVar[int] = 9

    @nn.nowrap
    def _product(self, x: Float[Array, "batch rows columns channels"], kernel: Float[Array, "9*channels out"]) -> Array:
        def over_patches() -> Array:
            rows, columns = x.shape[1:3]
            padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
            shifts = [padded[:, r : r + rows : 2, c : c + columns : 2] for r in range(3) for c in range(3)]
            return Linear._product(self, jnp.concatenate(shifts, -1), kernel)

        def directly() -> Array:
            return jax.lax.conv_general_dilated(
                x,
                kernel.reshape(3, 3, -1, self.features).astype(self.dtype),
                window_strides=(2, 2),
                padding=((1, 1), (1, 1)),
                dimension_numbers=("NHWC", "HWIO", "NHWC"),
                precision=precision_of(self.dtype),
            )

        # A CPU trains faster with a matrix product.
        return by_platform(cpu=over_patches, accelerator=directly)


class Encoder(nn.Module):
    """State tokens: one for each part of a flat observation, or one from a picture's convolutions."""

    config: ModelConfig
    dtype: Any

    @nn.compact
    def __call__(self, observations: Float[Array, "batch ..."]) -> Float[Array, "batch state_tokens hidden"]:
        if self.config.picture_shape:
            x = observations
            for index, channels in enumerate(self.config.conv_channels):
                x = nn.relu(Convolution(channels, self.dtype, name=f"convolutions_{index}")(x))
            parts = [x]
        else:
            parts = [
                observations[:, start:stop, None] == jnp.arange(-1, levels - 1).reshape(1, 1, -1)
                if levels
                else observations[:, start:stop] / scale
                for start, stop, scale, levels in self.config.segments
            ]
        embed = (Linear(self.config.hidden_dim, self.dtype, name=f"parts_{index}") for index in range(len(parts)))
        return jnp.stack([layer(part.reshape(len(part), -1)) for layer, part in zip(embed, parts, strict=True)], 1)


class Block(nn.Module):
    """Pre-norm grouped-query attention, then a GELU feed-forward. Query head `i` reads KV head `i // group`."""

    config: ModelConfig
    dtype: Any
    training: bool

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch length hidden"], cache: DecodeCache | None, first: Int[Array, ""] | int, skip: int
    ) -> tuple[Float[Array, "batch length-skip hidden"], Any]:
        """`x` starts at position `first`. Its first `skip` tokens give keys and values, but get no output."""
        config, (batch, length, hidden) = self.config, x.shape
        dropout = nn.Dropout(config.dropout, deterministic=not self.training)
        residual_gain = (2 * config.num_layers) ** -0.5

        normed = nn.RMSNorm(NORM_EPSILON, name="attention_norm")(x.reshape(-1, hidden))
        heads = config.num_heads + 2 * config.num_kv_heads
        projected = Linear(heads * config.head_dim, self.dtype, name="qkv")(normed)
        projected = projected.reshape(batch, length, heads, -1).swapaxes(1, 2)
        queries, keys, values = jnp.split(projected, [config.num_heads, config.num_heads + config.num_kv_heads], 1)
        x, queries = x[:, skip:].reshape(-1, hidden), queries[:, :, skip:]
        grouped = queries.reshape(batch, config.num_kv_heads, -1, *queries.shape[2:])
        if cache is None:
            attended, filled = attend(grouped, Cache(keys, values), skip, self.dtype), Cache(keys, values)
        else:
            attended, filled = attend_to_cache(grouped, Cache(keys, values), cache, first)
        attended = attended.reshape(queries.shape).swapaxes(1, 2).reshape(x.shape)
        x += dropout(Linear(hidden, self.dtype, residual_gain, name="attention_out")(attended))

        widened = Linear(config.ff_dim, self.dtype, name="widen")(nn.RMSNorm(NORM_EPSILON, name="feed_forward_norm")(x))
        x += dropout(Linear(hidden, self.dtype, residual_gain, name="narrow")(nn.gelu(widened, approximate=True)))
        return x.reshape(batch, -1, hidden), filled
