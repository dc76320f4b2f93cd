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
from policy_torch.network import Memory, StructureAwareTransformer2B


def _tensors(memory: Memory | None) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(memory) if leaf is not None]


def _packed(memory: Memory) -> Float[Tensor, " memory"]:
    """One vector, since each tensor that crosses into the interpreter costs more than a layer does."""
    return torch.cat([leaf.flatten().float() for leaf in _tensors(memory)])


class _Prefill(nn.Module):
    def __init__(self, model: StructureAwareTransformer2B) -> None:
        super().__init__()
        self.model = model

    def forward(self, observation: Float[Tensor, "1 ..."]) -> tuple[Tensor, ...]:
        (logits, value, legal), memory = self.model.start(observation)
        return logits[:, 0], value, legal, *([_packed(memory)] if memory else [])


class _Decode(nn.Module):
    def __init__(self, model: StructureAwareTransformer2B, example: Memory) -> None:
        super().__init__()
        leaves, self.structure = pytree.tree_flatten(example)
        self.model, self.layout = model, [None if leaf is None else (leaf.shape, leaf.dtype) for leaf in leaves]

    def forward(self, memory: Float[Tensor, " memory"], step: Int[Tensor, "2"]) -> tuple[Tensor, ...]:
        """`step` is the previous token, and the position to predict."""
        leaves: list[Any] = []
        start = 0
        for entry in self.layout:
            leaves.append(entry and memory[start : (start := start + entry[0].numel())].reshape(entry[0]).to(entry[1]))
        logits, value, after = self.model.resume(pytree.tree_unflatten(leaves, self.structure), step[:1], step[1:])
        return logits, value, _packed(after)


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
    if memory := model.start(observation)[1]:
        inputs = {"memory": _packed(memory), "step": torch.ones(2, dtype=torch.int32)}
        lower(Graph(file, "decode"), _Decode(model, memory), inputs, ("logits", "value", "memory"))
    description = spec.to_dict() | {"samples": samples.tolist(), "quantize": quantize}
    return sealed(file.finish({METADATA_NAME: json.dumps(description).encode()}))
