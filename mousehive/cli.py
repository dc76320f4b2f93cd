"""The `mousehive` command."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from mousehive.options import COMMANDS
from mousehive_pi.commands import Options, dispatch
from mousehive_pi.errors import UserError


def _run(command: str, options: Options) -> dict[str, Any]:
    from policy_jax import devices

    devices.use_all_cores()
    devices.cache_compiles()
    try:
        return import_module(f"mousehive.commands.{command.replace('-', '_')}").run(options)
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "safetensors", "ai_edge_litert"):
            raise
        raise UserError(f"this needs {error.name}: in the checkout, run pip install '.[export]'") from error


def main(arguments: Sequence[str] | None = None) -> None:
    dispatch("mousehive", COMMANDS, _run, arguments)
