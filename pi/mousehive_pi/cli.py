"""The `mousehive-pi` command."""

import asyncio
import logging
import signal
from collections.abc import Sequence
from typing import Any

from mousehive_core.battle import check_schema
from mousehive_core.commands import dispatch
from mousehive_core.errors import UserError
from mousehive_pi.options import LatencyOptions, ServeOptions


def _latency(options: LatencyOptions) -> dict[str, Any]:
    from mousehive_pi.runtime import Model

    if options.path is None:
        raise UserError("the shipped model has another battle schema than the config's: give a model's file")
    model = Model.load(options.path, options.seed, options.threads, options.hardware.optimize_for_inference)
    if options.battle_schema:
        check_schema(model.spec, options.battle_schema)
    report: dict[str, Any] = model.latency(options.repeats) | {
        "game": model.spec.game["name"],
        "example": model.act(model.samples[0]),
    }
    print(
        "A {game} action takes {median_ms:.3f} ms (99% within {p99_ms:.3f} ms), for example {example}".format(**report)
    )
    return report


async def _serve(options: ServeOptions) -> dict[str, Any]:
    from mousehive_pi.server.service import running, wait_for_model

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("websockets").setLevel(logging.WARNING)
    stop = asyncio.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    options.token()  # a mistake in it should not have to wait for the model
    if options.file and not options.file.exists() and not await wait_for_model(options.file, stop):
        return {}
    async with running(options) as server:
        port = next(iter(server.sockets)).getsockname()[1]
        host = f"[{options.host}]" if ":" in options.host else options.host
        served = options.path.name if options.path else "casual play"
        print(f"Serving {served} on ws://{host}:{port}", flush=True)
        await stop.wait()
    return {"host": options.host, "port": port}


def main(arguments: Sequence[str] | None = None) -> None:
    def run(command: str, options: Any) -> dict[str, Any]:
        return _latency(options) if command == "latency" else asyncio.run(_serve(options))

    dispatch("mousehive-pi", {"serve": ServeOptions, "latency": LatencyOptions}, run, arguments)
