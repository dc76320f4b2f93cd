"""The battle service on loopback, against a plain service that does the same job, and against a bare echo server."""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np
from websockets.asyncio.client import ClientConnection, connect

from benchmarks.timing import Figures, seconds
from mousehive_pi.options import SHIPPED_MODEL
from mousehive_pi.runtime import Model

CLIENTS, BATTLES, MOVES = 100, 10, 12
ECHO = """
import asyncio
from websockets.asyncio.server import serve
async def echo(socket):
    async for message in socket:
        await socket.send(message)
async def main():
    async with serve(echo, "127.0.0.1", 0, compression=None) as server:
        print(f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
        await server.serve_forever()
asyncio.run(main())
"""
PLAIN = Path(__file__).with_name("plain_service.py")
_unique = count()


@contextmanager
def server(*arguments: str) -> Iterator[tuple[str, int]]:
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1], process.pid
        finally:
            process.kill()


def _request(player: str = "timed") -> str:
    """A state that the cache has never seen."""
    state = {
        "player": {"health": 50 + next(_unique) / 1e4, "energy": 60},
        "ai": {"health": 70, "energy": 45},
        "round": 6,
    }
    return json.dumps({"type": "action", "player": player, "state": state})


async def _ask(socket: ClientConnection, message: str) -> str:
    await socket.send(message)
    return await socket.recv()


async def _round_trips(*addresses: str) -> np.ndarray:
    """The servers take turns, so that all meet the same machine."""
    times = np.zeros((5, len(addresses), 1500))
    for attempt, which in np.ndindex(times.shape[:2]):
        async with connect(addresses[which], compression=None, proxy=None) as socket:
            for index in range(times.shape[2]):
                message, began = _request(), time.perf_counter()
                reply = await _ask(socket, message)
                times[attempt, which, index] = time.perf_counter() - began
                assert '"error"' not in reply, reply
    return np.median(times, (0, 2))


async def _crowd(address: str) -> int:
    async def play(name: str) -> int:
        outcome, replies = json.dumps({"type": "outcome", "player": name, "winner": "draw"}), []
        async with connect(address, compression=None, proxy=None) as socket:
            for _ in range(BATTLES):
                replies += [await _ask(socket, message) for message in (*map(_request, [name] * MOVES), outcome)]
        return sum(reply["type"] == "error" or reply.get("fallback", False) for reply in map(json.loads, replies))

    return sum(await asyncio.gather(*(play(f"client {number}") for number in range(CLIENTS))))


def _resident_megabytes(process: int) -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process)])) / 1024


def _crowds(address: str, process: int, state: str, rounds: int) -> tuple[float, int, list[float]]:
    """Messages a second, errors, and the memory held after each round."""
    errors, memory, began = 0, [], time.perf_counter()
    for _ in range(rounds):
        errors += asyncio.run(_crowd(address))
        memory.append(_resident_megabytes(process))
    rate = rounds * CLIENTS * BATTLES * (MOVES + 1) / (time.perf_counter() - began)
    assert len(Path(state, "battles.jsonl").read_text().splitlines()) == rounds * CLIENTS * BATTLES * MOVES
    return rate, errors, memory


def service() -> Figures:
    """An echo does none of the job, so it is a floor: a ratio to it is our overhead, and lower is better."""
    model = Model.load(SHIPPED_MODEL)
    features = model.samples[0].tolist()
    inference = seconds(lambda: len([model.first_logits(features) for _ in range(1000)])) / 1000
    serve = "-m mousehive_pi serve --port 0 --max-rate 1000000 --hardware.max-cache-mb 1 --state"
    with (
        tempfile.TemporaryDirectory() as state,
        tempfile.TemporaryDirectory() as plain_state,
        server("-c", ECHO) as (echo, _),
        server(str(PLAIN), str(SHIPPED_MODEL), plain_state) as (plain, plain_process),
        server(*serve.split(), state) as (ours, process),
    ):
        bare, plainly_served, served = asyncio.run(_round_trips(echo, plain, ours))
        plain_rate, plain_errors, _ = _crowds(plain, plain_process, plain_state, rounds=2)
        rate, errors, memory = _crowds(ours, process, state, rounds=10)
    assert not plain_errors
    return {
        "uncached round trip: microseconds": 1e6 * served,
        "the plain service's": 1e6 * plainly_served,
        "times as fast as the plain service": plainly_served / served,
        "bare echo on websockets": 1e6 * bare,
        "bare inference": 1e6 * inference,
        "our time over an echo on websockets and an inference": served / (bare + inference),
        "100 clients: messages/s": rate,
        "100 clients: the plain service's": plain_rate,
        "100 clients: times as many as the plain service": rate / plain_rate,
        "100 clients: errors": errors,
        "MB after 1,000 battles": memory[0],
        "MB after 10,000 battles": memory[-1],
    }
