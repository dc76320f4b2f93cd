"""Decodes one action under a model's grammar, through the two signatures of its file."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from mousehive_core.grammar import Grammar
from mousehive_core.sampling import Sampling, decode

Outputs: TypeAlias = dict[str, np.ndarray]


def decode_action(
    grammar: Grammar,
    sampling: Sampling,
    noise: np.ndarray,
    prefilled: Outputs,
    decode_step: Callable[[Outputs, int, int], Outputs],
) -> np.ndarray:
    """int32[length], from Gumbel noise of shape [length, 1, used tokens]."""
    outputs = prefilled

    def next_logits(tokens: np.ndarray, position: int) -> np.ndarray:
        nonlocal outputs
        outputs = decode_step(outputs, tokens[0], position)
        return outputs["logits"]

    return decode(grammar, sampling, noise, prefilled["logits"], prefilled["legal"], next_logits)[0]
