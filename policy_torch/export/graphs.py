"""What both formats hold: a `prefill` graph, a `decode` graph for longer actions, a description, and int8 weights."""

import json
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import torch
from jaxtyping import Float, Int, Int8
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from mousehive_core.model_spec import ModelSpec
from policy_torch.files import build, weights
from policy_torch.network import DecodeCache, Memory, Twin

Quantize: TypeAlias = Literal["fp16", "int8"] | None
SMALLEST_QUANTIZED = 1024  # weights; smaller matrices save nothing


class Signature(NamedTuple):
    """A graph to export: its module, an example of each input, and its outputs' names."""

    module: nn.Module
    inputs: dict[str, Tensor]
    outputs: tuple[str, ...]


def _packed(cache: DecodeCache) -> Float[Tensor, "batch memory"]:
    """One row for each game, since each tensor that crosses into the interpreter costs more than a layer does."""
    leaves = [leaf for leaf in pytree.tree_leaves(cache) if leaf is not None]
    return torch.cat([leaf.reshape(-1, leaf.shape[1:].numel()).float() for leaf in leaves], 1)


class _Prefill(nn.Module):
    def __init__(self, model: Twin) -> None:
        super().__init__()
        self.model = model

    def forward(self, observation: Float[Tensor, "batch ..."], remembered: Memory = None) -> tuple[Tensor, ...]:
        (logits, value, legal), cache, remembered = self.model.first_token(observation, remembered)
        outputs = logits[:, 0], value, legal, None if cache is None else _packed(cache), remembered
        return tuple(output for output in outputs if output is not None)


class _Decode(nn.Module):
    def __init__(self, model: Twin, example: DecodeCache) -> None:
        super().__init__()
        leaves, self.structure = pytree.tree_flatten(example)
        self.model = model
        self.layout = [None if leaf is None else (leaf.shape[1:], leaf.dtype) for leaf in leaves]

    def forward(self, memory: Float[Tensor, "batch memory"], step: Int[Tensor, " batch+1"]) -> tuple[Tensor, ...]:
        """`step` is each game's previous token, and then the position to predict."""
        logits, value, after = self.model.decode_step(self._unpacked(memory), step[:-1], step[-1:])
        return logits, value, _packed(after)

    def _unpacked(self, memory: Float[Tensor, "batch memory"]) -> DecodeCache:
        leaves: list[Any] = []
        start = 0
        for entry in self.layout:
            if entry is None:
                leaves.append(None)
                continue
            shape, dtype = entry
            leaves.append(memory[:, start : start + shape.numel()].reshape(-1, *shape).to(dtype))
            start += shape.numel()
        return pytree.tree_unflatten(leaves, self.structure)


def signatures(model: nn.Module, spec: ModelSpec, batch: int) -> dict[str, Signature]:
    twin = build(spec, weights(model, spec))
    inputs = {"observation": torch.zeros((batch, *spec.config.observation_shape), dtype=torch.float32)}
    remembered, outputs = twin.new_memory(batch), ("logits", "value", "legal")
    _, cache, _ = twin.first_token(inputs["observation"], remembered)
    carried: tuple[str, ...] = ()  # from turn to turn, where `memory` lasts only from token to token
    if remembered is not None:
        inputs["remembered"], carried = remembered, ("remembered",)
    if cache is None:
        return {"prefill": Signature(_Prefill(twin), inputs, (*outputs, *carried))}
    later_inputs = {"memory": _packed(cache), "step": torch.ones(batch + 1, dtype=torch.int32)}
    return {
        "prefill": Signature(_Prefill(twin), inputs, (*outputs, "memory", *carried)),
        "decode": Signature(_Decode(twin, cache), later_inputs, ("logits", "value", "memory")),
    }


def describe(spec: ModelSpec, samples: Float[np.ndarray, "samples ..."], quantize: Quantize) -> str:
    return json.dumps(spec.to_dict() | {"samples": samples.tolist(), "quantize": quantize})


def to_int8(
    matrix: Float[np.ndarray, "outputs inputs"],
) -> tuple[Int8[np.ndarray, "outputs inputs"], Float[np.ndarray, " outputs"]]:
    """Whole numbers, and a scale for each output."""
    scales = np.maximum(abs(matrix).max(1), 1e-12) / 127
    return np.round(matrix / scales[:, None]).astype(np.int8), scales
