"""How long the page waits for a move, from sending the request over HTTP to having parsed the answer."""

import json
import time
from http.client import HTTPConnection
from itertools import count
from typing import Any
from urllib.parse import urlsplit

import numpy as np

import mousehive
from benchmarks.timing import Figures
from mouse_jax.generators import MazeGenerator
from mouse_jax.maze import Maze
from policy_jax.randomness import Purpose, root_key

MOVES = 100


class Client:
    def __init__(self, address: str) -> None:
        self.host = urlsplit(address).netloc

    def ask(self, name: str, **request: Any) -> tuple[Any, float]:
        """The answer, and the milliseconds that it took."""
        began = time.perf_counter()
        connection = HTTPConnection(self.host)
        connection.request("POST", f"/api/{name}", json.dumps(request), {"Content-Type": "application/json"})
        answer = json.load(connection.getresponse())
        connection.close()
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer, 1000 * (time.perf_counter() - began)


def move_times(client: Client, setup: dict[str, str]) -> list[float]:
    """Of random moves in whole games, none of which the server has seen. The first game compiles, and is left out."""
    times: list[float] = []
    for index in count():
        game, position = {"setup": setup, "seed": 1, "index": index}, {"moves": [], "outcome": None}
        while not position["outcome"]:
            hint, _ = client.ask("hint", **game, moves=position["moves"], policy="random")
            position, milliseconds = client.ask("play", **game, moves=position["moves"], draft=hint["draft"])
            if index:
                times.append(milliseconds)
        if len(times) >= MOVES:
            break
    return times


def ui() -> Figures:
    largest = Maze.from_layout(MazeGenerator("rooms", 21, 6, 5)(root_key(1, Purpose.EVALUATION)))
    setups = {
        "mouse": {"game": "mouse"},
        "mouse, drawn 21x21 maze": {"game": "mouse", "board": "drawn", "drawing": largest.text},
        "hero": {"game": "hive"},
        "swarm against minimax": {"game": "swarm"},
        "swarm against the network": {"game": "swarm", "opponent": "transformer"},
        "duel": {"game": "battle"},
    }
    figures = {}
    with mousehive.ui(port=0, browser=False, wait=False) as page:
        for name, setup in setups.items():
            times = move_times(Client(page.address), setup)
            figures |= {f"{name}: median ms": float(np.median(times)), f"{name}: slowest ms": max(times)}
    return figures
