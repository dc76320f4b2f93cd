"""Moves weights between the Flax network and its PyTorch twin."""

import re

import numpy as np
import torch
from flax.traverse_util import flatten_dict, unflatten_dict

from mousehive_core.model_spec import ModelSpec
from policy_jax.nn.model import Model
from policy_torch import StructureAwareTransformer2B
from policy_torch.files import build, weights


def to_torch(model: Model) -> StructureAwareTransformer2B:
    """Empties `model` as it goes, so that a large one is never in memory twice."""
    state = {f"tables.{name}": torch.tensor(table) for name, table in model.variables["tables"].items()}
    params = flatten_dict(model.variables.pop("params"), sep=".")
    for path in list(params):
        array = np.asarray(params.pop(path))
        if path.endswith("kernel"):
            array = (
                array.reshape(3, 3, -1, array.shape[-1]).transpose(3, 2, 0, 1) if "convolutions" in path else array.T
            )
        name = re.sub(r"(kernel|scale)$", "weight", re.sub(r"_(\d+)\.", r".\1.", path))
        state[name] = torch.from_numpy(array.copy())
    return build(model.spec, state)


def from_torch(twin: torch.nn.Module, spec: ModelSpec) -> Model:
    """Empties `twin` as it goes, as `to_torch` does."""
    tables, params, state = {}, {}, build(spec, weights(twin, spec)).state_dict()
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
