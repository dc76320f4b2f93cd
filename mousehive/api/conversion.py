"""Converts and exports model files. Each result is checked against its source before it is written."""

from collections import deque
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from jaxtyping import Array, Float, Int, PyTree

import policy_torch
from battle_jax.custom import CustomBattle
from mousehive.api.arguments import Config, given, read_options
from mousehive.importing import names_code
from mousehive.loading.external import EXPORT_SUFFIXES, TORCH_SUFFIXES
from mousehive.loading.models import game_of
from mousehive.loading.names import BUILT_IN, locate
from mousehive.loading.policies import load_policy
from mousehive.loading.twin import check_has_twin, from_torch, to_torch
from mousehive.options import ConvertOptions, ExportOptions
from mousehive.table import change_rules, entry_of
from mousehive_core.battle import DUEL, check_schema, schema_of
from mousehive_core.battle_log import read_log
from mousehive_core.errors import UserError
from mousehive_core.files import atomic, refuse_existing
from mousehive_core.model_spec import ModelSpec
from mousehive_pi import runtime
from policy_jax.evaluation.rollouts import sample_turns
from policy_jax.game import Game, State
from policy_jax.nn.checkpoints import load_model, read_spec, save_model
from policy_jax.nn.decoding import Decoder
from policy_jax.nn.model import Model
from policy_jax.pytrees import Traced
from policy_torch import Twin
from policy_torch.export.graphs import Quantize

TOLERANCE = 1e-4  # for logits up to 10 in size, and in proportion above
STORED_SAMPLES, NEWEST_LOGGED_STATES = 8, 100_000
CALIBRATION_STATES, FEWEST_CALIBRATION_STATES = 1024, 64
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
    """A .tflite or .onnx file that was written, and checked in its runtime.

    Attributes:
        median_ms, p99_ms: the time that a whole action takes on this machine, on one thread.
    """

    quantize: Quantize
    median_ms: float
    p99_ms: float


@dataclass(frozen=True)
class PreparedForHailo(Converted):
    """A folder for Hailo's compiler. Its graph was checked in ONNX Runtime, and never compiled or run on a device.

    Attributes:
        int8_error: after ONNX Runtime's quantiser, the outputs' root-mean-square error over their spread.
        int8_agreement: the share of the states in which int8 keeps the top choice among the legal actions.
    """

    calibration_states: int
    int8_error: float
    int8_agreement: float


class Probe(NamedTuple):
    """States from real games, and the actions played in them."""

    observations: Float[np.ndarray, "states ..."]
    actions: Int[np.ndarray, "states length"]


def probe(spec: ModelSpec, states: int, seed: int, game: Game | None = None) -> Probe:
    """A user's battle schema has no simulator, so its states are drawn from its features' ranges."""
    if (schema := schema_of(spec)) and schema != DUEL:
        return Probe(CustomBattle(schema).random_observations(states, seed), np.zeros((states, 1), np.int32))
    game = game or game_of(spec)
    first_player = load_policy(BUILT_IN + next(iter(entry_of(game).policies)), game)
    seen, actions = sample_turns(game, first_player, states, seed)
    return Probe(np.array(_observe(Traced(game), seen)), np.array(actions))


@jax.jit
def _observe(game: Traced, states: State) -> Float[Array, "states ..."]:
    return jax.vmap(game.value.observe)(states)


def logged_probe(spec: ModelSpec, log: Path, states: int, seed: int) -> Probe:
    """Up to `states` rows of a battle log, in random order."""
    schema = schema_of(spec)
    if schema is None:
        raise UserError(f"data is a battle log, but {spec.source} plays {spec.game['name']}")
    seen = deque((row.seen_by_actor() for row in read_log(log, schema=schema)), NEWEST_LOGGED_STATES)
    chosen = [seen[index] for index in np.random.default_rng(seed).permutation(len(seen))[:states]]
    return Probe(schema.observations(chosen), np.zeros((len(chosen), 1), np.int32))


def open_either(path: Path) -> tuple[Model | Twin, ModelSpec]:
    if path.suffix.lower() in TORCH_SUFFIXES:
        return policy_torch.load(path)
    check_has_twin(read_spec(path))
    model = load_model(path)
    return model, model.spec


def _named_game(options: ConvertOptions | ExportOptions, spec: ModelSpec) -> Game | None:
    """The model's game as the options change it, if they do."""
    if not (options.game or options.maze_rules):
        return None
    game = game_of(spec, options.game)
    if options.game and not names_code(options.game) and options.game != game.name:
        raise UserError(f"{spec.source} plays the {game.name} game, not {options.game}")
    return change_rules(game, **options.maze_rules)


