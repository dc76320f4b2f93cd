"""Runs a `.tflite` file's two signatures."""

import json
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


class LiteRT:
    def __init__(self, content: bytes, threads: int, xnnpack: bool) -> None:
        model = schema.Model.GetRootAs(content)
        self.description = json.loads(model.Buffers(model.Metadata(0).Buffer()).DataAsNumpy().tobytes())
        kernels = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._open = partial(
            Interpreter, model_content=content, num_threads=threads, experimental_op_resolver_type=kernels
        )
        interpreter = self._open()
        self._runners = {name: interpreter.get_signature_runner(name) for name in interpreter.get_signature_list()}

    def prefill(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        return self._runners["prefill"](observation=observation)

    def decode(self, memory: np.ndarray, step: np.ndarray) -> dict[str, np.ndarray]:
        return self._runners["decode"](memory=memory, step=step)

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
