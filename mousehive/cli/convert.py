"""`mousehive convert`."""

from typing import Any

from mousehive.api import conversion
from mousehive.loading.models import TORCH_SUFFIXES
from mousehive.loading.names import locate
from mousehive.options import ConvertOptions
from mousehive_core.errors import UserError


def run(options: ConvertOptions) -> dict[str, Any]:
    if options.overwrite and options.destination.suffix.lower() not in TORCH_SUFFIXES:
        raise UserError("overwrite has no effect but on a .pt or .safetensors file: a folder is never replaced")
    report = conversion.convert(
        locate(options.source), options.destination, options.states, options.seed, options.overwrite
    )
    print(conversion.ERROR_REPORT.format(**report))
    print("Saved {destination} ({bytes:,} bytes)".format(**report))
    return report
