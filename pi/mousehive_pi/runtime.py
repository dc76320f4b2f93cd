"""Plays an exported `.tflite` model: an observation in, a valid action out."""

import json
import time
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from mousehive_core import card
from mousehive_core.errors import UserError
from mousehive_core.files import local_path
from mousehive_core.model_spec import ModelSpec, check_observations
from mousehive_core.sampling import Sampling
from mousehive_core.seal import is_sealed
from mousehive_pi.grammar import decode_action

MAX_FILE_BYTES = 2**31


def _description(content: bytes, name: str) -> Any:
    if content[4:8] != b"TFL3":
        raise UserError(f"{name} is damaged, or is not a TFLite file")
    if not is_sealed(content):
        raise UserError(f"{name} is damaged, only partly copied, or not made by mousehive export")
    model = schema.Model.GetRootAs(content)
    return json.loads(model.Buffers(model.Metadata(0).Buffer()).DataAsNumpy().tobytes())


class Model:
    """One exported model. An instance serves one thread at a time.

    Attributes:
        spec: its config, grammar, game and rules.
        samples: float32[samples, ...], a few observations from real games.
    """

    def __init__(
        self, content: bytes, name: str = "the model", seed: int | None = None, threads: int = 1, xnnpack: bool = True
    ) -> None:
        description = _description(content, name)
        self.spec = ModelSpec.from_dict(description, name)
        if missing := {"samples", "quantize"} - description.keys():
            raise UserError(f"{name} is damaged: its metadata has no '{missing.pop()}'")
        self.samples, self.quantize = np.array(description["samples"], np.float32), description["quantize"]
        self.generator = np.random.default_rng(seed)
        self._constants = np.array(self.spec.constants[0], int), np.array(self.spec.constants[1])
        kernels = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._open = partial(
            Interpreter, model_content=content, num_threads=threads, experimental_op_resolver_type=kernels
        )
        interpreter = self._open()
        self._runners = {name: interpreter.get_signature_runner(name) for name in interpreter.get_signature_list()}

    @classmethod
    def load(cls, path: str | Path, seed: int | None = None, threads: int = 1, xnnpack: bool = True) -> Self:
        path = local_path(path)
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is larger than a TFLite file can be")
        return cls(path.read_bytes(), str(path), seed, threads, xnnpack)

    def prefill(self, observation: Any) -> dict[str, np.ndarray]:
        """`logits` and `legal` for the first token, the state's `value`, and the `memory` for `decode_step`."""
        batch = check_observations([observation], self.spec.config.observation_shape, self._constants)
        return self._runners["prefill"](observation=batch)

    @cached_property
    def _bare_prefill(self) -> tuple[Callable[[], np.ndarray], Callable[[], None], Callable[[], np.ndarray]]:
        """The input, the call and the logits of the file's first graph. An interpreter with runners cannot do this."""
        interpreter, runner = self._open(), self._runners["prefill"]
        interpreter.allocate_tensors()
        ends = runner.get_input_details()["observation"], runner.get_output_details()["logits"]
        observation, logits = (interpreter.tensor(end["index"]) for end in ends)
        return observation, interpreter.invoke, logits

    def first_logits(self, checked_observation: Any) -> list[float]:
        """Skips the signature's runner, which takes longer than a small model does."""
        observation, invoke, logits = self._bare_prefill
        observation()[0] = checked_observation
        invoke()
        return logits().tolist()[0]

    def decode_step(self, previous: dict[str, np.ndarray], token: int, position: int) -> dict[str, np.ndarray]:
        return self._runners["decode"](memory=previous["memory"], step=np.array([token, position], np.int32))

    def sample(self, observation: Any, sampling: Sampling, noise: np.ndarray) -> np.ndarray:
        """int32[length], from Gumbel noise of shape [length, 1, used tokens]."""
        return decode_action(self.spec.grammar, sampling, noise, self.prefill(observation), self.decode_step)

    def act(self, observation: Any, temperature: float = card.TEMPERATURE, top_k: int = card.TOP_K) -> list[int]:
        """A valid action's tokens: a program that closes with END, or a single choice."""
        grammar = self.spec.grammar
        noise = self.generator.gumbel(size=(grammar.length, 1, len(grammar.used_tokens)))
        tokens = self.sample(observation, Sampling(temperature, top_k), noise).tolist()
        return tokens[: tokens.index(grammar.end_token) + 1] if grammar.end_token in tokens else tokens

    def latency(self, repeats: int = 200) -> dict[str, float]:
        """Milliseconds for a whole action, over the file's own samples."""
        milliseconds = []
        for index in range(-1, repeats):
            began = time.perf_counter()
            self.act(self.samples[index % len(self.samples)])
            milliseconds.append(1000 * (time.perf_counter() - began))
        return dict(zip(("median_ms", "p99_ms"), np.percentile(milliseconds[1:], [50, 99]).tolist(), strict=True))
