"""The `mousehive` command."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from mousehive.options import COMMANDS
from mousehive_pi.commands import Options, dispatch


def _run(command: str, options: Options) -> dict[str, Any]:
    from policy_jax import devices

    devices.use_all_cores()
    devices.cache_compiles()
    return import_module(f"mousehive.commands.{command.replace('-', '_')}").run(options)


def main(arguments: Sequence[str] | None = None) -> None:
    dispatch("mousehive", COMMANDS, _run, arguments)
