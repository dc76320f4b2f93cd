"""The libraries that run an exported file, on one observation at a time. Each is imported only when a file needs it."""

import json
import os
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from mousehive_core.errors import UserError
from mousehive_core.seal import METADATA_NAME, is_sealed, is_sealed_onnx

ERRORS_ONLY = 3

# ONNX Runtime's official builds report to their maker, unless this is set before they start.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


class LiteRT:
    """Runs a `.tflite` file's two signatures. `description` is the file's metadata."""

    def __init__(self, content: bytes, threads: int, xnnpack: bool) -> None:
        from ai_edge_litert import schema_py_generated as schema
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        model = schema.Model.GetRootAs(content)
        self.description = json.loads(model.Buffers(model.Metadata(0).Buffer()).DataAsNumpy().tobytes())
        kernels = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._open = partial(
            Interpreter, model_content=content, num_threads=threads, experimental_op_resolver_type=kernels
        )
        interpreter = self._open()
        self._runners = {name: interpreter.get_signature_runner(name) for name in interpreter.get_signature_list()}

    def run(self, graph: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        return self._runners[graph](**inputs)

    @cached_property
    def _bare_prefill(self) -> tuple[Callable[[], np.ndarray], Callable[[], None], Callable[[], np.ndarray]]:
        """The input, the call and the logits of the file's first graph. An interpreter with runners cannot do this."""
        interpreter, runner = self._open(), self._runners["prefill"]
        interpreter.allocate_tensors()
        ends = runner.get_input_details()["observation"], runner.get_output_details()["logits"]
        observation, logits = (interpreter.tensor(end["index"]) for end in ends)
        return observation, interpreter.invoke, logits

    def first_logits(self, observation: Any) -> list[float]:
        """Skips the signature's runner, which takes longer than a small model does."""
        batch, invoke, logits = self._bare_prefill
        batch()[0] = observation
        invoke()
        return logits().tolist()[0]


def open_session(content: bytes, threads: int = 1) -> Any:
    """An ONNX Runtime session for a batch of one. Told the size, it works out every shape once, as it loads."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, ERRORS_ONLY
    options.add_free_dimension_override_by_name("batch", 1)
    options.add_free_dimension_override_by_name("batch + 1", 2)
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


class OnnxRuntime:
    """Runs an `.onnx` file, whose one graph prefills at position 0 and decodes at any other."""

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

    def run(self, graph: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        """The file chooses the graph itself, by `step`."""
        return dict(zip(self._names, self._session.run(self._outputs, self._zeros | inputs), strict=True))

    def first_logits(self, observation: Any) -> list[float]:
        return self.run("prefill", observation=np.array([observation], np.float32))["logits"].tolist()[0]


def open_backend(content: bytes, name: str, threads: int, xnnpack: bool) -> LiteRT | OnnxRuntime:
    """By the content, so that a file may replace one of the other format under the same name."""
    is_tflite, is_onnx = content[4:8] == b"TFL3", content[:1] == b"\x08"  # ONNX begins with its version's field
    if not (is_tflite or is_onnx):
        raise UserError(f"{name} is damaged, or is not a TFLite or ONNX file")
    if not (is_sealed(content) if is_tflite else is_sealed_onnx(content)):
        raise UserError(f"{name} is damaged, only partly copied, or not made by mousehive export for this runtime")
    return LiteRT(content, threads, xnnpack) if is_tflite else OnnxRuntime(content, threads)
