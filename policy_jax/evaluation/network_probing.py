"""Asks a network what it would do, by reading its distributions, its value and its attention."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import partial

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Bool, Float, Int, Key, PyTree
from scipy.special import softmax

from mousehive_core.errors import UserError
from mousehive_core.sampling import Sampling
from policy_jax.batching import in_batches, take
from policy_jax.evaluation.explanation import AttentionLayer
from policy_jax.evaluation.probing import Effects, Likely, Situation, stacked
from policy_jax.game import Game
from policy_jax.nn.decoding import Decoder
from policy_jax.nn.model import NetworkPlayer
from policy_jax.nn.protocol import UserNetwork
from policy_jax.nn.transformer import Transformer
from policy_jax.policy import Policy
from policy_jax.render.viewing import View

BEAM = 16  # also the batch. A beam of this width loses no action whose chance is above 1 / BEAM.


@partial(jax.jit, static_argnums=0)
def _distributions(
    decoder: Decoder, game: Game, variables: PyTree, rows: Situation, actions: Int[Array, "batch length"]
) -> tuple[Array, Array, Array]:
    observations, legal = jax.vmap(game.observe)(rows.state), jax.vmap(game.legal_actions)(rows.state)
    return decoder.distributions(variables, observations, actions, legal=legal, memory=rows.memory)


@partial(jax.jit, static_argnums=0)
def _attention(
    decoder: Decoder, game: Game, variables: PyTree, now: Situation, action: Int[Array, " length"]
) -> OrderedDict[str, Float[Array, "heads queries keys"]]:
    """What the network's layers sow as `attention_weights`, which is Flax's own name for them, in the layers' order."""
    module = decoder.network
    if isinstance(module, UserNetwork):
        module, variables = module.module, {"params": variables["params"]}
    inputs = game.observe(now.state), action, *([now.memory] if decoder.has_memory else [])
    _, sown = module.apply(variables, *take(inputs, None), mutable="intermediates")
    layers = OrderedDict()
    for (*path, name), calls in flatten_dict(sown.get("intermediates", {})).items():
        if name == "attention_weights":
            for call, weights in enumerate(calls, 1):
                layer = "/".join(path) or "attention"
                layers[layer if len(calls) == 1 else f"{layer} {call}"] = weights.reshape(-1, *weights.shape[-2:])
    return layers


def _token_chances(
    sampling: Sampling, logits: Float[np.ndarray, "beam used"], allowed: Bool[np.ndarray, "beam used"]
) -> Float[np.ndarray, "beam used"]:
    """How often `sampling` chooses each token."""
    logits = np.where(allowed, logits, -np.inf).astype(float)
    if sampling.temperature == 0:
        return np.eye(logits.shape[1])[logits.argmax(1)]
    if 0 < sampling.top_k < logits.shape[1]:
        logits[logits < np.sort(logits)[:, -sampling.top_k, None]] = -np.inf
    return softmax((logits - logits.max(1, keepdims=True)) / sampling.temperature, 1)


