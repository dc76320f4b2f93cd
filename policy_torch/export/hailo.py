"""The input to Hailo's compiler: a network as one static graph of dense, convolution and ReLU layers.

Nothing here compiles for a Hailo device, or runs on one.
"""

from copy import deepcopy

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from mousehive_core.errors import UserError
from mousehive_core.model_spec import ModelSpec
from policy_torch.export.graphs import Signature
from policy_torch.export.onnx_file import export_graph
from policy_torch.network import Twin
from policy_torch.one_token import MLP, ConvolutionalNetwork

OPSET = 18  # the oldest that torch writes
COMMANDS = """\
#!/bin/sh
# Run this where Hailo's Dataflow Compiler is installed, as: sh compile.sh [hailo8l | hailo8]
# mousehive has never run these commands, nor any file on a Hailo device.
set -e
cd "$(dirname "$0")"
chip=${1:-hailo8l}
hailo parser onnx model.onnx --net-name model --hw-arch "$chip"
hailo optimize model.har --hw-arch "$chip" --calib-set-path calibration.npy --output-har-path model_optimized.har
hailo compiler model_optimized.har --hw-arch "$chip"
"""


def check_static(spec: ModelSpec) -> None:
    config = spec.config
    if config.type == "transformer":
        reason = "a transformer has attention, gathers and casts"
        reason += ", and a second graph for its later tokens" if spec.grammar.length > 1 else ""
        advice = "train an mlp or a convolution" if spec.grammar.length == 1 else "export it as .tflite or .onnx"
    elif config.memory:
        reason, advice = "its memory has gates", "train it without model.memory"
    elif config.table_shapes and config.reads_cursor:
        reason, advice = "its cursor gathers from tables", "train it with --no-model.cursor"
    else:
        return
    raise UserError(
        f"{spec.source} is not one static graph of dense, convolution and ReLU layers, since {reason}: {advice}"
    )


class _Static(nn.Module):
    """The twin's layers without its mask. A picture has its channels first, so that nothing is transposed."""

    def __init__(self, twin: Twin) -> None:
        super().__init__()
        if isinstance(twin, MLP):
            layers = [part for dense in twin.hidden for part in (dense, nn.ReLU())]
        else:
            assert isinstance(twin, ConvolutionalNetwork)
            dense, channels = deepcopy(twin.hidden), twin.config.conv_channels[-1]
            dense.weight = nn.Parameter(dense.weight.unflatten(1, (-1, channels)).transpose(1, 2).flatten(1))
            layers = [part for convolution in twin.convolutions for part in (convolution, nn.ReLU())]
            layers += [nn.Flatten(), dense, nn.ReLU()]
        self.layers, self.policy_head, self.value_head = nn.Sequential(*layers), twin.policy_head, twin.value_head

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        x = self.layers(observation)
        return self.policy_head(x), self.value_head(x)


def graph_inputs(spec: ModelSpec, observations: Float[np.ndarray, "states ..."]) -> Float[np.ndarray, "states ..."]:
    """Observations as the ONNX graph takes them: a picture with its channels first, or else flat."""
    if spec.config.type == "convolution":
        return np.ascontiguousarray(observations.transpose(0, 3, 1, 2))
    return observations.reshape(len(observations), -1)


def calibration_set(
    spec: ModelSpec, observations: Float[np.ndarray, "states ..."]
) -> Float[np.ndarray, "states rows columns channels"]:
    """Hailo's tools hold every input with its channels last, and a vector as the channels of one pixel."""
    return observations if spec.config.type == "convolution" else observations.reshape(len(observations), 1, 1, -1)


@torch.no_grad()
def to_static_onnx(twin: Twin, spec: ModelSpec) -> bytes:
    check_static(spec)
    example = torch.from_numpy(graph_inputs(spec, np.zeros((1, *spec.config.observation_shape), np.float32)))
    signature = Signature(_Static(twin), {"observation": example}, ("logits", "value"))
    return export_graph(signature, OPSET, optimize=True).SerializeToString()
