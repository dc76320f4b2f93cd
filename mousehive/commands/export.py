"""`mousehive export`."""

from typing import Any

import numpy as np

from mousehive import conversion
from mousehive.networks import locate
from mousehive.options import ExportOptions
from mousehive_pi import runtime
from mousehive_pi.errors import UserError
from mousehive_pi.files import atomic, refuse_existing
from policy_torch.export import to_tflite

STORED_SAMPLES = 8
# Root-mean-square error of the outputs over their own spread. Rounding stays far below; a wrong graph does not.
QUANTIZED_TOLERANCE = {"fp16": 0.005, "int8": 0.1}


def run(options: ExportOptions) -> dict[str, Any]:
    if options.destination.suffix.lower() != ".tflite":
        raise UserError(f"{options.destination} must end in .tflite")
    refuse_existing(options.destination, options.overwrite)
    twin, spec = conversion.open_twin(locate(options.source))
    probe = conversion.probe(spec, options.states, options.seed)
    content = to_tflite(twin, spec, probe.observations[:STORED_SAMPLES], options.quantize)

    exported = runtime.Model(content, seed=options.seed)
    expected, found = conversion.outputs(twin, probe), conversion.outputs(exported, probe)
    errors = conversion.errors(expected, found)
    if options.quantize:
        agrees = np.sqrt(np.mean((expected - found) ** 2)) <= QUANTIZED_TOLERANCE[options.quantize] * expected.std()
    else:
        agrees = conversion.agree(expected, found)
    if not agrees:
        raise UserError(f"the exported model disagrees with its source ({errors}), so nothing was written")
    with atomic(options.destination, options.overwrite) as draft:
        draft.write_bytes(content)

    report = errors | exported.latency(repeats=20 if len(content) > 50e6 else 200)
    report |= {"states": options.states, "bytes": len(content), "quantize": options.quantize}
    print(conversion.ERROR_REPORT.format(**report))
    print("A whole action takes {median_ms:.3f} ms here, on one thread".format(**report))
    print(f"Saved {options.destination} ({len(content):,} bytes)")
    return report | {"destination": str(options.destination)}
