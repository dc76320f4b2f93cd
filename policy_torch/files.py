"""PyTorch checkpoints: `.pt`, with the model card's keys, and `.safetensors`."""

import json
import pickle
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from mousehive_pi.errors import UserError, one_line
from mousehive_pi.files import atomic
from mousehive_pi.model_spec import ModelSpec
from policy_torch.network import StructureAwareTransformer2B

UNPUBLISHED = (
    "looks like the model card's own checkpoint, whose architecture is unpublished: "
    "only models that mousehive trained can be loaded"
)


def _arguments(spec: ModelSpec) -> dict[str, Any]:
    data = spec.to_dict()
    return data["model_config"] | {"grammar": data["grammar"], "constants": data["constants"]}


def build(spec: ModelSpec, state_dict: dict[str, torch.Tensor]) -> StructureAwareTransformer2B:
    """A model in evaluation mode that uses these very tensors."""
    with torch.device("meta"):
        model = StructureAwareTransformer2B(**_arguments(spec))
    model.load_state_dict(state_dict, assign=True)
    return model.eval()


def save(model: StructureAwareTransformer2B, spec: ModelSpec, path: str | Path, overwrite: bool = False) -> None:
    with atomic(path, overwrite) as draft:
        if draft.suffix.lower() == ".safetensors":
            safetensors.torch.save_file(
                model.state_dict(), draft, {"format": "pt", "mousehive": json.dumps(spec.to_dict())}
            )
        else:
            torch.save(
                spec.to_dict() | {"model_config": _arguments(spec), "model_state_dict": model.state_dict()}, draft
            )


def read_data(path: str | Path) -> Any:
    """A `.pt` file's tensors and plain data. Nothing in it is ever run."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} holds Python objects, which are never loaded; if it is a model, it {UNPUBLISHED}"
        ) from error
    except (RuntimeError, EOFError) as error:
        raise UserError(f"{path} is damaged, or is not a PyTorch file") from error


def load(path: str | Path) -> tuple[StructureAwareTransformer2B, ModelSpec]:
    if Path(path).suffix.lower() == ".safetensors":
        try:
            with safetensors.safe_open(path, "pt") as file:
                data = json.loads((file.metadata() or {}).get("mousehive", "{}"))
            data["model_state_dict"] = safetensors.torch.load_file(path)
        except (safetensors.SafetensorError, ValueError) as error:
            raise UserError(f"{path} is damaged, or is not a safetensors file") from error
    else:
        data = read_data(path)
    if isinstance(data, dict) and isinstance(data.get("model_config"), dict):
        if "format_version" not in data:
            raise UserError(f"{path} {UNPUBLISHED}")
        data["model_config"] = {k: v for k, v in data["model_config"].items() if k not in ("grammar", "constants")}
    spec = ModelSpec.from_dict(data, path)
    try:
        return build(spec, data["model_state_dict"]).float(), spec
    except (KeyError, RuntimeError, TypeError) as error:
        raise UserError(f"the weights in {path} do not fit its model_config: {one_line(error):.200}") from error
