"""The built-in networks' memory, which lasts from turn to turn of one episode."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from policy_jax.nn.layers import Linear


class GRU(nn.Module):
    """A gated recurrent unit. Its memory stays float32, whatever `dtype` its products have."""

    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch 1 inputs"], memory: Float[Array, "batch width"]
    ) -> tuple[Float[Array, "batch 1 inputs"], Float[Array, "batch width"]]:
        """What the new memory adds to `x`, and that memory."""
        gates = 3 * memory.shape[-1]
        reset, keep, new = jnp.split(Linear(gates, self.dtype, name="from_input")(x[:, 0]), 3, -1)
        old_reset, old_keep, old = jnp.split(Linear(gates, self.dtype, name="from_memory")(memory), 3, -1)
        candidate = jnp.tanh(new + nn.sigmoid(reset + old_reset) * old)
        kept = nn.sigmoid(keep + old_keep + 1)  # a new network keeps most of its memory, so that gradients reach back
        memory = kept * memory + (1 - kept) * candidate
        return Linear(x.shape[-1], self.dtype, name="recall")(memory)[:, None], memory
