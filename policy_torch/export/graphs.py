"""What every export holds: a `prefill` graph, a cached `decode` graph if actions are longer, and a description."""

import json
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from mousehive_core.model_spec import ModelSpec
from policy_torch.export.quantizing import Quantize
from policy_torch.files import build, weights
from policy_torch.network import DecodeCache, Twin


class Signature(NamedTuple):
    """A graph to export: its module, an example of each input, and its outputs' names."""

    module: nn.Module
    inputs: dict[str, Tensor]
    outputs: tuple[str, ...]


def _tensors(cache: DecodeCache | None) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(cache) if leaf is not None]


def _packed(cache: DecodeCache) -> Float[Tensor, " memory"]:
    """One vector, since each tensor that crosses into the interpreter costs more than a layer does."""
    return torch.cat([leaf.flatten().float() for leaf in _tensors(cache)])


class _Prefill(nn.Module):
    def __init__(self, model: Twin) -> None:
        super().__init__()
        self.model = model

    def forward(self, observation: Float[Tensor, "1 ..."]) -> tuple[Tensor, ...]:
        (logits, value, legal), cache = self.model.prefill(observation)
        outputs = logits[:, 0], value, legal
        return outputs if cache is None else (*outputs, _packed(cache))


class _Decode(nn.Module):
    def __init__(self, model: Twin, example: DecodeCache) -> None:
        super().__init__()
        leaves, self.structure = pytree.tree_flatten(example)
        self.model = model
        self.layout = [None if leaf is None else (leaf.shape, leaf.dtype) for leaf in leaves]

    def forward(self, memory: Float[Tensor, " memory"], step: Int[Tensor, "2"]) -> tuple[Tensor, ...]:
        """`step` is the previous token, and the position to predict."""
        logits, value, after = self.model.decode_step(self._unpacked(memory), step[:1], step[1:])
        return logits, value, _packed(after)

    def _unpacked(self, memory: Float[Tensor, " memory"]) -> DecodeCache:
        leaves: list[Any] = []
        start = 0
        for entry in self.layout:
            if entry is None:
                leaves.append(None)
                continue
            shape, dtype = entry
            leaves.append(memory[start : start + shape.numel()].reshape(shape).to(dtype))
            start += shape.numel()
        return pytree.tree_unflatten(leaves, self.structure)


def signatures(model: nn.Module, spec: ModelSpec, samples: Float[np.ndarray, "samples ..."]) -> dict[str, Signature]:
    twin = build(spec, weights(model, spec))
    inputs = {"observation": torch.tensor(samples[:1], dtype=torch.float32)}
    _, cache = twin.prefill(inputs["observation"])
    if cache is None:
        return {"prefill": Signature(_Prefill(twin), inputs, ("logits", "value", "legal"))}
    later_inputs = {"memory": _packed(cache), "step": torch.ones(2, dtype=torch.int32)}
    return {
        "prefill": Signature(_Prefill(twin), inputs, ("logits", "value", "legal", "memory")),
        "decode": Signature(_Decode(twin, cache), later_inputs, ("logits", "value", "memory")),
    }


def describe(spec: ModelSpec, samples: Float[np.ndarray, "samples ..."], quantize: Quantize) -> str:
    return json.dumps(spec.to_dict() | {"samples": samples.tolist(), "quantize": quantize})
