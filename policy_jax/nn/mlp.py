"""A multilayer perceptron, for games whose actions are one token."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mousehive_core.model_spec import MLP_WIDTHS
from policy_jax.nn.cursor import cursor_features
from policy_jax.nn.layers import RELU_GAIN, Linear, dropout, heads


class MLP(nn.Module):
    """Dense layers with ReLUs, then the two heads.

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
        self, observations: Float[Array, "batch ..."], tokens: Int[Array, "batch 1"]
    ) -> tuple[Float[Array, "batch 1 vocabulary"], Float[Array, "batch 1"]]:
        x = observations.reshape(len(observations), 1, -1)
        if self.cursor and self.variables.get("tables"):
            x, _ = cursor_features(self.variables["tables"], observations, tokens[:, :0])
        for index, width in enumerate(self.widths):
            x = nn.relu(Linear(width, self.dtype, RELU_GAIN, name=f"hidden_{index}")(x))
            x = dropout(x, self.dropout)
        policy_head, value_head = heads(self.vocabulary, self.predicts)
        return policy_head(x), value_head(x)[..., 0]
