"""PyTorch checkpoints: `.pt`, with the model card's keys, and `.safetensors`."""

import json
import pickle
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from mousehive_core.config import differences
from mousehive_core.errors import UserError, one_line
from mousehive_core.files import atomic, local_path
from mousehive_core.model_spec import ModelSpec
from policy_torch.network import Twin
from policy_torch.transformer import StructureAwareTransformer2B

UNPUBLISHED = (
    "looks like the model card's own checkpoint, whose architecture is unpublished: "
    "only models that mousehive trained can be loaded"
)


def _arguments(spec: ModelSpec) -> dict[str, Any]:
    data = spec.to_dict()
    return data["model_config"] | {"grammar": data["grammar"], "constants": data["constants"]}


def _without_wrappers(state_dict: dict[str, Tensor]) -> dict[str, Tensor]:
    """`torch.compile` and the parallel wrappers put their own names into a state dict's keys."""
    return {re.sub(r"\b(_orig_mod|module)\.", "", name): tensor for name, tensor in state_dict.items()}


def weights(model: nn.Module, spec: ModelSpec) -> dict[str, Tensor]:
    """The state dict of a twin, or of the twin in a wrapper, on the CPU."""
    twins = [module for module in model.modules() if isinstance(module, Twin)]
    if len(twins) != 1:
        raise UserError(f"a model must hold one StructureAwareTransformer2B, not {len(twins)}")
    if changes := differences(twins[0].config.model_dump(), spec.config.model_dump(), ignore=("dropout",)):
        raise UserError(f"the spec describes another model: in this one, {changes[0]}")
    return {name: tensor.cpu().contiguous() for name, tensor in _without_wrappers(twins[0].state_dict()).items()}


def build(spec: ModelSpec, state_dict: dict[str, Tensor]) -> Twin:
    """A float32 model in evaluation mode. It uses these very tensors, unless they need a cast."""
    with torch.device("meta"):
        model = StructureAwareTransformer2B(**_arguments(spec))
    state_dict = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in state_dict.items()}
    model.load_state_dict(state_dict, assign=True)
    return model.eval()


def _checked_build(spec: ModelSpec, state_dict: Any, problem: str) -> Twin:
    try:
        model = build(spec, _without_wrappers(state_dict))
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"{problem}: its weights do not fit its model_config: {one_line(error):.200}") from error
    if not all(tensor.isfinite().all() for tensor in model.state_dict().values()):
        raise UserError(f"{problem}: its weights are not finite")
    return model


def _crc32(description: str, state_dict: dict[str, Tensor]) -> str:
    """Safetensors has no checksum of its own."""
    checksum = zlib.crc32(description.encode())
    for name, tensor in sorted(state_dict.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype}".encode(), checksum)
        checksum = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, checksum)
    return str(checksum)


def save(model: nn.Module, spec: ModelSpec, path: str | Path, overwrite: bool = False) -> None:
    """Saves a twin, wrapped or not, with its weights in the type that they have."""
    state_dict = weights(model, spec)
    _checked_build(spec, state_dict, "the model cannot be saved")
    with atomic(local_path(path), overwrite) as draft:
        if draft.suffix.lower() == ".safetensors":
            description = json.dumps(spec.to_dict())
            metadata = {"format": "pt", "mousehive": description, "crc32": _crc32(description, state_dict)}
            safetensors.torch.save_file(state_dict, draft, metadata)
        else:
            torch.save(spec.to_dict() | {"model_config": _arguments(spec), "model_state_dict": state_dict}, draft)


def read_data(path: str | Path) -> Any:
    """A `.pt` file's tensors and plain data. Nothing in it is ever run."""
    with open(path, "rb") as file:
        try:
            # torch.load ignores the archive's checksums. Its oldest format is no archive, and has none.
            if zipfile.is_zipfile(file) and (entry := zipfile.ZipFile(file).testzip()):
                raise ValueError(f"{entry} fails its checksum")
            file.seek(0)
            return torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # both readers report a damaged file in many ways
            if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
                raise UserError(
                    f"{path} holds Python objects, which are never loaded; if it is a model, it {UNPUBLISHED}"
                ) from error
            raise UserError(f"{path} is damaged, or is not a PyTorch file") from error


def _read_safetensors(path: Path) -> Any:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        description, state_dict = metadata.get("mousehive", "{}"), safetensors.torch.load_file(path)
        data = json.loads(description) | {"model_state_dict": state_dict}
    except (safetensors.SafetensorError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged, or is not a safetensors file") from error
    if "crc32" in metadata and metadata["crc32"] != _crc32(description, state_dict):  # release 0.1 wrote none
        raise UserError(f"{path} is damaged: it fails its checksum")
    return data


def load(path: str | Path) -> tuple[Twin, ModelSpec]:
    """A float32 twin on the CPU, in evaluation mode."""
    path = local_path(path)
    data = _read_safetensors(path) if path.suffix.lower() == ".safetensors" else read_data(path)
    if isinstance(data, dict) and isinstance(data.get("model_config"), dict):
        if not {"format_version", "grammar"} & data.keys():
            raise UserError(f"{path} {UNPUBLISHED}")
        data["model_config"] = {k: v for k, v in data["model_config"].items() if k not in ("grammar", "constants")}
    spec = ModelSpec.from_dict(data, path)
    return _checked_build(spec, data.get("model_state_dict", {}), f"{path} is damaged"), spec
