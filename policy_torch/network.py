"""What the twins of all three networks share: the game's tables, and sampling."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from mousehive_core import card
from mousehive_core.grammar import Grammar
from mousehive_core.model_spec import START_TOKEN, ModelConfig, check_memory, check_observations
from mousehive_core.sampling import Sampling, check_legal, decode
from policy_torch.cursor import TeamTables, WalkTables, WindowTables
from policy_torch.layers import GRU
from policy_torch.maze_cursor import MazeTables

# Each kind of tables, by a table that no other kind has.
KINDS: dict[str, Any] = {"encounters": WalkTables, "clauses": WindowTables, "members": TeamTables, "turns": MazeTables}


Memory: TypeAlias = Float[Tensor, "batch width"] | None


class Prediction(NamedTuple):
    logits: Float[Tensor, "batch positions vocabulary"]
    values: Float[Tensor, "batch positions"]
    legal: Bool[Tensor, "batch vocabulary"]


class DecodeCache(NamedTuple):
    """What decoding carries from one token to the next: each block's keys and values, and the state tokens' mean."""

    blocks: list[Tensor]
    summary: Float[Tensor, "batch 1 hidden"]
    cursor_state: tuple | None


class TableOutputs(NamedTuple):
    """What the game's tables make of an observation and the tokens so far."""

    features: Float[Tensor, "batch positions features"] | None
    cursor_state: tuple | None
    legal: Bool[Tensor, "batch vocabulary"]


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


