"""`export --for hailo`: the files that Hailo's compiler takes, and a trial of int8 in ONNX Runtime."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from jaxtyping import Float

from mousehive_core.files import atomic
from mousehive_pi.backends import open_session  # first, since it turns ONNX Runtime's telemetry off
from policy_torch.export.hailo import COMMANDS

# isort: split
from onnxruntime.quantization import CalibrationDataReader, quant_pre_process, quantize_static

MODEL_FILE, CALIBRATION_FILE, COMMANDS_FILE = "model.onnx", "calibration.npy", "compile.sh"


class _Calibration(CalibrationDataReader):
    def __init__(self, inputs: Float[np.ndarray, "states ..."]) -> None:
        self.remaining: Iterator[dict[str, np.ndarray]] = ({"observation": one[None]} for one in inputs)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.remaining, None)


def in_int8(content: bytes, calibration: Float[np.ndarray, "states ..."]) -> bytes:
    """Weights and activations alike, with one scale for each tensor."""
    with TemporaryDirectory() as folder:
        path = Path(folder, MODEL_FILE)
        path.write_bytes(content)
        quant_pre_process(path, path, skip_symbolic_shape=True)
        quantize_static(path, path, _Calibration(calibration))
        return path.read_bytes()


def graph_outputs(
    content: bytes, inputs: Float[np.ndarray, "states ..."]
) -> Float[np.ndarray, "states 1 vocabulary+1"]:
    session = open_session(content)
    return np.stack([np.concatenate(session.run(None, {"observation": one[None]}), 1) for one in inputs])


def write_folder(folder: Path, content: bytes, calibration: np.ndarray) -> None:
    with atomic(folder) as draft:
        draft.mkdir()
        (draft / MODEL_FILE).write_bytes(content)
        np.save(draft / CALIBRATION_FILE, calibration, allow_pickle=False)
        (draft / COMMANDS_FILE).write_text(COMMANDS)
