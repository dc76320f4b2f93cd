"""The twin of `policy_jax.nn.network`, under the model card's class name."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn import functional

from mousehive_core import card
from mousehive_core.grammar import Grammar
from mousehive_core.model_spec import MLP_WIDTHS, NORM_EPSILON, START_TOKEN, ModelConfig, check_observations
from mousehive_core.sampling import Sampling, decode
from policy_torch.cursor import CursorState, WalkTables, WindowTables
from policy_torch.layers import Block, Encoder


class Prediction(NamedTuple):
    logits: Float[Tensor, "batch positions vocabulary"]
    values: Float[Tensor, "batch positions"]
    legal: Bool[Tensor, "batch vocabulary"]


class Memory(NamedTuple):
    caches: list[Tensor]
    summary: Float[Tensor, "batch 1 hidden"]
    trail: CursorState | None


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


class StructureAwareTransformer2B(nn.Module):
    """Built from a checkpoint's `model_config`, or from the card's bare one, which gives a model with no cursor."""

    def __init__(self, grammar: dict[str, Any] | None = None, constants: Any = ([], []), **settings: Any) -> None:
        super().__init__()
        self.config = config = ModelConfig(**settings)
        self.grammar, self.constants = Grammar.from_dict(grammar) if grammar else card.DECODER_GRAMMAR, constants
        shapes, hidden = config.table_shapes, config.hidden_dim
        self.tables = (WindowTables if "window" in shapes else WalkTables)(shapes) if shapes else None
        features = self.tables.feature_count if self.tables and config.cursor else 0
        if config.type == "mlp":
            self.hidden = nn.ModuleList(
                nn.Linear(a, b) for a, b in pairwise((features or config.state_dim, *MLP_WIDTHS))
            )
            self.dropout, hidden = nn.Dropout(config.dropout), MLP_WIDTHS[-1]
        else:
            self.encoder = Encoder(config)
            self.tokens = nn.Parameter(0.1 * torch.randn(config.vocab_size, hidden))
            self.positions = nn.Parameter(0.1 * torch.randn(config.state_tokens + config.max_program_length, hidden))
            if features:
                self.cursor = nn.Linear(features, hidden)
            self.blocks = nn.ModuleList(Block(config) for _ in range(config.num_layers))
            self.norm = nn.RMSNorm(hidden, NORM_EPSILON)
        self.policy_head = nn.Linear(hidden, config.vocab_size)
        self.value_head = nn.Linear(hidden, 1)

    def forward(self, observations: Float[Tensor, "batch ..."], actions: Int[Tensor, "batch length"]) -> Prediction:
        """Predicts each of the actions' tokens from those before it. Actions have no start token."""
        return self._read(observations, actions[:, :-1])[0]

    def _read(
        self, observations: Tensor, prefix: Int[Tensor, "batch tokens"] | None
    ) -> tuple[Prediction, Memory | None]:
        config, batch = self.config, observations.shape[0]
        dtype = next(self.parameters(), observations).dtype  # DataParallel's replicas list no parameters
        flat, features, trail = observations.flatten(1).float(), None, None  # the tables work in float32
        tokens = flat.new_full((batch, 1), START_TOKEN, dtype=torch.int32)
        tokens = tokens if prefix is None else torch.cat([tokens, prefix], 1)
        legal = flat.new_ones((batch, config.vocab_size), dtype=torch.bool)
        if isinstance(self.tables, WindowTables):
            seen, legal = self.tables.look(flat)
            features = seen[:, None] if config.cursor else None
        elif self.tables:
            trail = self.tables.begin(flat)
            along = [self.tables.features(trail)[:, None]]
            for position in range(1, tokens.shape[1]):
                trail = self.tables.follow(trail, tokens[:, position])
                along.append(self.tables.features(trail)[:, None])
            features = torch.cat(along, 1)

        if config.type == "mlp":
            x = (observations.flatten(1)[:, None] if features is None else features).to(dtype)
            for layer in self.hidden:
                x = self.dropout(functional.relu(layer(x)))
            return Prediction(self.policy_head(x), self.value_head(x)[..., 0], legal), None

        state = self.encoder(observations.to(dtype))
        summary = state.mean(1, keepdim=True)
        x = torch.cat([state, self._embed(tokens, features, summary)], 1)
        x, caches = x + self.positions[: x.shape[1]], []
        visible = flat.new_ones((x.shape[1], x.shape[1]), dtype=torch.bool).tril()
        for block in self.blocks:
            x, cache = block(x, visible)
            caches.append(cache)
        x = self.norm(x[:, config.state_tokens :])
        return Prediction(self.policy_head(x), self.value_head(x)[..., 0], legal), Memory(caches, summary, trail)

    def _embed(self, tokens: Int[Tensor, "batch length"], features: Tensor | None, summary: Tensor) -> Tensor:
        x = self.tokens[tokens] + summary
        return x if features is None else x + self.cursor(features.to(x.dtype))

    def start(self, observations: Float[Tensor, "batch ..."]) -> tuple[Prediction, Memory | None]:
        """The first token's prediction, and a memory with room for the rest of the action."""
        prediction, memory = self._read(observations, None)
        if memory is None or self.config.max_program_length == 1:
            return prediction, None
        room = 0, 0, 0, self.config.max_program_length - 1
        return prediction, memory._replace(caches=[functional.pad(cache, room) for cache in memory.caches])

    def resume(
        self, memory: Memory, token: Int[Tensor, " batch"], position: Int[Tensor, "1"]
    ) -> tuple[Tensor, Tensor, Memory]:
        """The logits and value at `position`, given the token before it."""
        trail, features = memory.trail, None
        if trail and isinstance(self.tables, WalkTables):
            trail = self.tables.follow(trail, token)
            features = self.tables.features(trail)[:, None]
        here, places = position + self.config.state_tokens, torch.arange(len(self.positions), device=token.device)
        visible, slot = (places <= here)[None], (places == here)[:, None]
        x, caches = self._embed(token[:, None], features, memory.summary) + self.positions[here], []
        for block, cache in zip(self.blocks, memory.caches, strict=True):
            x, cache = block(x, visible, cache, slot)
            caches.append(cache)
        x = self.norm(x[:, 0])
        return self.policy_head(x), self.value_head(x), Memory(caches, memory.summary, trail)

    @torch.inference_mode()
    def sample(self, observations: Tensor, grammar: Grammar, sampling: Sampling, noise: np.ndarray) -> np.ndarray:
        """int32[batch, length], from Gumbel noise of shape [length, batch, used tokens]. Dropout is off."""
        memory: Memory | None

        def resume(tokens: np.ndarray, position: int) -> np.ndarray:
            nonlocal memory
            assert memory is not None
            inputs = (torch.as_tensor(values, device=observations.device) for values in (tokens, [position]))
            logits, _, memory = self.resume(memory, *inputs)
            return logits.float().cpu().numpy()

        with _evaluating(self):
            (logits, _, legal), memory = self.start(observations)
            return decode(grammar, sampling, noise, logits[:, 0].float().cpu().numpy(), legal.cpu().numpy(), resume)

    def generate(
        self,
        state: Float[Tensor, "batch ..."],
        max_length: int = card.MAX_TOKENS,
        temperature: float = card.TEMPERATURE,
        top_k: int = card.TOP_K,
        grammar_constrained: bool = True,
    ) -> Int[Tensor, "batch 1+length"]:
        """The start token 0, and then an action padded with END. `torch.manual_seed` seeds it."""
        check_observations(state.detach().float().cpu().numpy(), self.config.observation_shape, self.constants)
        grammar = (self.grammar if grammar_constrained else self.grammar.unconstrained()).shortened(max_length)
        shape = grammar.length, len(state), len(grammar.used_tokens)
        noise = -torch.empty(shape, dtype=torch.float32, device="cpu").exponential_().log().numpy()
        tokens = self.sample(state, grammar, Sampling(temperature, top_k), noise)
        return functional.pad(torch.as_tensor(tokens, device=state.device).long(), (1, 0), value=START_TOKEN)
