"""`mousehive export`."""

from typing import Any

from mousehive.api.conversion import run_export
from mousehive.cli.convert import print_errors
from mousehive.options import ExportOptions


def run(options: ExportOptions) -> dict[str, Any]:
    result = run_export(options)
    print_errors(result)
    print(f"A whole action takes {result.median_ms:.3f} ms here, on one thread")
    print(f"Saved {result.destination} ({result.bytes:,} bytes)")
    return result.summary()
