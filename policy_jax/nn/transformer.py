"""A causal transformer over a few state tokens, a start token, and then the action's tokens."""

from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from mousehive_core.model_spec import NORM_EPSILON, START_TOKEN, ModelConfig, Segment
from policy_jax.checks import check_shape
from policy_jax.devices import row_major, unrolls
from policy_jax.nn.attention import Attention, KeyValues, with_room
from policy_jax.nn.cursor import cursor_features, cursor_tables
from policy_jax.nn.layers import COSTLY, Convolution, Dropout, FeedForward, Linear, heads
from policy_jax.nn.memory import GRU

FEW_LAYERS = 4  # up to here, a scan would save little compiling, and its copies of the weights would show


class DecodeCache(NamedTuple):
    """What decoding carries from one token to the next.

    Attributes:
        known: each block's keys and values, which are stacked if the blocks are scanned.
        stacked: the weights that such a scan reads, so that they are stacked only once.
        summary: the mean of the state tokens, with what the memory adds.
        memory: the one for the next turn, if the network has any.
    """

    known: PyTree[KeyValues]
    stacked: PyTree
    summary: Float[Array, "batch 1 hidden"]
    cursor_state: PyTree
    memory: Float[Array, "batch width"] | None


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
        cache: KeyValues | None = None,
        first: Int[Array, ""] | int = 0,
        skip: int = 0,
    ) -> tuple[Float[Array, "batch length-skip hidden"], KeyValues]:
        """Takes and returns what `Attention` does."""
        attention = Attention(self.num_heads, self.num_kv_heads, self.residual_gain, self.dtype)
        feed_forward = FeedForward(self.ff_dim, self.residual_gain, self.dtype)
        # Checkpoints hold the layers of both directly under the block.
        nn.share_scope(self, attention)
        nn.share_scope(self, feed_forward)

        attended, known = attention(x, cache, first, skip)
        x = x[:, skip:] + Dropout(self.dropout)(attended)
        x += Dropout(self.dropout)(feed_forward(x))
        return x, known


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
        self.blocks = [self._block(block) for _ in range(config.num_layers)]
        self.norm = nn.RMSNorm(NORM_EPSILON)
        self.policy_head, self.value_head = heads(config.vocab_size, self.predicts)

    @nn.nowrap
    def _block(self, kind: Callable[..., Block]) -> Block:
        config, residual_gain = self.config, (2 * self.config.num_layers) ** -0.5
        return kind(config.num_heads, config.num_kv_heads, config.ff_dim, config.dropout, residual_gain, self.dtype)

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
        stacked = self._stacked_weights() if self.scans_blocks() else None
        x, known = self._run_blocks(x, stacked, None, first=0, skip=config.state_tokens)
        logits, values = self._predict(x)
        return logits, values, DecodeCache(known, stacked, summary, cursor_state, memory)

    def prefill(
        self, observations: Float[Array, "batch ..."], memory: Float[Array, "batch width"] | None = None
    ) -> tuple[Float[Array, "batch vocabulary"], Float[Array, " batch"], DecodeCache]:
        """The first token's prediction, and a cache with room for the rest of the action."""
        logits, values, cache = self.forward(observations, jnp.zeros((len(observations), 0), jnp.int32), memory)
        known = with_room(cache.known, self.config.max_program_length - 1)
        return logits[:, 0], values[:, 0], cache._replace(known=known)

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
        first = self.config.state_tokens + position
        x, known = self._run_blocks(x, cache.stacked, cache.known, first, skip=0)
        logits, values = self._predict(x)
        return logits[:, 0], values[:, 0], cache._replace(known=known, cursor_state=cursor_state)

    def _embed(self, tokens: Int[Array, "batch length"], features: Array | None, summary: Array) -> Array:
        x = jnp.asarray(self.tokens)[tokens] + summary
        return x if features is None else x + self.cursor(features)

    def scans_blocks(self) -> bool:
        """Whether one compiled block serves all layers. New weights and sown values need each block's own name."""
        needs_names = self.is_mutable_collection("params") or self.is_mutable_collection("intermediates")
        return self.config.num_layers > FEW_LAYERS and not needs_names and not unrolls()

    def _stacked_weights(self) -> PyTree:
        return jax.tree.map(lambda *leaves: jnp.stack(leaves), *(block.variables["params"] for block in self.blocks))

    def _run_blocks(
        self, x: Array, stacked: PyTree, caches: PyTree[KeyValues], first: Int[Array, ""] | int, skip: int
    ) -> tuple[Array, PyTree[KeyValues]]:
        """The outputs of all but the first `skip` tokens, and the blocks' keys and values."""
        x += jax.lax.dynamic_slice_in_dim(self.positions, first, x.shape[1])[None]
        if stacked is not None:
            x, known = self._scan_blocks(x, stacked, caches, first)
            return x[:, skip:], known
        filled = []
        for block, cache in zip_longest(self.blocks, caches or ()):
            x, known = block(x, cache, first, skip if block is self.blocks[-1] else 0)
            filled.append(known)
        return x, filled

    def _scan_blocks(
        self, x: Array, stacked: PyTree, cache: KeyValues | None, first: Int[Array, ""] | int
    ) -> tuple[Array, KeyValues]:
        block, layers = self._block(partial(Block, parent=None)), self.config.num_layers
        rngs = {"dropout": jax.random.split(self.make_rng("dropout"), layers)} if self.has_rng("dropout") else {}
        kept = () if self.remat else (COSTLY,)

        # A scan would otherwise store every value of every layer, where separate blocks share kernels.
        @partial(jax.checkpoint, prevent_cse=False, policy=jax.checkpoint_policies.save_only_these_names(*kept))
        def run_block(carry: tuple[Array, KeyValues | None], own: tuple) -> tuple[tuple, KeyValues | None]:
            (x, cache), (layer, params, rngs) = carry, own
            apply: Callable = partial(block.apply, {"params": params}, rngs=rngs)
            if cache is None:
                x, known = apply(x, None, first, 0)
                return (x, None), known
            x, cache = apply(x, cache._replace(layer=(layer,)), first, 0)  # carried whole, and so written in place
            return (x, cache._replace(layer=())), None

        (x, cache), known = jax.lax.scan(run_block, (x, cache), (jnp.arange(layers), stacked, rngs))
        return x, cache or known

    def _predict(self, x: Float[Array, "batch positions hidden"]) -> tuple[Array, Array]:
        x = self.norm(x)
        return self.policy_head(x), self.value_head(x)[..., 0]
