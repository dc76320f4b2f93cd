"""`mousehive convert`."""

from typing import Any

from mousehive.api.conversion import Converted, run_conversion
from mousehive.options import ConvertOptions


def print_errors(result: Converted) -> None:
    print(
        f"Largest error on {result.states} states: "
        f"{result.logit_error:.1e} in logits, {result.value_error:.1e} in values"
    )


def run(options: ConvertOptions) -> dict[str, Any]:
    result = run_conversion(options)
    print_errors(result)
    print(f"Saved {result.destination} ({result.bytes:,} bytes)")
    return result.summary()