def open_source(options: ConvertOptions | ExportOptions) -> tuple[Model | Twin, ModelSpec]:
    """With the tables of the game and mazes that the options name, which the result cannot change."""
    model, spec = open_either(locate(options.source))
    if not (game := _named_game(options, spec)):
        return model, spec
    moved = (model if isinstance(model, Model) else from_torch(model, spec)).for_game(game)
    return moved, moved.spec


def _move_to_device(params: dict[str, Any]) -> None:
    """One array at a time, where a call would copy them all before it let go of any."""
    for name in params:
        if isinstance(params[name], dict):
            _move_to_device(params[name])
        else:
            params[name] = jax.device_put(params[name]).block_until_ready()


@jax.jit(static_argnums=0)
def _forward(decoder: Decoder, variables: PyTree, inputs: tuple) -> Any:
    return decoder.network.apply(variables, *inputs)[:2]


def outputs(model: Model | Twin | runtime.Model, probe: Probe) -> Float[np.ndarray, "states length vocabulary+1"]:
    """The logits and the value at each position of each action, in float32."""
    width = (model.config if isinstance(model, Twin) else model.spec.config).memory
    memories = np.random.default_rng(0).uniform(-1, 1, (len(probe.actions), width)).astype(np.float32)
    inputs = (*probe, memories) if width else tuple(probe)
    if isinstance(model, Model):
        _move_to_device(model.variables["params"])
        logits, values = _forward(model.decoder("float32"), model.variables, inputs)
    elif isinstance(model, runtime.Model):
        steps = []
        for observation, action, *memory in zip(*inputs, strict=True):
            steps.append(model.prefill(observation, *memory))
            for position, token in enumerate(action[:-1], 1):
                steps.append(model.decode_step(steps[-1], token, position))
                del steps[-2]["memory"]
        logits, values = (np.array([step[name] for step in steps]) for name in ("logits", "value"))
    else:
        with torch.inference_mode():
            logits, values, _ = model(*map(torch.from_numpy, inputs))
    return np.concatenate([np.asarray(part).reshape(*probe.actions.shape, -1) for part in (logits, values)], -1)


def relative_error(expected: np.ndarray, found: np.ndarray) -> float:
    return float(np.sqrt(np.mean((expected - found) ** 2)) / max(expected.std(), 1e-30))


def checked_gaps(expected: np.ndarray, found: np.ndarray, quantize: Quantize = None) -> dict[str, float]:
    """The largest differences between two models' `outputs`, which must be no more than rounding."""
    gaps = abs(expected - found)
    largest = {"logit_error": float(gaps[..., :-1].max()), "value_error": float(gaps[..., -1].max())}
    if quantize:
        agrees = relative_error(expected, found) <= QUANTIZED_TOLERANCE[quantize]
    else:
        agrees = gaps.max() <= TOLERANCE * max(1, abs(expected).max() / 10)
    if not agrees:
        raise UserError(f"the result disagrees with its source ({largest}), so nothing was written")
    return largest


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def convert(source: str | Path, destination: str | Path, *, config: Config = None, **changes: Any) -> Converted:
    """Converts a model between Orbax and PyTorch.

    Args:
        source: a checkpoint or run, a .pt or .safetensors file, or a shipped name.
        destination: a .pt or .safetensors file, or a new folder for a checkpoint.
        changes: `states`, `seed`, `overwrite`, `game` and `maze`, as for the command.
    """
    changes |= {"source": source, "destination": destination}
    return run_conversion(read_options(ConvertOptions, config, changes))


def export(
    source: str | Path, destination: str | Path, quantize: Quantize = None, *, config: Config = None, **changes: Any
) -> Exported | PreparedForHailo:
    """Exports a model as one .tflite or .onnx file.

    Args:
        quantize: "fp16" or "int8".
        changes: as for `convert`, and `data`. With `for_="hailo"`, the destination is a folder for Hailo's compiler.
    """
    changes |= given(source=source, destination=destination, quantize=quantize)
    return run_export(read_options(ExportOptions, config, changes))


def run_conversion(options: ConvertOptions) -> Converted:
    destination, overwrite = options.destination, options.overwrite
    is_torch = destination.suffix.lower() in TORCH_SUFFIXES
    if overwrite and not is_torch:
        raise UserError("overwrite has no effect but on a .pt or .safetensors file: a folder is never replaced")
    if destination.suffix.lower() in (*EXPORT_SUFFIXES, ".bin", ".ckpt"):
        raise UserError(f"{destination} must end in .pt or .safetensors, or name a folder; for the Pi, use export")
    if destination.is_dir() or (destination.exists() and not is_torch):
        raise UserError(f"{destination} already exists, and only a PyTorch file is ever replaced: choose another name")
    refuse_existing(destination, overwrite)
    model, spec = open_source(options)
    seen = probe(spec, options.states, options.seed, _named_game(options, spec))
    expected = outputs(model, seen)
    if is_torch == isinstance(model, Model):
        model = to_torch(model) if isinstance(model, Model) else from_torch(model, spec)
    gaps = checked_gaps(expected, outputs(model, seen))
    if isinstance(model, Model):
        save_model(model, destination)
    else:
        policy_torch.save(model, spec, destination, overwrite)
    return Converted(destination, size_of(destination), options.states, **gaps)


