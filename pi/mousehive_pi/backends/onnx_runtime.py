"""Runs an `.onnx` file, whose one graph prefills at position 0 and decodes at any other."""

import json
import os
from typing import Any

import numpy as np

from mousehive_core.seal import METADATA_NAME

# Its official builds report to their maker, unless this is set before they start.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

ERRORS_ONLY = 3


def open_session(content: bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, ERRORS_ONLY
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


class OnnxRuntime:
    def __init__(self, content: bytes, threads: int) -> None:
        self._session = open_session(content, threads)
        self.description = json.loads(self._session.get_modelmeta().custom_metadata_map[METADATA_NAME])
        self._outputs = [output.name for output in self._session.get_outputs()]
        self._names = [name.removeprefix("next_") for name in self._outputs]
        # Every call must give every input, whichever branch it takes.
        self._zeros = {
            entry.name: np.zeros(entry.shape, np.int32 if entry.name == "step" else np.float32)
            for entry in self._session.get_inputs()
        }

    def _run(self, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self._names, self._session.run(self._outputs, self._zeros | inputs), strict=True))

    def prefill(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        return self._run(observation=observation)

    def decode(self, memory: np.ndarray, step: np.ndarray) -> dict[str, np.ndarray]:
        return self._run(memory=memory, step=step)

    def first_logits(self, observation: Any) -> list[float]:
        inputs = self._zeros | {"observation": np.array([observation], np.float32)}
        return self._session.run(["logits"], inputs)[0].tolist()[0]
