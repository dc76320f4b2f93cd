"""The flags of `convert` and `export`."""

from typing import Literal

from pydantic import Field

from mousehive_core.ai_config import AiConfig
from mousehive_core.commands import Options, refuse_unused
from mousehive_core.config import LocalPath


class _Checked(Options):
    positional = ("source", "destination")

    source: str
    """An Orbax checkpoint or run, a .pt or .safetensors file, or a shipped name such as mouse."""
    states: int = Field(default=64, ge=1, le=4096)
    """How many states from real games the result is checked on."""
    overwrite: bool = False
    """Replace an existing file."""


class ConvertOptions(_Checked):
    """Convert a model between Orbax and PyTorch, and check the result."""

    destination: LocalPath
    """A .pt or .safetensors file, or a new folder for an Orbax checkpoint."""


class ExportOptions(_Checked, AiConfig):
    """Export a model as one .tflite file for the Pi, and check it in the interpreter."""

    destination: LocalPath
    """The .tflite file."""
    quantize: Literal["fp16", "int8"] | None = None
    """Store the layers' weights in fewer bits."""

    def check_used(self, given: set[str], flags: set[str]) -> None:
        if self.hardware.use_fp16 and self.quantize == "int8" and "quantize" not in flags:
            refuse_unused(given, ["hardware.use_fp16"], "beside quantize")
