"""How both file formats store a layer's weights in fewer bits."""

from typing import Literal, TypeAlias

import numpy as np
from jaxtyping import Float, Int8

Quantize: TypeAlias = Literal["fp16", "int8"] | None
SMALLEST_QUANTIZED = 1024  # weights; smaller matrices save nothing


def to_int8(
    matrix: Float[np.ndarray, "outputs inputs"],
) -> tuple[Int8[np.ndarray, "outputs inputs"], Float[np.ndarray, " outputs"]]:
    """Whole numbers, and a scale for each output."""
    scales = np.maximum(abs(matrix).max(1), 1e-12) / 127
    return np.round(matrix / scales[:, None]).astype(np.int8), scales
