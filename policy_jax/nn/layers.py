"""The blocks that the networks are built from."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int

from mousehive_core.model_spec import NORM_EPSILON, START_TOKEN
from policy_jax.devices import by_platform
from policy_jax.nn.precision import precision_of
from policy_jax.nn.shards import Shard

RELU_GAIN = 2**0.5
COSTLY = "costly"  # names the values that a backward pass should keep, and not work out again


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
        return checkpoint_name(product, COSTLY) + jnp.broadcast_to(self.wanted(bias), product.shape)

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
        return jnp.matmul(rows, kernel, precision=precision_of(self.dtype)).reshape(*x.shape[:-1], -1)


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


class Dropout(nn.Module):
    """Dropout that is on whenever the call has a `dropout` key."""

    rate: float

    def __call__(self, x: Array) -> Array:
        if not self.rate or not self.has_rng("dropout"):
            return x
        is_kept = jax.random.bernoulli(self.make_rng("dropout"), 1 - self.rate, x.shape)
        return jnp.where(checkpoint_name(is_kept, COSTLY), x / (1 - self.rate), 0)


def heads(vocabulary: int, predicts: tuple[int, ...] | None) -> tuple[Linear, Linear]:
    """The policy head and the value head. They start small, and multiply in float32."""
    return Linear(vocabulary, gain=0.1, only=predicts, name="policy_head"), Linear(1, gain=0.1, name="value_head")


def previous_tokens(tokens: Int[Array, "batch length"]) -> Int[Array, "batch length"]:
    """The token before each position, which is the newest that it may see. The first gets the start token."""
    return jnp.pad(tokens[:, :-1], ((0, 0), (1, 0)), constant_values=START_TOKEN)