class Twin(nn.Module):
    """The base class. A subclass makes its layers in `build_layers`, and has `first_token`.

    A network with memory takes each game's as `memory`. Start a game from `new_memory`, and pass that same tensor in
    every turn: `prefill`, `sample` and `generate` update it in place.
    """

    policy_head: nn.Linear
    value_head: nn.Module

    def __init__(self, grammar: dict[str, Any] | None = None, constants: Any = ([], []), **settings: Any) -> None:
        super().__init__()
        self.config = ModelConfig.from_stored(settings)
        self.grammar = Grammar.from_dict(grammar) if grammar else card.DECODER_GRAMMAR
        self.constants = constants
        shapes = self.config.table_shapes
        kind = next((kind for name, kind in KINDS.items() if name in shapes), WalkTables)
        self.tables: Any = kind(shapes) if shapes else None
        feature_count = self.tables.feature_count if self.tables and self.config.reads_cursor else 0
        width = self.build_layers(feature_count)
        if self.config.memory:
            self.memory = GRU(width, self.config.memory)
        self.policy_head = nn.Linear(width, self.config.vocab_size)
        self.value_head = nn.Linear(width, 1)

    def build_layers(self, feature_count: int) -> int:
        """Makes all layers but the heads, given how many cursor features there are. Returns the heads' input width."""
        raise NotImplementedError

    def first_token(
        self, observations: Float[Tensor, "batch ..."], memory: Memory
    ) -> tuple[Prediction, DecodeCache | None, Memory]:
        """As `prefill`, but it returns the next memory, and changes nothing."""
        raise NotImplementedError

    def new_memory(self, batch: int = 1) -> Memory:
        """What a batch of games starts from. It is None for a network without memory."""
        return self.policy_head.weight.new_zeros((batch, self.config.memory)) if self.config.memory else None

    def prefill(
        self, observations: Float[Tensor, "batch ..."], memory: Memory = None
    ) -> tuple[Prediction, DecodeCache | None]:
        """The first token's prediction and, if actions have more, a cache with room for them."""
        prediction, cache, next_memory = self.first_token(observations, memory)
        if memory is not None and next_memory is not None:
            memory.copy_(next_memory.detach())
        return prediction, cache

    def decode_step(
        self, cache: DecodeCache, token: Int[Tensor, " batch"], position: Int[Tensor, "1"]
    ) -> tuple[Tensor, Tensor, DecodeCache]:
        """The logits and value at `position`, given the token before it. Only longer actions need it."""
        raise NotImplementedError

    def forward(
        self, observations: Float[Tensor, "batch ..."], actions: Int[Tensor, "batch length"], memory: Memory = None
    ) -> Prediction:
        """Predicts each of the actions' tokens from those before it. A one-token network has no use for them."""
        return self.first_token(observations, memory)[0]

    def _recall(self, x: Float[Tensor, "batch 1 hidden"], seen: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        """`x` with what the memory adds once it has read `seen`, and the next memory."""
        check_memory(memory, self.config.memory, x.shape[0])
        if memory is None:
            return x, None
        recalled, memory = self.memory(seen, memory)
        return x + recalled, memory

    def _look_up(self, observations: Tensor, tokens: Int[Tensor, "batch positions"] | None = None) -> TableOutputs:
        """`tokens` begin with the start token."""
        flat = observations.flatten(1).float()  # the tables work in float32
        legal = flat.new_ones((flat.shape[0], self.config.vocab_size), dtype=torch.bool)
        if isinstance(self.tables, WindowTables):
            features, legal = self.tables.look(flat)
            return TableOutputs(features[:, None] if self.config.reads_cursor else None, None, legal)
        if self.tables is None or not self.config.reads_cursor:
            return TableOutputs(None, None, legal)
        cursor = self.tables.begin(flat)
        along = [self.tables.features(cursor)[:, None]]
        if tokens is not None:
            for position in range(1, tokens.shape[1]):
                cursor = self.tables.follow(cursor, tokens[:, position])
                along.append(self.tables.features(cursor)[:, None])
        return TableOutputs(torch.cat(along, 1), cursor, legal)

    def _cast(self, x: Tensor) -> Tensor:
        """To the weights' type."""
        return x.to(next(self.parameters(), x).dtype)  # DataParallel's replicas list no parameters

    def _predict(self, x: Float[Tensor, "batch positions hidden"], legal: Tensor) -> Prediction:
        return Prediction(self.policy_head(x), self.value_head(x)[..., 0], legal)

    @torch.inference_mode()
    def sample(
        self,
        observations: Tensor,
        grammar: Grammar,
        sampling: Sampling,
        noise: np.ndarray,
        *,
        legal: ArrayLike | Tensor | None = None,
        memory: Memory = None,
    ) -> np.ndarray:
        """int32[batch, length], from Gumbel noise of shape [length, batch, used tokens]. Dropout is off.

        Args:
            legal: the game's own `legal_actions`, bool[batch, vocabulary] or bool[batch, length, vocabulary].
        """
        if isinstance(legal, Tensor):
            legal = legal.cpu().numpy()
        mask = None if legal is None else check_legal(legal, grammar, len(observations))
        cache: DecodeCache | None

        def next_logits(tokens: np.ndarray, position: int) -> np.ndarray:
            nonlocal cache
            assert cache is not None
            inputs = (torch.as_tensor(values, device=observations.device) for values in (tokens, [position]))
            logits, _, cache = self.decode_step(cache, *inputs)
            return logits.float().cpu().numpy()

        with _evaluating(self):
            first, cache = self.prefill(observations, memory)
            logits, allowed = first.logits[:, 0].float().cpu().numpy(), first.legal.cpu().numpy()
            return decode(grammar, sampling, noise, logits, allowed, next_logits, mask)

    def generate(
        self,
        state: Float[Tensor, "batch ..."],
        max_length: int = card.MAX_TOKENS,
        temperature: float | None = None,
        top_k: int | None = None,
        grammar_constrained: bool = True,
        *,
        legal: ArrayLike | Tensor | None = None,
        memory: Memory = None,
    ) -> Int[Tensor, "batch 1+length"]:
        """The start token 0, and then an action padded with END. `torch.manual_seed` seeds it.

        `temperature` and `top_k` are by default the model's own, and `legal` is as for `sample`.
        """
        check_observations(state.detach().float().cpu().numpy(), self.config.observation_shape, self.constants)
        grammar = (self.grammar if grammar_constrained else self.grammar.unconstrained()).shortened(max_length)
        shape = grammar.length, len(state), len(grammar.used_tokens)
        noise = -torch.empty(shape, dtype=torch.float32, device="cpu").exponential_().log().numpy()
        tokens = self.sample(
            state, grammar, self.config.sampling(temperature, top_k), noise, legal=legal, memory=memory
        )
        return functional.pad(torch.as_tensor(tokens, device=state.device).long(), (1, 0), value=START_TOKEN)
