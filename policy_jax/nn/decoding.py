"""Grammar-masked sampling, on the device. Distributions range over `grammar.used_tokens` only."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key, PyTree

from mousehive_core.errors import UserError
from mousehive_core.grammar import Grammar
from mousehive_core.sampling import LARGEST_LOGIT, Sampling
from policy_jax.batching import with_rank
from policy_jax.checks import check_shape, int32_tokens, typed_keys
from policy_jax.loops import loop_while, short_scan
from policy_jax.nn.cursor import legal_tokens
from policy_jax.nn.protocol import UserNetwork, has_cache
from policy_jax.nn.shards import is_sharded

MASKED = -1e30

Legal: TypeAlias = Bool[Array, "batch *length vocabulary"] | None
"""A game's `legal_actions` for each state of a batch. Without them, only the network's tables rule tokens out."""


class Prediction(NamedTuple):
    """Before any token: the first token's logits, the state's value, and the tokens that the state allows."""

    logits: Float[Array, "batch 1 vocabulary"]
    values: Float[Array, "batch 1"]
    legal: Bool[Array, "batch 1 vocabulary"]


class Decoded(NamedTuple):
    """Actions, with each token's log-probability at temperature 1 and the value predicted before it."""

    tokens: Int[Array, "batch length"]
    log_probabilities: Float[Array, "batch length"]
    values: Float[Array, "batch length"]


def gumbel_noise(grammar: Grammar, keys: Key[Array, " batch"]) -> Float[Array, "length batch used"]:
    shape = grammar.length, len(grammar.used_tokens)
    return jax.vmap(lambda key: jax.random.gumbel(key, shape, jnp.float32), out_axes=1)(keys)


def choose(
    sampling: Sampling, logits: Float[Array, "batch used"], allowed: Bool[Array, "batch used"], noise: Array
) -> Int[Array, " batch"]:
    """Picks an allowed token whatever the logits, NaN and infinite ones included. `noise` is Gumbel noise."""
    logits = jnp.where(
        allowed, jnp.clip(jnp.nan_to_num(logits, nan=-LARGEST_LOGIT), -LARGEST_LOGIT, LARGEST_LOGIT), -jnp.inf
    )
    if 0 < sampling.top_k < logits.shape[-1]:
        logits = jnp.where((logits[..., None, :] > logits[..., None]).sum(-1) < sampling.top_k, logits, -jnp.inf)
    return (logits - logits.max(-1, keepdims=True) + sampling.temperature * noise).argmax(-1).astype(jnp.int32)


def masked_log_softmax(logits: Float[Array, "... used"], allowed: Bool[Array, "... used"]) -> Float[Array, "... used"]:
    """A logit of -inf rules its token out, as the mask does, and leaves every number finite."""
    return jax.nn.log_softmax(jnp.where(allowed, jnp.maximum(logits, MASKED / 2), MASKED))


class _DecodeState(NamedTuple):
    """What the sampling loop carries. `position` is the next to fill, and `decoded` has positions first."""

    position: Int[Array, ""]
    cache: PyTree
    grammar_state: Int[Array, " batch"]
    token: Int[Array, " batch"]
    decoded: Decoded


