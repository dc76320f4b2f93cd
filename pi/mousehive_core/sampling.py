"""Grammar-masked sampling on the host, for the torch, TFLite and ONNX models."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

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


def check_legal(legal: ArrayLike, grammar: Grammar, *batch: int) -> np.ndarray:
    """bool[*batch, length, vocabulary], from a game's `legal_actions`. A mask with no positions holds for them all."""
    shared, by_position = (*batch, grammar.vocabulary), (*batch, grammar.length, grammar.vocabulary)
    wanted = f"legal must have the shape {shared} or {by_position}"
    try:
        mask = np.asarray(legal)
    except ValueError:
        raise UserError(f"{wanted}, but its rows differ in length") from None
    if mask.shape not in (shared, by_position):
        raise UserError(f"{wanted}, not {mask.shape}")
    if not ((mask == 0) | (mask == 1)).all():
        raise UserError("legal must hold true or false for each token")
    if mask.shape == shared:
        mask = mask[..., None, :]
    return np.broadcast_to(mask.astype(bool), by_position)


def decode(
    grammar: Grammar,
    sampling: Sampling,
    noise: np.ndarray,
    logits: np.ndarray,
    first_allowed: np.ndarray,
    resume: Callable[[np.ndarray, int], np.ndarray],
    legal: np.ndarray | None = None,
) -> np.ndarray:
    """int32[batch, length]: valid actions, padded with END.

    Args:
        noise: Gumbel noise, [length, batch, used tokens].
        logits, first_allowed: [batch, vocabulary], the network's and its tables' outputs for the first token.
        resume: gives the logits at a position from the tokens, int32[batch], that came just before.
        legal: bool[batch, length, vocabulary], the game's own mask. It does not apply to the padding.
    """
    used, masks = grammar.used_tokens, grammar.used_masks
    tokens = np.full((grammar.length, len(logits)), grammar.end_token or 0, np.int32)
    state, allowed = np.zeros(len(logits), np.int8), masks[0, 0] & first_allowed[:, used]
    has_ended = np.zeros(len(logits), bool)
    for position in range(grammar.length):
        if legal is not None:
            allowed = allowed & (legal[:, position, used] | has_ended[:, None])
            if not allowed.any(-1).all():
                raise UserError(f"legal leaves no token that the model may choose at position {position}")
        token = tokens[position] = used[sampling.choose(logits[:, used], allowed, noise[position])]
        has_ended = token == grammar.end_token
        if position + 1 >= grammar.choices or has_ended.all():
            break
        state = grammar.transitions[state, token]
        logits, allowed = resume(token, position + 1), masks[position + 1, state]
    return tokens.T
