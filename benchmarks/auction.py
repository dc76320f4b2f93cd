"""How well `examples/auction.py`'s opponent plays after each round of playing, logging and retraining."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
from websockets.sync.client import connect

from benchmarks.service import server
from benchmarks.timing import Figures
from examples import auction
from mousehive.api.watching import Watcher
from mousehive.options import TrainOptions
from mousehive_core.config import read_config

RUNS, CYCLES, GAMES = 5, 2, 1000


def _wait_for_version(address: str, version: int) -> None:
    with connect(address, proxy=None) as socket:
        while True:
            socket.send(json.dumps({"type": "status"}))
            if json.loads(socket.recv())["model_version"] >= version:
                return
            time.sleep(0.1)


def _win_rates(folder: Path, seed: int) -> list[float]:
    """At full strength, on a second service, whose games are never trained on."""
    log, config = folder / "practice/battles.jsonl", read_config(Path(auction.__file__).with_suffix(".yaml"))
    watcher = Watcher(TrainOptions(**config, watch=log, out=folder / "watch", seed=seed))
    serve = "-m", "mousehive_pi", "serve", str(folder / "watch/battle.tflite"), "--port", "0", "--max-rate", "1000000"
    with (
        server(*serve, "--state", str(log.parent), "--seed", str(2 * seed)) as (practice, _),
        server(*serve, "--state", str(folder), "--seed", str(2 * seed + 1), "--difficulty.min-level", "0.95") as (
            exam,
            _,
        ),
    ):
        rates = [auction.play(exam, GAMES, 100 * seed + 50)]
        for cycle in range(CYCLES):
            auction.play(practice, GAMES, 100 * seed + cycle)
            watcher.poll(log)
            for address in practice, exam:
                _wait_for_version(address, 1 + sum(done["accepted"] for done in watcher.state.cycles))
            rates.append(auction.play(exam, GAMES, 100 * seed + 51 + cycle))
    return rates


def auction_learning() -> Figures:
    runs = []
    for seed in range(RUNS):
        with tempfile.TemporaryDirectory() as folder:
            runs.append(_win_rates(Path(folder), seed))
    figures = {}
    for cycle, rates in enumerate(100 * np.array(runs).T):
        for name, summary in ("mean", np.mean), ("worst", np.min), ("best", np.max):
            figures[f"% won after {cycle * GAMES:,} games: {name} of {RUNS} runs"] = float(summary(rates))
    return figures
