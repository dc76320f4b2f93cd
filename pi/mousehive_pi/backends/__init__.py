"""The libraries that run an exported file. Each is imported only when a file needs it."""

from typing import Any, Protocol

import numpy as np

from mousehive_core.errors import UserError
from mousehive_core.seal import is_sealed, is_sealed_onnx


class Backend(Protocol):
    """Runs the two graphs of a file, on one observation at a time. `description` is the file's metadata."""

    description: Any

    def prefill(self, observation: np.ndarray) -> dict[str, np.ndarray]: ...

    def decode(self, memory: np.ndarray, step: np.ndarray) -> dict[str, np.ndarray]: ...

    def first_logits(self, observation: Any) -> list[float]:
        """The quickest way to the first token's logits. The observation has no batch axis, and is not checked."""


def open_backend(content: bytes, name: str, threads: int, xnnpack: bool) -> Backend:
    """By the content, so that a file may replace one of the other format under the same name."""
    is_tflite, is_onnx = content[4:8] == b"TFL3", content[:1] == b"\x08"  # ONNX begins with its version's field
    if not (is_tflite or is_onnx):
        raise UserError(f"{name} is damaged, or is not a TFLite or ONNX file")
    if not (is_sealed(content) if is_tflite else is_sealed_onnx(content)):
        raise UserError(f"{name} is damaged, only partly copied, or not made by mousehive export for this runtime")
    if is_tflite:
        from mousehive_pi.backends.litert import LiteRT

        return LiteRT(content, threads, xnnpack)
    from mousehive_pi.backends.onnx_runtime import OnnxRuntime

    return OnnxRuntime(content, threads)
