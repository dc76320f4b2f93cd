"""`mousehive convert`."""

from typing import Any

from mousehive import conversion
from mousehive.networks import locate
from mousehive.options import ConvertOptions


def run(options: ConvertOptions) -> dict[str, Any]:
    report = conversion.convert(
        locate(options.source), options.destination, options.states, options.seed, options.overwrite
    )
    print(conversion.ERROR_REPORT.format(**report))
    print("Saved {destination} ({bytes:,} bytes)".format(**report))
    return report
