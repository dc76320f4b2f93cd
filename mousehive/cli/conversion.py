"""`mousehive convert` and `export`."""

from typing import Any

from mousehive.api.conversion import Converted, Exported, PreparedForHailo, run_conversion, run_export
from mousehive.options import ConvertOptions, ExportOptions


def _report(result: Converted) -> dict[str, Any]:
    print(
        f"Largest error on {result.states} states: "
        f"{result.logit_error:.1e} in logits, {result.value_error:.1e} in values"
    )
    if isinstance(result, Exported):
        print(f"A whole action takes {result.median_ms:.3f} ms here, on one thread")
    if isinstance(result, PreparedForHailo):
        print(
            f"In ONNX Runtime's int8, calibrated on {result.calibration_states:,} other states, the outputs are off by "
            f"{result.int8_error:.1%} of their spread, and {result.int8_agreement:.1%} of top choices stay the same"
        )
        print("Nothing was compiled for or run on a Hailo device: compile.sh has the commands for Hailo's compiler")
    print(f"Saved {result.destination} ({result.bytes:,} bytes)")
    return result.summary()


def command_convert(options: ConvertOptions) -> dict[str, Any]:
    return _report(run_conversion(options))


def command_export(options: ExportOptions) -> dict[str, Any]:
    return _report(run_export(options))
