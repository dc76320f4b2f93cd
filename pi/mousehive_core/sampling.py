"""Grammar-masked sampling on the host, for the torch, TFLite and ONNX models."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mousehive_core import card
from mousehive_core.errors import UserError
from mousehive_core.grammar import Grammar

LARGEST_LOGIT, HOTTEST = 1e20, 1e6


@dataclass(frozen=True)
class Sampling:
    """Temperature 0 is greedy. Top-k applies after the mask, and 0 turns it off."""

    temperature: float = card.TEMPERATURE
    top_k: int = card.TOP_K

    def __post_init__(self) -> None:
        if not 0 <= self.temperature <= HOTTEST or self.top_k < 0:
            raise UserError(f"temperature must be from 0 to {HOTTEST:g} and top_k at least 0, but got {self}")

    def choose(self, logits: np.ndarray, allowed: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """An allowed index along the last axis, whatever the logits. `noise` is Gumbel noise."""
        # fmin and fmax also replace NaN.
        logits = np.where(allowed, np.fmin(np.fmax(logits, -LARGEST_LOGIT), LARGEST_LOGIT), -np.inf)
        if 0 < self.top_k < logits.shape[-1]:
            logits[logits < np.sort(logits)[..., -self.top_k, None]] = -np.inf
        return (logits - logits.max(-1, keepdims=True) + self.temperature * noise).argmax(-1)


def decode(
    grammar: Grammar,
    sampling: Sampling,
    noise: np.ndarray,
    logits: np.ndarray,
    legal: np.ndarray,
    resume: Callable[[np.ndarray, int], np.ndarray],
) -> np.ndarray:
    """int32[batch, length]: valid actions, padded with END.

    Args:
        noise: Gumbel noise, [length, batch, used tokens].
        logits, legal: [batch, vocabulary], for the first token.
        resume: gives the logits at a position from the tokens, int32[batch], that came just before.
    """
    used, masks = grammar.used_tokens, grammar.used_masks
    tokens = np.full((grammar.length, len(logits)), grammar.end_token or 0, np.int32)
    state, allowed = np.zeros(len(logits), np.int8), masks[0, 0] & legal[:, used]
    for position in range(grammar.length):
        token = tokens[position] = used[sampling.choose(logits[:, used], allowed, noise[position])]
        if position + 1 >= grammar.choices or (token == grammar.end_token).all():
            break
        state = grammar.transitions[state, token]
        logits, allowed = resume(token, position + 1), masks[position + 1, state]
    return tokens.T