def _twin_to_export(options: ExportOptions) -> tuple[Twin, ModelSpec]:
    model, spec = open_source(options)
    if options.battle_schema:
        check_schema(spec, options.battle_schema)
    return to_torch(model) if isinstance(model, Model) else model, spec


def serialised(twin: Twin, spec: ModelSpec, samples: np.ndarray, suffix: str, quantize: Quantize = None) -> bytes:
    """Each format's library is imported only when that format is asked for."""
    if suffix == ".onnx":
        from policy_torch.export.onnx_file import to_onnx

        return to_onnx(twin, spec, samples, quantize)
    from policy_torch.export.tflite import to_tflite

    return to_tflite(twin, spec, samples, quantize)


def run_export(options: ExportOptions) -> Exported | PreparedForHailo:
    if options.for_:
        return _prepare_for_hailo(options)
    destination, overwrite, suffix = options.destination, options.overwrite, options.destination.suffix.lower()
    quantize = options.quantize or options.hardware.quantize
    if suffix not in EXPORT_SUFFIXES:
        raise UserError(f"{destination} must end in .tflite or .onnx")
    refuse_existing(destination, overwrite)
    twin, spec = _twin_to_export(options)
    if options.data:
        seen = logged_probe(spec, options.data, options.states, options.seed)
    else:
        seen = probe(spec, options.states, options.seed, _named_game(options, spec))
    content = serialised(twin, spec, seen.observations[:STORED_SAMPLES], suffix, quantize)

    exported = runtime.Model(content, seed=options.seed)
    gaps = checked_gaps(outputs(twin, seen), outputs(exported, seen), quantize)
    with atomic(destination, overwrite) as draft:
        draft.write_bytes(content)

    latency = exported.latency(repeats=20 if len(content) > 50e6 else 200)
    return Exported(destination, len(content), len(seen.actions), quantize=quantize, **gaps, **latency)


def _calibration_and_trial(options: ExportOptions, spec: ModelSpec) -> tuple[Probe, Probe]:
    """Real states to calibrate on, and others to check on: from other games, or other rows of the log."""
    states = options.states if "states" in options.model_fields_set else CALIBRATION_STATES
    if not options.data:
        if schema_of(spec) not in (None, DUEL):
            raise UserError("calibration needs real states, so give your game's battle log as --data")
        game = _named_game(options, spec)
        return probe(spec, CALIBRATION_STATES, options.seed, game), probe(spec, states, options.seed ^ 1, game)
    seen = logged_probe(spec, options.data, CALIBRATION_STATES + states, options.seed)
    rows = len(seen.actions)
    if rows < 2 * FEWEST_CALIBRATION_STATES:
        raise UserError(f"{options.data} has {rows} rows, but calibration needs {2 * FEWEST_CALIBRATION_STATES}")
    split = min(CALIBRATION_STATES, max(rows // 2, rows - states))
    return Probe(*(part[:split] for part in seen)), Probe(*(part[split:] for part in seen))


def _prepare_for_hailo(options: ExportOptions) -> PreparedForHailo:
    from mousehive.api import hailo
    from policy_torch.export.hailo import calibration_set, graph_inputs, to_static_onnx

    folder = options.destination
    if folder.suffix.lower() in EXPORT_SUFFIXES or folder.exists():
        raise UserError(f"--for hailo writes three files, so {folder} must name a new folder")
    twin, spec = _twin_to_export(options)
    content = to_static_onnx(twin, spec)
    calibration, trial = _calibration_and_trial(options, spec)
    inputs = graph_inputs(spec, trial.observations)
    expected = outputs(twin, trial)
    gaps = checked_gaps(expected, hailo.graph_outputs(content, inputs))

    rounded = hailo.graph_outputs(hailo.in_int8(content, graph_inputs(spec, calibration.observations)), inputs)
    error = relative_error(expected, rounded)
    if error > QUANTIZED_TOLERANCE["int8"]:
        raise UserError(f"in int8 the outputs are off by {error:.0%} of their spread, so nothing was written")
    legal = twin.prefill(torch.from_numpy(trial.observations))[0].legal.numpy()
    choices = [np.where(legal, part[:, 0, :-1], -np.inf).argmax(1) for part in (expected, rounded)]
    hailo.write_folder(folder, content, calibration_set(spec, calibration.observations))
    return PreparedForHailo(
        folder,
        size_of(folder),
        len(inputs),
        **gaps,
        calibration_states=len(calibration.observations),
        int8_error=error,
        int8_agreement=float(np.mean(choices[0] == choices[1])),
    )
