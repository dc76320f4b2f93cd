"""The flags of `convert` and `export`."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from mousehive.options.game import MazeOptions
from mousehive.options.values import GameName
from mousehive_core.ai_config import AiConfig
from mousehive_core.commands import Unused
from mousehive_core.config import LOWER_CASE, LocalPath


class _Checked(MazeOptions):
    positional = ("source", "destination")

    source: str
    """An Orbax checkpoint or run, a .pt or .safetensors file, or a shipped name such as mouse."""
    game: GameName | None = None
    """FILE.py:NAME, for a model of your own game or variant. [the model's game]"""
    states: int = Field(default=64, ge=1, le=4096)
    """How many states from real games the result is checked on."""
    overwrite: bool = False
    """Replace an existing file."""


class ConvertOptions(_Checked):
    """Convert a model between Orbax and PyTorch, and check the result."""

    destination: LocalPath
    """A .pt or .safetensors file, or a new folder for an Orbax checkpoint."""


class ExportOptions(_Checked, AiConfig):
    """Export a model as one .tflite or .onnx file for the Pi, and check it in its runtime."""

    model_config = ConfigDict(populate_by_name=True)  # `for` is no name for a keyword argument

    destination: LocalPath
    """The .tflite or .onnx file; with --for hailo, a new folder."""
    quantize: Literal["fp16", "int8"] | None = None
    """Store the layers' weights in fewer bits."""
    for_: Annotated[Literal["hailo"], LOWER_CASE] | None = Field(default=None, alias="for")
    """Write the input to Hailo's compiler: a static ONNX graph, a calibration set and the commands."""
    data: LocalPath | None = None
    """A battle log to take the states from. With --for hailo, a schema of your own needs one."""

    def unused(self, flags: set[str]) -> Iterator[Unused]:
        if self.for_:
            yield Unused(["quantize"], "with --for hailo, whose compiler does the quantising")
        if self.for_ and self.overwrite:
            yield Unused(["overwrite"], "with --for hailo: a folder is never replaced")
        if self.hardware.use_fp16 and self.quantize == "int8" and "quantize" not in flags:
            yield Unused(["hardware.use_fp16"], "beside quantize")
