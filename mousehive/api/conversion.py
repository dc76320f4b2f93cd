"""Converts and exports model files. Each result is checked against its source before it is written."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from jaxtyping import Float, Int

import policy_torch
from battle_jax.custom import CustomBattle
from mousehive.api.arguments import Config, given, read_options
from mousehive.loading.models import TORCH_SUFFIXES, game_of
from mousehive.loading.names import locate
from mousehive.loading.twin import check_has_twin, from_torch, to_torch
from mousehive.options import ConvertOptions, ExportOptions
from mousehive.table import GAMES
from mousehive_core.battle import DUEL, check_schema, schema_of
from mousehive_core.errors import UserError
from mousehive_core.files import atomic, refuse_existing
from mousehive_core.model_spec import ModelSpec
from mousehive_pi import runtime
from policy_jax.evaluation.rollouts import sample_turns
from policy_jax.nn.checkpoints import load_model, read_spec, save_model
from policy_jax.nn.model import Model
from policy_torch import Twin
from policy_torch.export.quantizing import Quantize
from policy_torch.export.tflite import to_tflite

TOLERANCE = 1e-4  # for logits up to 10 in size, and in proportion above
STORED_SAMPLES = 8
# Root-mean-square error of the outputs over their own spread. Rounding stays far below; a wrong graph does not.
QUANTIZED_TOLERANCE = {"fp16": 0.005, "int8": 0.1}


@dataclass(frozen=True)
class Converted:
    """A model file that was written, and checked against its source.

    Attributes:
        logit_error, value_error: the largest differences from the source, on `states` states of real games.
    """

    destination: Path
    bytes: int
    states: int
    logit_error: float
    value_error: float

    def summary(self) -> dict[str, Any]:
        """As JSON data."""
        return asdict(self) | {"destination": str(self.destination)}


@dataclass(frozen=True)
class Exported(Converted):
    """A .tflite file that was written, and checked in the interpreter.

    Attributes:
        median_ms, p99_ms: the time that a whole action takes on this machine, on one thread.
    """

    quantize: Quantize
    median_ms: float
    p99_ms: float


class Probe(NamedTuple):
    """States from real games, and the actions played in them."""

    observations: Float[np.ndarray, "states ..."]
    actions: Int[np.ndarray, "states length"]


def probe(spec: ModelSpec, states: int, seed: int) -> Probe:
    """A user's battle schema has no simulator, so its states are drawn from its features' ranges."""
    if (schema := schema_of(spec)) and schema != DUEL:
        return Probe(CustomBattle(schema).random_observations(states, seed), np.zeros((states, 1), np.int32))
    game = game_of(spec)
    first_player = next(iter(GAMES[game.name].policies.values()))
    seen, actions = sample_turns(game, first_player(game), states, seed)
    return Probe(np.array(jax.jit(jax.vmap(game.observe))(seen)), np.array(actions))


def open_either(path: Path) -> tuple[Model | Twin, ModelSpec]:
    if path.suffix.lower() in TORCH_SUFFIXES:
        return policy_torch.load(path)
    check_has_twin(read_spec(path))
    model = load_model(path)
    return model, model.spec


def open_twin(path: Path) -> tuple[Twin, ModelSpec]:
    model, spec = open_either(path)
    return to_torch(model) if isinstance(model, Model) else model, spec


def _move_to_device(params: dict[str, Any]) -> None:
    """One array at a time, where a call would copy them all before it let go of any."""
    for name in params:
        if isinstance(params[name], dict):
            _move_to_device(params[name])
        else:
            params[name] = jax.device_put(params[name]).block_until_ready()


def outputs(model: Model | Twin | runtime.Model, probe: Probe) -> Float[np.ndarray, "states length vocabulary+1"]:
    """The logits and the value at each position of each action, in float32."""
    if isinstance(model, Model):
        _move_to_device(model.variables["params"])
        logits, values = jax.jit(model.decoder("float32").network.apply)(model.variables, *probe)
    elif isinstance(model, runtime.Model):
        steps = []
        for observation, action in zip(*probe, strict=True):
            steps.append(model.prefill(observation))
            for position, token in enumerate(action[:-1], 1):
                steps.append(model.decode_step(steps[-1], token, position))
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


def convert(source: str | Path, destination: str | Path, *, config: Config = None, **changes: Any) -> Converted:
    """Converts a model between Orbax and PyTorch.

    Args:
        source: a checkpoint or run, a .pt or .safetensors file, or a shipped name.
        destination: a .pt or .safetensors file, or a new folder for a checkpoint.
        changes: `states`, `seed` and `overwrite`, as for the command.
    """
    changes |= {"source": source, "destination": destination}
    return run_conversion(read_options(ConvertOptions, config, changes))


def export(
    source: str | Path, destination: str | Path, quantize: Quantize = None, *, config: Config = None, **changes: Any
) -> Exported:
    """Exports a model as one .tflite file. `quantize` is "fp16" or "int8", and the rest are as for `convert`."""
    changes |= given(source=source, destination=destination, quantize=quantize)
    return run_export(read_options(ExportOptions, config, changes))


def run_conversion(options: ConvertOptions) -> Converted:
    destination, overwrite = options.destination, options.overwrite
    is_torch = destination.suffix.lower() in TORCH_SUFFIXES
    if overwrite and not is_torch:
        raise UserError("overwrite has no effect but on a .pt or .safetensors file: a folder is never replaced")
    source = locate(options.source)
    if destination.suffix.lower() in (".tflite", ".onnx", ".bin", ".ckpt"):
        raise UserError(f"{destination} must end in .pt or .safetensors, or name a folder; export makes .tflite files")
    if destination.is_dir() or (destination.exists() and not is_torch):
        raise UserError(f"{destination} already exists, and only a PyTorch file is ever replaced: choose another name")
    refuse_existing(destination, overwrite)
    model, spec = open_either(source)
    seen = probe(spec, options.states, options.seed)
    expected = outputs(model, seen)
    if is_torch == isinstance(model, Model):
        model = to_torch(model) if isinstance(model, Model) else from_torch(model, spec)
    found = outputs(model, seen)
    gaps = errors(expected, found)
    if not agree(expected, found):
        raise UserError(f"the converted model disagrees with its source ({gaps}), so nothing was written")
    if isinstance(model, Model):
        save_model(model, destination)
    else:
        policy_torch.save(model, spec, destination, overwrite)
    return Converted(destination, size_of(destination), options.states, **gaps)


def run_export(options: ExportOptions) -> Exported:
    source = locate(options.source)
    destination, overwrite = options.destination, options.overwrite
    quantize = options.quantize or options.hardware.quantize
    if destination.suffix.lower() != ".tflite":
        raise UserError(f"{destination} must end in .tflite")
    refuse_existing(destination, overwrite)
    twin, spec = open_twin(source)
    if options.battle_schema:
        check_schema(spec, options.battle_schema)
    seen = probe(spec, options.states, options.seed)
    content = to_tflite(twin, spec, seen.observations[:STORED_SAMPLES], quantize)

    exported = runtime.Model(content, seed=options.seed)
    expected, found = outputs(twin, seen), outputs(exported, seen)
    gaps = errors(expected, found)
    if quantize:
        agrees = np.sqrt(np.mean((expected - found) ** 2)) <= QUANTIZED_TOLERANCE[quantize] * expected.std()
    else:
        agrees = agree(expected, found)
    if not agrees:
        raise UserError(f"the exported model disagrees with its source ({gaps}), so nothing was written")
    with atomic(destination, overwrite) as draft:
        draft.write_bytes(content)

    latency = exported.latency(repeats=20 if len(content) > 50e6 else 200)
    return Exported(destination, len(content), options.states, quantize=quantize, **gaps, **latency)
