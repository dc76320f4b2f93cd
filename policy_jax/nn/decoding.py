"""Grammar-masked sampling, on the device. Distributions range over `grammar.used_tokens` only."""

from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key, PyTree

from mousehive_core.grammar import Grammar
from mousehive_core.sampling import LARGEST_LOGIT, Sampling
from policy_jax.batching import with_rank
from policy_jax.checks import check_shape, int32_tokens, typed_keys
from policy_jax.devices import fusion_barrier
from policy_jax.loops import loop_while, short_scan
from policy_jax.nn.network import Network, Prediction
from policy_jax.nn.shards import is_sharded

MASKED = -1e30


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
    scores = logits - logits.max(-1, keepdims=True) + sampling.temperature * noise
    # Unlike argmax, plain reductions share a kernel with the lines above.
    indices = jax.lax.broadcasted_iota(jnp.int32, scores.shape, scores.ndim - 1)
    return jnp.where(scores == scores.max(-1, keepdims=True), indices, scores.shape[-1] - 1).min(-1)


def masked_log_softmax(logits: Float[Array, "... used"], allowed: Bool[Array, "... used"]) -> Float[Array, "... used"]:
    return jax.nn.log_softmax(jnp.where(allowed, logits, MASKED))


@dataclass(frozen=True)
class Decoder:
    network: Network
    grammar: Grammar

    def _apply(self, variables: PyTree, *inputs: Any, **options: Any) -> Any:
        """The network, with logits for the used tokens alone: 12 of the mouse's 113."""
        return self.network.clone(predicts=tuple(self.grammar.used_tokens.tolist())).apply(
            variables, *inputs, **options
        )

    def _allowed(
        self, prediction: Prediction, positions: Int[Array, " positions"], state: Int[Array, "batch positions"]
    ) -> Bool[Array, "batch positions used"]:
        masks = jnp.asarray(self.grammar.used_masks)[positions]
        # Unlike a look-up, this shares a kernel with the choice. Grammars have few states.
        by_state = (masks[None, :, index] & (state == index)[..., None] for index in range(masks.shape[1]))
        return reduce(or_, by_state) & prediction.legal[..., self.grammar.used_tokens]

    def sample(
        self, variables: PyTree, observations: Float[Array, "batch ..."], keys: Key[Array, " batch"], sampling: Sampling
    ) -> Decoded:
        grammar, batch = self.grammar, len(observations)
        used, transitions = jnp.asarray(grammar.used_tokens), jnp.asarray(grammar.transitions, jnp.int32)
        keys = typed_keys(keys)
        check_shape(keys, (batch,), f"{batch} observations need {batch} keys")
        noise = fusion_barrier(gumbel_noise(grammar, keys))

        def emit(position: Array, prediction: Prediction, state: Array, decoded: Decoded) -> tuple:
            logits, allowed = prediction.logits[:, 0], self._allowed(prediction, position[None], state[:, None])[:, 0]
            choice = choose(sampling, logits, allowed, noise[position])
            log_probability = jnp.take_along_axis(masked_log_softmax(logits, allowed), choice[:, None], 1)[:, 0]
            new = Decoded(used[choice], log_probability, prediction.values[:, 0])
            is_now = (jnp.arange(grammar.length) == position)[:, None]
            decoded = jax.tree.map(lambda rows, row: jnp.where(is_now, row[None], rows), decoded, new)
            return transitions[state, new.tokens], new.tokens, decoded

        def decode_step(carry: tuple) -> tuple:
            position, memory, state, token, decoded = carry
            prediction, memory = self._apply(variables, memory, token, position, method="resume")
            return position + 1, memory, *emit(position, prediction, state, decoded)

        def is_unfinished(carry: tuple) -> Bool[Array, ""]:
            position, _, _, token, _ = carry
            # Devices that fetch weights from each other must all take the same number of steps.
            has_ended = (token == grammar.end_token).all() & (not is_sharded(variables))
            return (position < grammar.choices) & ~has_ended

        shape = grammar.length, batch
        decoded = Decoded(jnp.full(shape, grammar.end_token or 0, jnp.int32), *jnp.zeros((2, *shape), jnp.float32))
        prediction, memory = self._apply(variables, observations, method="start")
        carry = jnp.int32(1), memory, *emit(jnp.int32(0), prediction, jnp.zeros(batch, jnp.int32), decoded)
        if grammar.length > 1:
            carry = loop_while(is_unfinished, decode_step, carry, grammar.choices - 1, unroll=True)
        return jax.tree.map(jnp.transpose, carry[-1])

    def score(
        self,
        variables: PyTree,
        observations: Float[Array, "batch ..."],
        actions: Int[Array, "batch length"],
        key: Key[Array, ""] | None = None,
    ) -> "Scored":
        """How the network rates given actions. `key` drives dropout."""
        grammar, actions = self.grammar, int32_tokens(actions)[:, : self.grammar.choices]
        prediction = self._apply(variables, observations, actions, rngs=None if key is None else {"dropout": key})
        transitions = jnp.asarray(grammar.transitions, jnp.int32)
        _, states = short_scan(lambda s, token: (transitions[s, token], s), jnp.zeros_like(actions[:, 0]), actions.T)
        allowed = self._allowed(prediction, jnp.arange(grammar.choices), states.T)
        log_probabilities = masked_log_softmax(prediction.logits, allowed)
        is_taken = actions[..., None] == grammar.used_tokens[None, None]
        scored = Scored(
            log_probabilities=(log_probabilities * (is_taken & allowed)).sum(-1),
            entropies=-(jnp.exp(log_probabilities) * log_probabilities).sum(-1),
            is_likeliest=jnp.asarray(grammar.used_tokens)[log_probabilities.argmax(-1)] == actions,
            values=prediction.values,
        )
        return jax.tree.map(lambda rows: jnp.pad(rows, ((0, 0), (0, grammar.length - grammar.choices))), scored)

    def first(self, variables: PyTree, observations: Float[Array, "batch ..."]) -> Prediction:
        """The prediction before any token, whose value is the state's."""
        return self.network.apply(variables, observations, method="start")[0]

    def is_live(self, actions: Int[Array, "... length"]) -> Bool[Array, "... length"]:
        """True for the tokens of an action, its first END included, and false for padding or a forced last END."""
        is_end = actions == (-1 if self.grammar.end_token is None else self.grammar.end_token)
        follows_end = jnp.concatenate([jnp.zeros_like(is_end[..., :1]), is_end[..., :-1]], -1)
        return ~follows_end & with_rank(jnp.arange(self.grammar.length) < self.grammar.choices, actions.ndim)


class Scored(NamedTuple):
    """For each token of each action. A token that is illegal in its state, or a forced last END, gets zeros."""

    log_probabilities: Float[Array, "batch length"]
    entropies: Float[Array, "batch length"]
    is_likeliest: Bool[Array, "batch length"]
    values: Float[Array, "batch length"]
