"""A causal transformer over a few state tokens, a start token, and then the action's tokens."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from mousehive_core.model_spec import NORM_EPSILON, START_TOKEN, ModelConfig, Segment
from policy_jax.checks import check_shape
from policy_jax.devices import row_major
from policy_jax.nn.attention import KeyValueCache, with_room
from policy_jax.nn.cursor import cursor_features, cursor_tables
from policy_jax.nn.layers import Block, Convolution, Linear, heads
from policy_jax.nn.memory import GRU


class DecodeCache(NamedTuple):
    """What decoding carries from one token to the next.

    Attributes:
        blocks: each block's keys and values.
        summary: the mean of the state tokens, with what the memory adds.
        memory: the one for the next turn, if the network has any.
    """

    blocks: tuple[Any, ...]
    summary: Float[Array, "batch 1 hidden"]
    cursor_state: PyTree
    memory: Float[Array, "batch width"] | None


class PictureEncoder(nn.Module):
    """One state token, from convolutions that each halve the picture."""

    width: int
    channels: tuple[int, ...]
    dtype: Any

    @nn.compact
    def __call__(self, x: Float[Array, "batch rows columns channels"]) -> Float[Array, "batch 1 hidden"]:
        for index, channels in enumerate(self.channels):
            x = nn.relu(Convolution(channels, self.dtype, stride=2, name=f"convolutions_{index}")(x))
        return Linear(self.width, self.dtype, name="parts_0")(x.reshape(len(x), -1))[:, None]


class SegmentEncoder(nn.Module):
    """One state token for each segment of a flat observation."""

    width: int
    segments: tuple[Segment, ...]
    dtype: Any

    @nn.compact
    def __call__(self, observations: Float[Array, "batch state_dim"]) -> Float[Array, "batch segments hidden"]:
        state_tokens = []
        for index, segment in enumerate(self.segments):
            part = observations[:, segment.start : segment.stop]
            if segment.levels:
                part = part[..., None] == jnp.arange(-1, segment.levels - 1).reshape(1, 1, -1)
            else:
                part = part / segment.scale
            embed = Linear(self.width, self.dtype, name=f"parts_{index}")
            state_tokens.append(embed(part.reshape(len(part), -1)))
        return jnp.stack(state_tokens, 1)


class Transformer(nn.Module):
    """Its variables are `params`, and the game's `tables`, which are never trained.

    Attributes:
        dtype: of the matrix products; weights, norms and the residual stream stay float32.
        remat: recompute each block in the backward pass, to save memory.
        predicts: if given, the only tokens that get logits.
    """

    config: ModelConfig
    dtype: Any = jnp.float32
    remat: bool = False
    predicts: tuple[int, ...] | None = None

    def setup(self) -> None:
        config, width = self.config, self.config.hidden_dim
        self.encoder = (
            PictureEncoder(width, config.conv_channels, self.dtype)
            if config.picture_shape
            else SegmentEncoder(width, config.state_segments, self.dtype)
        )
        small = nn.initializers.normal(0.1)
        self.tokens = self.param("tokens", small, (config.vocab_size, width), jnp.float32)
        length = config.state_tokens + config.max_program_length
        self.positions = self.param("positions", small, (length, width), jnp.float32)
        self.cursor = Linear(width, self.dtype, 2.0)
        self.memory = GRU(self.dtype)
        block = nn.remat(Block, static_argnums=(4,)) if self.remat else Block
        residual_gain = (2 * config.num_layers) ** -0.5
        self.blocks = [
            block(config.num_heads, config.num_kv_heads, config.ff_dim, config.dropout, residual_gain, self.dtype)
            for _ in range(config.num_layers)
        ]
        self.norm = nn.RMSNorm(NORM_EPSILON)
        self.policy_head, self.value_head = heads(config.vocab_size, self.predicts)

    def __call__(
        self,
        observations: Float[Array, "batch ..."],
        tokens: Int[Array, "batch length"],
        memory: Float[Array, "batch width"] | None = None,
    ) -> tuple[Array, ...]:
        """Each token's logits and value, from the tokens before it. Given a memory, it also returns the next one."""
        batch, longest = len(observations), self.config.max_program_length
        expected = f"the network reads {batch} actions of up to {longest} tokens"
        check_shape(tokens, (batch, set(range(1, longest + 1))), expected)
        logits, values, cache = self.forward(observations, tokens[:, :-1], memory)
        return (logits, values) if cache.memory is None else (logits, values, cache.memory)

    def forward(
        self,
        observations: Float[Array, "batch ..."],
        prefix: Int[Array, "batch tokens"],
        memory: Float[Array, "batch width"] | None = None,
    ) -> tuple[Float[Array, "batch 1+tokens vocabulary"], Float[Array, "batch 1+tokens"], DecodeCache]:
        """Predicts the token after the start, and the one after each token of `prefix`."""
        config = self.config
        features, cursor_state = None, None
        if config.cursor and self.variables.get("tables"):
            features, cursor_state = cursor_features(self.variables["tables"], observations, prefix)

        state = self.encoder(observations)
        summary = state.mean(1, keepdims=True)
        if memory is not None:  # it reads what the first position does, which no token has touched
            seen = summary if features is None else summary + self.cursor(features[:, :1])
            recalled, memory = self.memory(seen, memory)
            summary += recalled
        tokens = jnp.pad(prefix, ((0, 0), (1, 0)), constant_values=START_TOKEN)
        x = jnp.concatenate([state, self._embed(tokens, features, summary)], 1)
        if self.has_rng("dropout"):  # in training alone, since `jax.export` refuses a layout
            x = row_major(x)
        x, filled = self._run_blocks(x, (None,) * config.num_layers, first=0, skip=config.state_tokens)
        logits, values = self._predict(x)
        return logits, values, DecodeCache(filled, summary, cursor_state, memory)

    def prefill(
        self, observations: Float[Array, "batch ..."], memory: Float[Array, "batch width"] | None = None
    ) -> tuple[Float[Array, "batch vocabulary"], Float[Array, " batch"], DecodeCache]:
        """The first token's prediction, and a cache with room for the rest of the action."""
        logits, values, cache = self.forward(observations, jnp.zeros((len(observations), 0), jnp.int32), memory)
        blocks = tuple(with_room(filled, self.config.max_program_length - 1) for filled in cache.blocks)
        return logits[:, 0], values[:, 0], cache._replace(blocks=blocks)

    def decode_step(
        self, cache: DecodeCache, token: Int[Array, " batch"], position: Int[Array, ""]
    ) -> tuple[Float[Array, "batch vocabulary"], Float[Array, " batch"], DecodeCache]:
        """Predicts the token at `position`, given the one before it."""
        features, cursor_state = None, cache.cursor_state
        if cursor_state is not None:
            tables = cursor_tables(self.variables["tables"])
            cursor_state = tables.follow(cursor_state, token)
            features = tables.features(cursor_state)[:, None]
        x = self._embed(token[:, None], features, cache.summary)
        x, filled = self._run_blocks(x, cache.blocks, first=self.config.state_tokens + position, skip=0)
        logits, values = self._predict(x)
        return logits[:, 0], values[:, 0], cache._replace(blocks=filled, cursor_state=cursor_state)

    def _embed(self, tokens: Int[Array, "batch length"], features: Array | None, summary: Array) -> Array:
        x = jnp.asarray(self.tokens)[tokens] + summary
        return x if features is None else x + self.cursor(features)

    def _run_blocks(
        self, x: Array, caches: tuple[KeyValueCache | None, ...], first: Int[Array, ""] | int, skip: int
    ) -> tuple[Array, tuple[Any, ...]]:
        """The outputs of all but the first `skip` tokens, which the last block therefore need not work out."""
        x += jax.lax.dynamic_slice_in_dim(self.positions, first, x.shape[1])[None]
        filled = []
        for block, cache in zip(self.blocks, caches, strict=True):
            x, cache = block(x, cache, first, skip if block is self.blocks[-1] else 0)
            filled.append(cache)
        return x, tuple(filled)

    def _predict(self, x: Float[Array, "batch positions hidden"]) -> tuple[Array, Array]:
        x = self.norm(x)
        return self.policy_head(x), self.value_head(x)[..., 0]
