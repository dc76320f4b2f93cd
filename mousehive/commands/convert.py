"""`mousehive convert`."""

from pathlib import Path
from typing import Any

import policy_torch
from mousehive import conversion
from mousehive.networks import TORCH_SUFFIXES, locate
from mousehive.options import ConvertOptions
from mousehive_pi.errors import UserError
from mousehive_pi.files import atomic, refuse_existing
from policy_jax.model.checkpoints import save_model
from policy_jax.model.model import Model


def convert(
    source: Path, destination: Path, states: int = 64, seed: int = 0, overwrite: bool = False
) -> dict[str, Any]:
    """The file is read back and checked before it gets its name."""
    to_torch = destination.suffix.lower() in TORCH_SUFFIXES
    if destination.suffix.lower() in (".tflite", ".onnx", ".bin", ".ckpt"):
        raise UserError(f"{destination} must end in .pt or .safetensors, or name a folder; export makes .tflite files")
    if destination.is_dir():
        raise UserError(f"{destination} already exists, and a folder is never replaced: choose another name")
    refuse_existing(destination, overwrite and to_torch)
    model, spec = conversion.open_either(source)
    probe = conversion.probe(spec, states, seed)
    expected = conversion.outputs(model, probe)
    with atomic(destination, overwrite) as draft:
        if to_torch:
            policy_torch.save(conversion.to_torch(model) if isinstance(model, Model) else model, spec, draft)
        else:
            save_model(model if isinstance(model, Model) else conversion.from_torch(model, spec), draft)
        del model
        found = conversion.outputs(conversion.open_either(draft)[0], probe)
        errors = conversion.errors(expected, found)
        if not conversion.agree(expected, found):
            raise UserError(f"the converted model disagrees with its source ({errors}), so nothing was written")
    return errors | {"states": states, "bytes": conversion.size_of(destination), "destination": str(destination)}


def run(options: ConvertOptions) -> dict[str, Any]:
    report = convert(locate(options.source), options.destination, options.states, options.seed, options.overwrite)
    print(conversion.ERROR_REPORT.format(**report))
    print("Saved {destination} ({bytes:,} bytes)".format(**report))
    return report
