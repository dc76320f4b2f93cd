"""Makes one self-describing `.tflite` file, with a `prefill` and a cached `decode` that share their weights."""

import numpy as np
import torch
from jaxtyping import Float
from torch import nn

from mousehive_core.model_spec import ModelSpec
from mousehive_core.seal import METADATA_NAME, sealed
from policy_torch.export.flatbuffer import FileWriter, Graph
from policy_torch.export.graphs import describe, signatures
from policy_torch.export.lowering import lower
from policy_torch.export.quantizing import Quantize


@torch.no_grad()
def to_tflite(
    model: nn.Module,
    spec: ModelSpec,
    samples: Float[np.ndarray, "samples ..."],
    quantize: Quantize = None,
) -> bytes:
    """`samples` are stored in the file, so that it can be tried and timed with no game at hand."""
    file = FileWriter(quantize)
    for name, signature in signatures(model, spec, samples).items():
        lower(Graph(file, name), *signature)
    return sealed(file.finish({METADATA_NAME: describe(spec, samples, quantize).encode()}))
