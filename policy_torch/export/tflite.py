"""Makes one self-describing `.tflite` file, with a `prefill` and a cached `decode` that share their weights."""

import json
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from mousehive_core.model_spec import ModelSpec
from mousehive_core.seal import METADATA_NAME, sealed
from policy_torch.export.flatbuffer import FileWriter, Graph, Quantize
from policy_torch.export.lowering import lower
from policy_torch.files import build, weights
from policy_torch.network import DecodeCache, Twin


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


@torch.no_grad()
def to_tflite(
    model: nn.Module,
    spec: ModelSpec,
    samples: Float[np.ndarray, "samples ..."],
    quantize: Quantize = None,
) -> bytes:
    """`samples` are stored in the file, so that it can be tried and timed with no game at hand."""
    model = build(spec, weights(model, spec))
    file, observation = FileWriter(quantize), torch.tensor(samples[:1], dtype=torch.float32)
    lower(Graph(file, "prefill"), _Prefill(model), {"observation": observation}, ("logits", "value", "legal", "memory"))
    _, cache = model.prefill(observation)
    if cache is not None:
        inputs = {"memory": _packed(cache), "step": torch.ones(2, dtype=torch.int32)}
        lower(Graph(file, "decode"), _Decode(model, cache), inputs, ("logits", "value", "memory"))
    description = spec.to_dict() | {"samples": samples.tolist(), "quantize": quantize}
    return sealed(file.finish({METADATA_NAME: json.dumps(description).encode()}))
