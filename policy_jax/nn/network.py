"""The policy network: state tokens, then a start token and the action's tokens, all causal."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from mousehive_core.model_spec import MLP_WIDTHS, NORM_EPSILON, START_TOKEN, ModelConfig
from policy_jax.checks import check_shape
from policy_jax.loops import short_scan
from policy_jax.nn.attention import DecodeCache, with_room
from policy_jax.nn.cursor import CursorState, WalkTables, WindowTables
from policy_jax.nn.layers import Block, Encoder, Linear


class Prediction(NamedTuple):
    """For each position: the next token's logits, the state's value, and the tokens that the state allows."""

    logits: Float[Array, "batch positions vocabulary"]
    values: Float[Array, "batch positions"]
    legal: Bool[Array, "batch 1 vocabulary"]


class Memory(NamedTuple):
    """What decoding carries from one token to the next. `start` turns each block's `Cache` into a `DecodeCache`."""

    caches: tuple[Any, ...]
    summary: Float[Array, "batch 1 hidden"]
    trail: CursorState | None


class Network(nn.Module):
    """Its variables are `params`, and the game's `tables`, which are never trained.

    Attributes:
        dtype: of the matrix products; weights, norms and the residual stream stay float32.
        remat: recompute each block in the backward pass, to save memory.
        training: turns dropout on.
        predicts: if given, the only tokens that get logits.
    """

    config: ModelConfig
    dtype: Any = jnp.float32
    remat: bool = False
    training: bool = False
    predicts: tuple[int, ...] | None = None

    def setup(self) -> None:
        config = self.config
        if config.type == "mlp":
            self.hidden = [Linear(width, self.dtype, 2**0.5) for width in MLP_WIDTHS]
            self.dropout = nn.Dropout(config.dropout, deterministic=not self.training)
        else:
            self.encoder = Encoder(config, self.dtype)
            small = nn.initializers.normal(0.1)
            self.tokens = self.param("tokens", small, (config.vocab_size, config.hidden_dim), jnp.float32)
            positions = config.state_tokens + config.max_program_length
            self.positions = self.param("positions", small, (positions, config.hidden_dim), jnp.float32)
            self.cursor = Linear(config.hidden_dim, self.dtype, 2.0)
            block = nn.remat(Block, static_argnums=(4,)) if self.remat else Block
            self.blocks = [block(config, self.dtype, self.training) for _ in range(config.num_layers)]
            self.norm = nn.RMSNorm(NORM_EPSILON)
        self.policy_head = Linear(config.vocab_size, gain=0.1, only=self.predicts)
        self.value_head = Linear(1, gain=0.1)

    def __call__(self, observations: Float[Array, "batch ..."], actions: Int[Array, "batch length"]) -> Prediction:
        """Predicts each of the actions' tokens from those before it."""
        check_shape(actions, (None, None), "the network reads a batch of actions, [batch, length]")
        return self.read(observations, actions[:, :-1])[0]

    def read(
        self, observations: Float[Array, "batch ..."], prefix: Int[Array, "batch tokens"]
    ) -> tuple[Prediction, Memory | None]:
        """Predicts the token after the start, and the one after each token of `prefix`."""
        config, shape = self.config, self.config.observation_shape
        check_shape(observations, (None, *shape), f"the network reads a batch of observations of shape {list(shape)}")
        batch, lengths = len(observations), set(range(config.max_program_length))
        check_shape(prefix, (batch, lengths), f"the network reads {batch} prefixes of up to {max(lengths)} tokens")
        flat, features, trail = observations.reshape(batch, -1), None, None
        legal = jnp.ones((batch, config.vocab_size), bool)
        if "window" in config.table_shapes:
            seen, legal = WindowTables(**self._tables()).look(flat)
            features = seen[:, None] if config.cursor else None
        elif walk := self._walk():
            trail, features = _features_along(walk, walk.begin(flat), prefix)

        if config.type == "mlp":
            x = (flat if features is None else features[:, 0])[:, None]
            for layer in self.hidden:
                x = self.dropout(nn.relu(layer(x)))
            return self._heads(x, legal), None

        state = self.encoder(observations)
        summary = state.mean(1, keepdims=True)
        x = self._embed(jnp.pad(prefix, ((0, 0), (1, 0)), constant_values=START_TOKEN), features, summary)
        x, caches = self._blocks(jnp.concatenate([state, x], 1), [None] * config.num_layers, 0, config.state_tokens)
        return self._heads(self.norm(x), legal), Memory(caches, summary, trail)

    def start(self, observations: Float[Array, "batch ..."]) -> tuple[Prediction, Memory | None]:
        """The first token's prediction, and a memory with room for the rest of the action."""
        prediction, memory = self.read(observations, jnp.zeros((len(observations), 0), jnp.int32))
        if memory is None:
            return prediction, None
        caches = tuple(with_room(cache, self.config.max_program_length - 1) for cache in memory.caches)
        return prediction, memory._replace(caches=caches)

    def resume(
        self, memory: Memory, token: Int[Array, " batch"], position: Int[Array, ""]
    ) -> tuple[Prediction, Memory]:
        """Predicts the token at `position`, given the one before it."""
        trail, features = memory.trail, None
        if trail and (walk := self._walk()):
            trail = walk.follow(trail, token)
            features = walk.features(trail)[:, None]
        x = self._embed(token[:, None], features, memory.summary)
        x, caches = self._blocks(x, list(memory.caches), self.config.state_tokens + position, 0)
        legal = jnp.ones((len(token), self.config.vocab_size), bool)
        return self._heads(self.norm(x), legal), Memory(caches, memory.summary, trail)

    def _tables(self) -> dict[str, Array]:
        return jax.tree.map(jnp.asarray, dict(self.variables["tables"]))

    def _walk(self) -> WalkTables | None:
        return WalkTables(**self._tables()) if "jump" in self.config.table_shapes else None

    def _embed(self, tokens: Int[Array, "batch length"], features: Array | None, summary: Array) -> Array:
        x = jnp.asarray(self.tokens)[tokens] + summary
        return x if features is None else x + self.cursor(features)

    def _blocks(
        self, x: Array, caches: list[DecodeCache | None], first: Int[Array, ""] | int, skip: int
    ) -> tuple[Array, tuple[Any, ...]]:
        """The outputs of all but the first `skip` tokens, which the last block therefore need not work out."""
        x += jax.lax.dynamic_slice_in_dim(self.positions, first, x.shape[1])[None]
        filled = []
        for block, cache in zip(self.blocks, caches, strict=True):
            x, cache = block(x, cache, first, skip if block is self.blocks[-1] else 0)
            filled.append(cache)
        return x, tuple(filled)

    def _heads(self, x: Float[Array, "batch positions hidden"], legal: Bool[Array, "batch vocabulary"]) -> Prediction:
        return Prediction(self.policy_head(x), self.value_head(x)[..., 0], legal[:, None])


def _features_along(
    walk: WalkTables, trail: CursorState, prefix: Int[Array, "batch tokens"]
) -> tuple[CursorState, Float[Array, "batch 1+tokens features"]]:
    def follow(trail: CursorState, token: Int[Array, " batch"]) -> tuple[CursorState, CursorState]:
        return walk.follow(trail, token), trail

    last, earlier = short_scan(follow, trail, prefix.T)
    trails = jax.tree.map(
        lambda a, b: jnp.concatenate([a, b[None]]).swapaxes(0, 1).reshape(-1, *b.shape[1:]), earlier, last
    )
    return last, walk.features(trails).reshape(len(prefix), 1 + prefix.shape[1], -1)
