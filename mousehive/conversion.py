"""Moves a model between Flax, PyTorch and TFLite, and measures how far the copies disagree."""

import re
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import torch
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Float, Int

import policy_torch
from mousehive.networks import TORCH_SUFFIXES
from mousehive.policies import load_policy
from mousehive.table import GAMES, load_game
from mousehive_pi import runtime
from mousehive_pi.model_spec import ModelSpec
from policy_jax.model.checkpoints import load_model
from policy_jax.model.model import Model
from policy_jax.rollouts import sample_turns
from policy_torch import StructureAwareTransformer2B

TOLERANCE = 1e-4  # for logits up to 10 in size, and in proportion above
ERROR_REPORT = "Largest error on {states} real states: {logit_error:.1e} in logits, {value_error:.1e} in values"


class Probe(NamedTuple):
    """States from real games, and the actions played in them."""

    observations: Float[np.ndarray, "states ..."]
    actions: Int[np.ndarray, "states length"]


def probe(spec: ModelSpec, states: int, seed: int) -> Probe:
    game = load_game(spec.game)
    seen, actions = sample_turns(game, load_policy(next(iter(GAMES[game.name].policies)), game), states, seed)
    return Probe(np.array(jax.jit(jax.vmap(game.observe))(seen)), np.array(actions))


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
    return policy_torch.files.build(model.spec, state)


def from_torch(twin: StructureAwareTransformer2B, spec: ModelSpec) -> Model:
    """The weights are views of the twin's."""
    tables, params = {}, {}
    for name, tensor in twin.state_dict().items():
        array, path = tensor.numpy(), re.sub(r"\.(\d+)\.", r"_\1.", name)
        if name.startswith("tables."):
            tables[name.removeprefix("tables.")] = array
        elif name.endswith("weight") and array.ndim > 1:
            kernel = array.transpose(2, 3, 1, 0).reshape(-1, len(array)) if array.ndim == 4 else array.T
            params[path.replace("weight", "kernel")] = kernel
        else:
            params[path.replace("weight", "scale")] = array
    return Model(spec, {"params": unflatten_dict(params, sep="."), "tables": tables})


def open_either(path: Path) -> tuple[Model | StructureAwareTransformer2B, ModelSpec]:
    if path.suffix.lower() in TORCH_SUFFIXES:
        return policy_torch.load(path)
    model = load_model(path)
    return model, model.spec


def open_twin(path: Path) -> tuple[StructureAwareTransformer2B, ModelSpec]:
    model, spec = open_either(path)
    return to_torch(model) if isinstance(model, Model) else model, spec


def outputs(
    model: Model | StructureAwareTransformer2B | runtime.Model, probe: Probe
) -> Float[np.ndarray, "states length vocabulary+1"]:
    """The logits and the value at each position of each action, in float32."""
    if isinstance(model, Model):
        with jax.default_matmul_precision("highest"):
            logits, values, _ = jax.jit(model.decoder("float32").network.apply)(model.variables, *probe)
    elif isinstance(model, runtime.Model):
        steps = []
        for observation, action in zip(*probe, strict=True):
            steps.append(model.prefill(observation))
            for position, token in enumerate(action[:-1], 1):
                steps.append(model.resume(steps[-1], token, position))
                del steps[-2]["memory"]
        logits, values = (np.array([step[name] for step in steps]) for name in ("logits", "value"))
    else:
        with torch.inference_mode():
            logits, values, _ = model(*map(torch.from_numpy, probe))
    return np.concatenate([np.asarray(part).reshape(*probe.actions.shape, -1) for part in (logits, values)], -1)


def errors(expected: np.ndarray, found: np.ndarray) -> dict[str, float]:
    gaps = abs(expected - found)
    return {"logit_error": float(gaps[..., :-1].max()), "value_error": float(gaps[..., -1].max())}


def agree(expected: np.ndarray, found: np.ndarray) -> bool:
    """Whether two float32 models differ only by rounding."""
    return bool(abs(expected - found).max() <= TOLERANCE * max(1, abs(expected).max() / 10))


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