class NetworkProbe:
    def __init__(self, game: Game, policy: Policy, player: NetworkPlayer) -> None:
        self.game, self.policy = game, policy
        self.decoder, self.sampling, self.grammar = player.decoder, player.sampling, player.decoder.grammar
        self.variables = jax.device_put(policy.params)  # once, and not for every call
        self.notes: list[str] = []

    def _blank(self, rows: int) -> Int[np.ndarray, "rows length"]:
        return np.full((rows, self.grammar.length), self.grammar.end_token or 0, np.int32)

    def _read(self, situations: Situation, actions: Int[np.ndarray, "rows length"]) -> tuple[np.ndarray, ...]:
        read = partial(_distributions, self.decoder, self.game, self.variables)
        log_probabilities, allowed, values = in_batches(read, BEAM, situations, actions)
        if np.isnan(log_probabilities).any() or not np.isfinite(values).all():
            raise UserError(f"{self.policy.name} gives numbers that are not finite, so it cannot be explained")
        return log_probabilities, allowed, values

    def _length(self, action: Int[np.ndarray, " length"]) -> int:
        """How many of its tokens were chosen."""
        ends = np.flatnonzero(action == self.grammar.end_token)
        return min(ends[0] + 1 if len(ends) else len(action), self.grammar.choices)

    def likeliest(self, now: Situation, key: Key[Array, ""], top: int) -> list[Likely]:
        """A beam search, with the chances at the policy's own temperature and top-k."""
        grammar, situations = self.grammar, stacked([now] * BEAM)
        beam, finished = [Likely(self._blank(1)[0], 1.0)], list[Likely]()
        for position in range(grammar.choices):
            prefixes, so_far = stacked(beam)
            logits, allowed, _ = self._read(take(situations, slice(len(beam))), prefixes)
            chances = so_far[:, None] * _token_chances(self.sampling, logits[:, position], allowed[:, position])
            beam = []
            for index in np.argsort(-chances, None, kind="stable"):
                row, column = divmod(index, chances.shape[1])
                if chances[row, column] <= (finished[-1].chance if len(finished) == top else 0):
                    break
                longer = Likely(prefixes[row].copy(), float(chances[row, column]))
                longer.tokens[position] = grammar.used_tokens[column]
                if longer.tokens[position] == grammar.end_token or position == grammar.choices - 1:
                    finished = sorted([*finished, longer], key=lambda action: -action.chance)[:top]
                elif len(beam) < BEAM:
                    beam.append(longer)
            if not beam:
                break
        return finished

    def effects(self, now: Situation, key: Key[Array, ""], best: np.ndarray, changed: Sequence[Situation]) -> Effects:
        """At each token of the likeliest action, the total variation distance is the least chance of another token.

        They are taken at temperature 1, so that the map is as graded for a greedy policy as for any other.
        """
        log_probabilities, _, values = self._read(stacked([now, *changed]), np.tile(best, (1 + len(changed), 1)))
        chances = np.exp(log_probabilities[:, : self._length(best)])
        distances = np.minimum(np.abs(chances[1:] - chances[0]).sum(-1) / 2, 1)
        return Effects(1 - (1 - distances).prod(1), values[1:, 0] - values[0, 0])

    def values(self, situations: Sequence[Situation]) -> list[float]:
        return self._read(stacked(situations), self._blank(len(situations)))[2][:, 0].tolist() if situations else []

    @property
    def without_attention(self) -> str:
        network = self.decoder.network
        if isinstance(network, UserNetwork):
            return f"{type(network.module).__name__} shows no attention: none of its layers sows `attention_weights`."
        return f"This network has no attention: its type is {type(network).__name__}."

    def attention(self, now: Situation, best: np.ndarray, view: View) -> list[AttentionLayer]:
        network = self.decoder.network
        if not isinstance(network, Transformer | UserNetwork):
            return []
        layers = jax.device_get(_attention(self.decoder, self.game, self.variables, now, best))
        if isinstance(network, UserNetwork):  # only its author knows what its positions stand for
            return [
                AttentionLayer(name, _index_labels(rows.shape[1]), _index_labels(rows.shape[2]), rows)
                for name, rows in layers.items()
            ]
        tokens = [view.token_names.get(token, str(token)) for token in best[: self._length(best)].tolist()]
        keys = [*_state_token_names(network, view), "start", *tokens[:-1]]
        return [
            AttentionLayer(f"layer {number}", tokens, keys, rows[:, -len(best) :][:, : len(tokens), : len(keys)])
            for number, rows in enumerate(layers.values(), 1)
        ]


def _index_labels(count: int) -> list[str]:
    return list(map(str, range(count)))


def _state_token_names(network: Transformer, view: View) -> list[str]:
    config = network.config
    if config.picture_shape:
        return ["board"]
    return [view.input_name(part.start) or f"inputs {part.start}-{part.stop - 1}" for part in config.state_segments]
