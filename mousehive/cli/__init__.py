"""The `mousehive` command."""

import atexit
import gc
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

from mousehive.options import COMMANDS
from mousehive_core.commands import Options, dispatch

# By name, so that a command imports only its own module.
FUNCTIONS = {
    "rollout": "playing:command_rollout",
    "compare": "playing:command_compare",
    "exploit": "exploit:command_exploit",
    "generate-data": "playing:command_generate_data",
    "play": "playing:command_play",
    "explain": "playing:command_explain",
    "ui": "playing:command_ui",
    "evolve": "evolve:command_evolve",
    "train": "train:command_train",
    "plot": "train:command_plot",
    "convert": "conversion:command_convert",
    "export": "conversion:command_export",
}


def _run(command: str, options: Options) -> dict[str, Any]:
    from policy_jax import devices, hosts

    devices.use_all_cores()
    cluster = getattr(options, "cluster", None)
    if cluster:
        # No cache of our choosing: only process 0 would fill it, and the others would later wait for it to compile.
        hosts.join(cluster.coordinator, cluster.processes, cluster.process)
    else:
        devices.cache_compiles()
    with devices.showing_compiles():
        return resolve_name(f"mousehive.cli.{FUNCTIONS[command]}")(options)


def main(arguments: Sequence[str] | None = None) -> None:
    # Importing and tracing make millions of lasting objects, and looking for cycles among them took a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    dispatch("mousehive", COMMANDS, _run, arguments)