@dataclass(frozen=True)
class Decoder:
    """Samples and scores actions with any network. `Model.decoder` makes one.

    Its methods take the game's `legal` actions and, if the network has one, its `memory` before the turn.

    Attributes:
        network: a built-in network, or a user's module inside a `UserNetwork`.
        training: turns dropout on when `score` is given a key.
        memory_width: of a built-in network's GRU.
    """

    network: Any
    grammar: Grammar
    observation_shape: tuple[int, ...]
    training: bool = False
    memory_width: int = 0

    @property
    def has_memory(self) -> bool:
        """Whether the network remembers earlier turns of an episode."""
        return self.network.has_memory if isinstance(self.network, UserNetwork) else self.memory_width > 0

    def initial_memory(self, variables: PyTree, batch: int) -> PyTree:
        """What each episode starts from; None for a network without memory."""
        if isinstance(self.network, UserNetwork):
            return self.network.initial_memory(variables, batch)
        return jnp.zeros((batch, self.memory_width), jnp.float32) if self.has_memory else None

    def remember(self, variables: PyTree, observations: Float[Array, "batch ..."], memory: PyTree) -> PyTree:
        """The memory after a turn with these observations. The compiler keeps only the layers that it reads."""
        if not self.has_memory:
            return None
        tokens = jnp.zeros((len(observations), 1), jnp.int32)
        return self.network.apply(variables, observations, tokens, *self._as_inputs(memory))[2]

    def _as_inputs(self, memory: PyTree) -> tuple[PyTree, ...]:
        if self.has_memory and memory is None:
            raise UserError("this network remembers earlier turns, so it needs its memory: begin with initial_memory")
        return (memory,) if self.has_memory else ()

    @property
    def _narrowed(self) -> Any:
        """The network, with logits for the used tokens alone: 12 of the mouse's 113."""
        return self.network.clone(predicts=tuple(self.grammar.used_tokens.tolist()))

    def _legal(
        self, variables: PyTree, observations: Float[Array, "batch ..."], legal: Legal
    ) -> Bool[Array, "batch #length vocabulary"]:
        shape, batch, vocabulary = self.observation_shape, len(observations), self.grammar.vocabulary
        check_shape(observations, (None, *shape), f"the network reads a batch of observations of shape {list(shape)}")
        if legal is None:
            return legal_tokens(variables.get("tables", {}), observations, vocabulary)[:, None]
        mask = legal[:, None] if legal.ndim == 2 else legal
        wanted = batch, {1, self.grammar.length}, vocabulary
        check_shape(mask, wanted, f"legal must say which of {vocabulary} tokens each of {batch} states allows")
        return mask

    def _allowed(
        self, legal: Array, positions: Int[Array, " positions"], state: Int[Array, "batch positions"]
    ) -> Bool[Array, "batch positions used"]:
        """The tokens that both the grammar and the game's state allow or, if there are none, the grammar's."""
        in_grammar = jnp.asarray(self.grammar.used_masks)[positions[None], state]
        legal = legal[..., self.grammar.used_tokens]
        allowed = in_grammar & (legal[:, positions] if legal.shape[1] > 1 else legal)
        return jnp.where(allowed.any(-1, keepdims=True), allowed, in_grammar)

    def _prefill(
        self, network: Any, variables: PyTree, observations: Float[Array, "batch ..."], memory: PyTree
    ) -> tuple:
        """The first logits and values, and a cache. For a network that has none, that is its inputs so far."""
        remembered = self._as_inputs(memory)
        if has_cache(network):
            return network.apply(variables, observations, *remembered, method="prefill")
        tokens = jnp.zeros((len(observations), self.grammar.length), jnp.int32)
        logits, values, *_ = network.apply(variables, observations, tokens, *remembered)
        return logits[:, 0], values[:, 0], (observations, tokens, remembered)

    def _decode_step(self, variables: PyTree, cache: PyTree, token: Int[Array, " batch"], position: Array) -> tuple:
        if has_cache(self.network):
            return self._narrowed.apply(variables, cache, token, position, method="decode_step")
        observations, tokens, remembered = cache
        tokens = tokens.at[:, position - 1].set(token)
        logits, values, *_ = self._narrowed.apply(variables, observations, tokens, *remembered)
        return logits[:, position], values[:, position], (observations, tokens, remembered)

    def sample(
        self,
        variables: PyTree,
        observations: Float[Array, "batch ..."],
        keys: Key[Array, " batch"],
        sampling: Sampling,
        is_greedy: Bool[Array, " batch"] | None = None,
        *,
        legal: Legal = None,
        memory: PyTree = None,
    ) -> Decoded:
        """A valid action for each observation, padded with END. `is_greedy` marks those to take at temperature 0."""
        grammar, batch = self.grammar, len(observations)
        used, transitions = jnp.asarray(grammar.used_tokens), jnp.asarray(grammar.transitions, jnp.int32)
        keys = typed_keys(keys)
        check_shape(keys, (batch,), f"{batch} observations need {batch} keys")
        noise = gumbel_noise(grammar, keys)
        if is_greedy is not None:
            noise = jnp.where(is_greedy[None, :, None], 0, noise)
        mask = self._legal(variables, observations, legal)

        def emit(state: _DecodeState, logits: Array, values: Array, cache: PyTree) -> _DecodeState:
            position = state.position
            allowed = self._allowed(mask, position[None], state.grammar_state[:, None])[:, 0]
            choice = choose(sampling, logits, allowed, noise[position])
            log_probability = jnp.take_along_axis(masked_log_softmax(logits, allowed), choice[:, None], 1)[:, 0]
            new = Decoded(used[choice], log_probability, values)
            is_now = (jnp.arange(grammar.length) == position)[:, None]
            decoded = jax.tree.map(lambda rows, row: jnp.where(is_now, row[None], rows), state.decoded, new)
            return _DecodeState(position + 1, cache, transitions[state.grammar_state, new.tokens], new.tokens, decoded)

        def next_token(state: _DecodeState) -> _DecodeState:
            return emit(state, *self._decode_step(variables, state.cache, state.token, state.position))

        def is_unfinished(state: _DecodeState) -> Bool[Array, ""]:
            # Devices that fetch weights from each other must all take the same number of steps.
            has_ended = jnp.all(state.token == grammar.end_token) & (not is_sharded(variables))
            return (state.position < grammar.choices) & ~has_ended

        shape = grammar.length, batch
        blank = Decoded(jnp.full(shape, grammar.end_token or 0, jnp.int32), *jnp.zeros((2, *shape), jnp.float32))
        start = jnp.zeros(1, jnp.int32)  # for the whole batch, or the compiler would work out a large constant mask
        state = _DecodeState(jnp.int32(0), None, start, start, blank)
        state = emit(state, *self._prefill(self._narrowed, variables, observations, memory))
        if grammar.length > 1:
            state = loop_while(is_unfinished, next_token, state, grammar.choices - 1, unroll=True)
        return jax.tree.map(jnp.transpose, state.decoded)

    def _rngs(self, key: Key[Array, ""] | None) -> dict[str, Array] | None:
        return {"dropout": key} if self.training and key is not None else None

    def distributions(
        self,
        variables: PyTree,
        observations: Float[Array, "batch ..."],
        actions: Int[Array, "batch length"],
        key: Key[Array, ""] | None = None,
        *,
        legal: Legal = None,
        memory: PyTree = None,
    ) -> tuple[Float[Array, "batch choices used"], Bool[Array, "batch choices used"], Float[Array, "batch choices"]]:
        """Before each token of the actions: every token's log-probability, whether it is allowed, and the value."""
        grammar, mask = self.grammar, self._legal(variables, observations, legal)
        check_shape(actions, (len(observations), None), "the network reads one action for each observation")
        actions = int32_tokens(actions)[:, : grammar.choices]
        inputs = observations, actions, *self._as_inputs(memory)
        logits, values, *_ = self._narrowed.apply(variables, *inputs, rngs=self._rngs(key))
        transitions = jnp.asarray(grammar.transitions, jnp.int32)
        _, states = short_scan(lambda s, token: (transitions[s, token], s), jnp.zeros_like(actions[:, 0]), actions.T)
        allowed = self._allowed(mask, jnp.arange(grammar.choices), states.T)
        return masked_log_softmax(logits, allowed), allowed, values

    def score(
        self,
        variables: PyTree,
        observations: Float[Array, "batch ..."],
        actions: Int[Array, "batch length"],
        key: Key[Array, ""] | None = None,
        *,
        legal: Legal = None,
        memory: PyTree = None,
    ) -> "Scored":
        """How the network rates given actions. `key` drives dropout."""
        grammar = self.grammar
        distributions = self.distributions(variables, observations, actions, key, legal=legal, memory=memory)
        log_probabilities, allowed, values = distributions
        is_live = self.is_live(actions)[:, : grammar.choices]
        actions = int32_tokens(actions)[:, : grammar.choices]
        is_taken = (actions[..., None] == grammar.used_tokens[None, None]) & allowed
        taken = (log_probabilities * is_taken).sum(-1)
        scored = Scored(
            log_probabilities=jnp.where(is_live & ~is_taken.any(-1), -jnp.inf, taken),
            entropies=-(jnp.exp(log_probabilities) * log_probabilities).sum(-1),
            is_likeliest=jnp.asarray(grammar.used_tokens)[log_probabilities.argmax(-1)] == actions,
            values=values,
        )
        return jax.tree.map(lambda rows: jnp.pad(rows, ((0, 0), (0, grammar.length - grammar.choices))), scored)

    def first(
        self, variables: PyTree, observations: Float[Array, "batch ..."], *, legal: Legal = None, memory: PyTree = None
    ) -> Prediction:
        """The prediction before any token, whose value is the state's."""
        mask = self._legal(variables, observations, legal)[:, :1] & self.grammar.masks[None, :1, 0]
        logits, values, _ = self._prefill(self.network, variables, observations, memory)
        return Prediction(logits[:, None], values[:, None], mask)

    def sown_losses(
        self,
        variables: PyTree,
        observations: Float[Array, "batch ..."],
        actions: Int[Array, "batch length"],
        key: Key[Array, ""] | None = None,
        *,
        memory: PyTree = None,
    ) -> dict[str, Float[Array, " batch"]]:
        """What a user's module adds to each sample's loss with `self.sow("losses", name, value)`, by name."""
        if not isinstance(self.network, UserNetwork):
            return {}
        return self.network.sown_losses(
            variables, observations, actions, *self._as_inputs(memory), rngs=self._rngs(key)
        )

    def is_live(self, actions: Int[Array, "... length"]) -> Bool[Array, "... length"]:
        """True for the tokens of an action, its first END included, and false for padding or a forced last END."""
        is_end = actions == (-1 if self.grammar.end_token is None else self.grammar.end_token)
        follows_end = jnp.concatenate([jnp.zeros_like(is_end[..., :1]), is_end[..., :-1]], -1)
        return ~follows_end & with_rank(jnp.arange(self.grammar.length) < self.grammar.choices, actions.ndim)


class Scored(NamedTuple):
    """For each token of each action. One that cannot be sampled has log-probability -inf, and a forced last END 0."""

    log_probabilities: Float[Array, "batch length"]
    entropies: Float[Array, "batch length"]
    is_likeliest: Bool[Array, "batch length"]
    values: Float[Array, "batch length"]
