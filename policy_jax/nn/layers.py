"""The blocks that the networks are built from."""

from functools import partial
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mousehive_core.model_spec import NORM_EPSILON, START_TOKEN
from policy_jax.devices import by_platform
from policy_jax.nn.attention import KeyValueCache, KeyValues, attend, attend_to_cache, attention_weights, causal_mask
from policy_jax.nn.precision import precision_of
from policy_jax.nn.shards import Shard

FEW_FEATURES, FEW_INPUTS = 16, 2**19
RELU_GAIN = 2**0.5


class Linear(nn.Module):
    """Multiplies in `dtype`. The product has that type too, or the backward pass would multiply in float32.

    Attributes:
        gain: the initial weights' spread, where 1 keeps the input's.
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
        return product + jnp.broadcast_to(self.wanted(bias), product.shape)

    @nn.nowrap
    def inputs(self, x: Float[Array, "... inputs"]) -> Float[Array, "... cells*inputs"]:
        """What the kernel multiplies."""
        return x

    @nn.nowrap
    def wanted(self, columns: Float[Array, "... features"]) -> Float[Array, "... wanted"]:
        is_some = self.only and len(self.only) < self.features
        return columns[..., np.array(self.only)] if is_some else columns

    @nn.nowrap
    def _product(self, x: Float[Array, "... inputs"], kernel: Float[Array, "inputs features"]) -> Array:
        rows, kernel = x.reshape(-1, x.shape[-1]), self.wanted(kernel).astype(self.dtype)
        multiply = partial(jnp.matmul, rows, kernel, precision=precision_of(self.dtype))
        if self.only and len(self.only) <= FEW_FEATURES and rows.size <= FEW_INPUTS:
            # As a plain sum, a narrow head shares one kernel with the norm before it and the choice after it.
            # With more inputs that kernel is many times slower than the product.
            product = by_platform(cpu=multiply, accelerator=lambda: (rows[:, None] * kernel.T[None]).sum(-1))
        else:
            product = multiply()
        return product.reshape(*x.shape[:-1], -1)


class Convolution(Linear):
    """A padded 3x3 convolution."""

    stride: int = 1

    cells: ClassVar[int] = 9

    @nn.nowrap
    def inputs(self, x: Float[Array, "batch rows columns channels"]) -> Float[Array, "batch _ _ 9*channels"]:
        rows, columns = x.shape[1:3]
        step = self.stride
        padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        shifts = [padded[:, r : r + rows : step, c : c + columns : step] for r in range(3) for c in range(3)]
        return jnp.concatenate(shifts, -1)

    @nn.nowrap
    def _product(self, x: Float[Array, "batch rows columns channels"], kernel: Float[Array, "9*channels out"]) -> Array:
        def over_patches() -> Array:
            return Linear._product(self, self.inputs(x), kernel)

        def directly() -> Array:
            return jax.lax.conv_general_dilated(
                x,
                kernel.reshape(3, 3, -1, self.features).astype(self.dtype),
                window_strides=(self.stride, self.stride),
                padding=((1, 1), (1, 1)),
                dimension_numbers=("NHWC", "HWIO", "NHWC"),
                precision=precision_of(self.dtype),
            )

        # A CPU trains faster with a matrix product.
        return by_platform(cpu=over_patches, accelerator=directly)


class Attention(nn.Module):
    """RMSNorm, then causal grouped-query attention. Query head `i` reads KV head `i // group`."""

    num_heads: int
    num_kv_heads: int
    output_gain: float = 1.0
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch length hidden"],
        cache: KeyValueCache | None = None,
        first: Int[Array, ""] | int = 0,
        skip: int = 0,
    ) -> tuple[Float[Array, "batch length-skip hidden"], Any]:
        """Also returns the keys and values so far.

        `x` starts at position `first`. Its first `skip` tokens give keys and values, but get no output.
        """
        batch, length, hidden = x.shape
        all_heads, depth = self.num_heads + 2 * self.num_kv_heads, hidden // self.num_heads

        normed = nn.RMSNorm(NORM_EPSILON, name="attention_norm")(x)
        projected = Linear(all_heads * depth, self.dtype, name="qkv")(normed)
        projected = projected.reshape(batch, length, all_heads, depth).swapaxes(1, 2)
        queries, keys, values = jnp.split(projected, [self.num_heads, self.num_heads + self.num_kv_heads], 1)

        queries = queries[:, :, skip:]
        grouped = queries.reshape(batch, self.num_kv_heads, -1, length - skip, depth)
        filled: Any = KeyValues(keys, values)
        if cache is None:
            attended = attend(grouped, filled, skip, self.dtype)
            if self.is_mutable_collection("intermediates"):  # only when a decision is explained
                weights = attention_weights(grouped, keys, causal_mask(length - skip, length, skip))
                self.sow("intermediates", "attention_weights", weights.reshape(*queries.shape[:-1], length))
        else:
            attended, filled = attend_to_cache(grouped, filled, cache, first)

        attended = attended.reshape(queries.shape).swapaxes(1, 2).reshape(batch, length - skip, -1)
        return Linear(hidden, self.dtype, self.output_gain, name="attention_out")(attended), filled


class FeedForward(nn.Module):
    """RMSNorm, then two dense layers with a GELU between them."""

    width: int
    output_gain: float = 1.0
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: Float[Array, "... hidden"]) -> Float[Array, "... hidden"]:
        normed = nn.RMSNorm(NORM_EPSILON, name="feed_forward_norm")(x)
        # The widest arrays of a training step are these, so they stay in `dtype` going back too.
        widened = Linear(self.width, self.dtype, name="widen")(normed).astype(self.dtype)
        return Linear(x.shape[-1], self.dtype, self.output_gain, name="narrow")(nn.gelu(widened, approximate=True))


class Block(nn.Module):
    """Attention, then a feed-forward, each added to the residual stream."""

    num_heads: int
    num_kv_heads: int
    ff_dim: int
    dropout: float = 0.0
    residual_gain: float = 1.0
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch length hidden"],
        cache: KeyValueCache | None = None,
        first: Int[Array, ""] | int = 0,
        skip: int = 0,
    ) -> tuple[Float[Array, "batch length-skip hidden"], Any]:
        """Takes and returns what `Attention` does."""
        attention = Attention(self.num_heads, self.num_kv_heads, self.residual_gain, self.dtype)
        feed_forward = FeedForward(self.ff_dim, self.residual_gain, self.dtype)
        # Checkpoints hold the layers of both directly under the block.
        nn.share_scope(self, attention)
        nn.share_scope(self, feed_forward)

        attended, filled = attention(x, cache, first, skip)
        x = x[:, skip:] + dropout(attended, self.dropout)
        x += dropout(feed_forward(x), self.dropout)
        return x, filled


def dropout(x: Array, rate: float) -> Array:
    """Inside a compact module: dropout that is on whenever the call has a `dropout` key."""
    layer = nn.Dropout(rate)
    return layer(x, deterministic=not layer.has_rng("dropout"))


def heads(vocabulary: int, predicts: tuple[int, ...] | None) -> tuple[Linear, Linear]:
    """The policy head and the value head. They start small, and multiply in float32."""
    return Linear(vocabulary, gain=0.1, only=predicts, name="policy_head"), Linear(1, gain=0.1, name="value_head")


def previous_tokens(tokens: Int[Array, "batch length"]) -> Int[Array, "batch length"]:
    """The token before each position, which is the newest that it may see. The first gets the start token."""
    return jnp.pad(tokens[:, :-1], ((0, 0), (1, 0)), constant_values=START_TOKEN)
