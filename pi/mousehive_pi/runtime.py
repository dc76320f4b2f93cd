"""Plays an exported `.tflite` or `.onnx` model: an observation in, a valid action out."""

import time
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mousehive_core.errors import UserError
from mousehive_core.files import local_path
from mousehive_core.model_spec import ModelSpec, check_memory, check_observations
from mousehive_core.sampling import Sampling, check_legal, decode
from mousehive_pi.backends import open_backend

MAX_FILE_BYTES = 2**31


class Model:
    """One exported model. An instance serves one thread at a time.

    A network with memory takes its game's as `memory`. Start each game from `new_memory()`, and pass that same array in
    every turn, which updates it in place.

    Attributes:
        spec: its config, grammar, game and rules.
        samples: float32[samples, ...], a few observations from real games.
        first_logits: from one observation that is already checked, the first token's logits as a list.
    """

    def __init__(
        self, content: bytes, name: str = "the model", seed: int | None = None, threads: int = 1, xnnpack: bool = True
    ) -> None:
        """`xnnpack` chooses LiteRT's kernels, so it has no effect on an ONNX file."""
        self._backend = open_backend(content, name, threads, xnnpack)
        self.first_logits, description = self._backend.first_logits, self._backend.description
        self.spec = ModelSpec.from_dict(description, name)
        if missing := {"samples", "quantize"} - description.keys():
            raise UserError(f"{name} is damaged: its metadata has no '{missing.pop()}'")
        self.samples, self.quantize = np.array(description["samples"], np.float32), description["quantize"]
        self.generator = np.random.default_rng(seed)
        self._constants = np.array(self.spec.constants[0], int), np.array(self.spec.constants[1])

    @classmethod
    def load(cls, path: str | Path, seed: int | None = None, threads: int = 1, xnnpack: bool = True) -> Self:
        """Reads a `.tflite` or `.onnx` file from `mousehive export`. `seed` seeds its sampling."""
        path = local_path(path)
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is larger than a TFLite or ONNX file can be")
        return cls(path.read_bytes(), str(path), seed, threads, xnnpack)

    def new_memory(self) -> np.ndarray | None:
        """What a game starts from. It is None for a network without memory."""
        return np.zeros(self.spec.config.memory, np.float32) if self.spec.config.memory else None

    def prefill(self, observation: Any, memory: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """`logits` and `legal` for the first token, the state's `value`, and the `memory` for `decode_step`."""
        batch = check_observations([observation], self.spec.config.observation_shape, self._constants)
        check_memory(memory, self.spec.config.memory)
        if memory is None:
            return self._backend.run("prefill", observation=batch)
        outputs = self._backend.run("prefill", observation=batch, remembered=memory[None].astype(np.float32))
        memory[:] = outputs["remembered"][0]
        return outputs

    def decode_step(self, previous: dict[str, np.ndarray], token: int, position: int) -> dict[str, np.ndarray]:
        """The outputs at `position`, from the previous ones and the token that was chosen from them."""
        return self._backend.run("decode", memory=previous["memory"], step=np.array([token, position], np.int32))

    def sample(
        self,
        observation: Any,
        sampling: Sampling,
        noise: np.ndarray,
        *,
        legal: ArrayLike | None = None,
        memory: np.ndarray | None = None,
    ) -> np.ndarray:
        """int32[length], from Gumbel noise of shape [length, 1, used tokens]. `legal` is as for `act`."""
        grammar, outputs = self.spec.grammar, self.prefill(observation, memory)
        mask = None if legal is None else check_legal(legal, grammar)[None]

        def next_logits(tokens: np.ndarray, position: int) -> np.ndarray:
            nonlocal outputs
            outputs = self.decode_step(outputs, tokens[0], position)
            return outputs["logits"]

        return decode(grammar, sampling, noise, outputs["logits"], outputs["legal"], next_logits, mask)[0]

    def act(
        self,
        observation: Any,
        temperature: float | None = None,
        top_k: int | None = None,
        *,
        legal: ArrayLike | None = None,
        memory: np.ndarray | None = None,
    ) -> list[int]:
        """A valid action's tokens: a program that closes with END, or a single choice.

        Args:
            temperature, top_k: by default, the model's own.
            legal: the game's own `legal_actions`, bool[vocabulary] or bool[length, vocabulary].
        """
        grammar, sampling = self.spec.grammar, self.spec.config.sampling(temperature, top_k)
        noise = self.generator.gumbel(size=(grammar.length, 1, len(grammar.used_tokens)))
        return grammar.unpadded(self.sample(observation, sampling, noise, legal=legal, memory=memory).tolist())

    def latency(self, repeats: int = 200) -> dict[str, float]:
        """Milliseconds for a whole action, over the file's own samples."""
        milliseconds, memory = [], self.new_memory()
        for index in range(-1, repeats):
            began = time.perf_counter()
            self.act(self.samples[index % len(self.samples)], memory=memory)
            milliseconds.append(1000 * (time.perf_counter() - began))
        return dict(zip(("median_ms", "p99_ms"), np.percentile(milliseconds[1:], [50, 99]).tolist(), strict=True))
