"""`mousehive export`."""

from typing import Any

from mousehive.api import conversion
from mousehive.loading.names import locate
from mousehive.options import ExportOptions


def run(options: ExportOptions) -> dict[str, Any]:
    quantize = options.quantize or options.hardware.quantize
    report = conversion.export(
        locate(options.source), options.destination, quantize, options.states, options.seed, options.overwrite
    )
    print(conversion.ERROR_REPORT.format(**report))
    print("A whole action takes {median_ms:.3f} ms here, on one thread".format(**report))
    print("Saved {destination} ({bytes:,} bytes)".format(**report))
    return report
