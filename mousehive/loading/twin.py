"""Moves weights between the Flax network and its PyTorch twin."""

import re

import numpy as np
import torch
from flax.traverse_util import flatten_dict, unflatten_dict

from mousehive_core.errors import UserError
from mousehive_core.model_spec import ModelSpec
from policy_jax.nn.model import Model
from policy_torch import Twin
from policy_torch.files import build, weights


def check_has_twin(spec: ModelSpec) -> None:
    if spec.network is not None:
        raise UserError(
            f"{spec.source} holds your own module, {spec.network}, which has no PyTorch twin: "
            "only the transformer, mlp and convolution types convert and export"
        )


def to_torch(model: Model) -> Twin:
    """Empties `model` as it goes, so that a large one is never in memory twice."""
    check_has_twin(model.spec)
    state = {f"tables.{name}": torch.tensor(table) for name, table in model.variables["tables"].items()}
    params = flatten_dict(model.variables.pop("params"), sep=".")
    for path in list(params):
        array = np.asarray(params.pop(path))
        if path.endswith("kernel") and "convolutions" in path:
            array = array.reshape(3, 3, -1, array.shape[-1]).transpose(3, 2, 0, 1)
        elif path.endswith("kernel"):
            array = array.T
        name = re.sub(r"_(\d+)\.", r".\1.", path)  # blocks_0 is blocks.0
        name = re.sub(r"(kernel|scale)$", "weight", name)
        state[name] = torch.from_numpy(array.copy())
    return build(model.spec, state)


def from_torch(twin: torch.nn.Module, spec: ModelSpec) -> Model:
    """Empties `twin` as it goes, as `to_torch` does."""
    state = build(spec, weights(twin, spec)).state_dict()
    tables, params = {}, {}
    twin.to("meta")
    for name in list(state):
        array, path = state.pop(name).numpy(), re.sub(r"\.(\d+)\.", r"_\1.", name)
        if name.startswith("tables."):
            tables[name.removeprefix("tables.")] = array
        elif name.endswith("weight") and array.ndim > 1:
            kernel = array.transpose(2, 3, 1, 0).reshape(-1, len(array)) if array.ndim == 4 else array.T
            params[path.replace("weight", "kernel")] = kernel.copy()
        else:
            params[path.replace("weight", "scale")] = array
    return Model(spec, {"params": unflatten_dict(params, sep="."), "tables": tables})
