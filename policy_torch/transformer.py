"""The twin of `policy_jax.nn.transformer`."""

from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from mousehive_core.model_spec import NORM_EPSILON, START_TOKEN, ModelConfig
from policy_torch.layers import Block, Convolutions
from policy_torch.network import DecodeCache, Memory, Prediction, Twin
from policy_torch.one_token import MLP, ConvolutionalNetwork

OTHER_TYPES = {"mlp": MLP, "convolution": ConvolutionalNetwork}


class PictureEncoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.convolutions = Convolutions(config, stride=2)
        self.parts = nn.ModuleList([nn.Linear(self.convolutions.output_size, config.hidden_dim)])

    def forward(self, observations: Float[Tensor, "batch rows columns channels"]) -> Float[Tensor, "batch 1 hidden"]:
        return self.parts[0](self.convolutions(observations))[:, None]


class SegmentEncoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.segments = config.state_segments
        widths = [(segment.stop - segment.start) * (segment.levels or 1) for segment in self.segments]
        self.parts = nn.ModuleList(nn.Linear(width, config.hidden_dim) for width in widths)

    def forward(self, observations: Float[Tensor, "batch state_dim"]) -> Float[Tensor, "batch segments hidden"]:
        state_tokens = []
        for (start, stop, scale, levels), embed in zip(self.segments, self.parts, strict=True):
            part = observations[:, start:stop]
            if levels:
                part = (part[..., None] == torch.arange(-1, levels - 1, device=part.device)).to(part.dtype)
            else:
                part = part / scale
            state_tokens.append(embed(part.flatten(1))[:, None])
        return torch.cat(state_tokens, 1)


class Transformer(Twin):
    def build_layers(self, feature_count: int) -> int:
        config, width = self.config, self.config.hidden_dim
        self.encoder = PictureEncoder(config) if config.picture_shape else SegmentEncoder(config)
        self.tokens = nn.Parameter(0.1 * torch.randn(config.vocab_size, width))
        self.positions = nn.Parameter(0.1 * torch.randn(config.state_tokens + config.max_program_length, width))
        if feature_count:
            self.cursor = nn.Linear(feature_count, width)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.num_layers))
        self.norm = nn.RMSNorm(width, NORM_EPSILON)
        return width

    def forward(
        self, observations: Float[Tensor, "batch ..."], actions: Int[Tensor, "batch length"], memory: Memory = None
    ) -> Prediction:
        """Predicts each of the actions' tokens from those before it. Actions have no start token."""
        return self._forward(observations, actions[:, :-1], memory)[0]

    def _forward(
        self, observations: Tensor, prefix: Int[Tensor, "batch tokens"] | None, memory: Memory
    ) -> tuple[Prediction, DecodeCache, Memory]:
        tokens = observations.new_full((observations.shape[0], 1), START_TOKEN, dtype=torch.int32)
        if prefix is not None:
            tokens = torch.cat([tokens, prefix], 1)
        features, cursor_state, legal = self._look_up(observations, tokens)

        state = self.encoder(self._cast(observations))
        summary = state.mean(1, keepdim=True)
        seen = summary if memory is None or features is None else summary + self.cursor(self._cast(features[:, :1]))
        summary, memory = self._recall(summary, seen, memory)
        x = torch.cat([state, self._embed(tokens, features, summary)], 1)
        length = x.shape[1]
        x = x + self.positions[:length]

        visible = x.new_ones((length, length), dtype=torch.bool).tril()
        filled = []
        for block in self.blocks:
            x, keys_values = block(x, visible)
            filled.append(keys_values)
        x = self.norm(x[:, self.config.state_tokens :])
        return self._predict(x, legal), DecodeCache(filled, summary, cursor_state), memory

    def _embed(self, tokens: Int[Tensor, "batch length"], features: Tensor | None, summary: Tensor) -> Tensor:
        x = self.tokens[tokens] + summary
        return x if features is None else x + self.cursor(features.to(x.dtype))

    def first_token(
        self, observations: Float[Tensor, "batch ..."], memory: Memory
    ) -> tuple[Prediction, DecodeCache | None, Memory]:
        prediction, cache, memory = self._forward(observations, None, memory)
        if self.config.max_program_length == 1:
            return prediction, None, memory
        room = 0, 0, 0, self.config.max_program_length - 1
        return prediction, cache._replace(blocks=[functional.pad(filled, room) for filled in cache.blocks]), memory

    def decode_step(
        self, cache: DecodeCache, token: Int[Tensor, " batch"], position: Int[Tensor, "1"]
    ) -> tuple[Tensor, Tensor, DecodeCache]:
        features, cursor_state = None, cache.cursor_state
        if cursor_state is not None:
            cursor_state = self.tables.follow(cursor_state, token)
            features = self.tables.features(cursor_state)[:, None]
        here = position + self.config.state_tokens
        x = self._embed(token[:, None], features, cache.summary) + self.positions[here]

        places = torch.arange(len(self.positions), device=token.device)
        visible, slot = (places <= here)[None], (places == here)[:, None]
        filled = []
        for block, keys_values in zip(self.blocks, cache.blocks, strict=True):
            x, keys_values = block(x, visible, keys_values, slot)
            filled.append(keys_values)
        x = self.norm(x[:, 0])
        return self.policy_head(x), self.value_head(x), DecodeCache(filled, cache.summary, cursor_state)


class StructureAwareTransformer2B(Transformer):
    """The model card's class. It is built from a checkpoint's `model_config`, or from the card's bare one.

    The bare one gives a model with no cursor. A config of another `type` gives that type's twin.
    """

    def __new__(cls, *arguments: Any, **settings: Any) -> Any:
        other = OTHER_TYPES.get(ModelConfig(type=settings["type"]).type) if "type" in settings else None
        return super().__new__(cls) if other is None else other(*arguments, **settings)
