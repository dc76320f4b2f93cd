"""How well `examples/auction.py`'s opponent plays after each round of playing, logging and retraining."""

import json
import tempfile
import time
from pathlib import Path

from websockets.sync.client import connect

from benchmarks.service import server
from benchmarks.timing import Figures
from examples import auction
from mousehive.api.watching import Watcher
from mousehive.options import TrainOptions
from mousehive_core.config import read_config

SEEDS = 1, 2  # the tests use 0
CYCLES, GAMES = 2, 1000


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
    figures = {}
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            for cycle, rate in enumerate(_win_rates(Path(folder), seed)):
                figures[f"seed {seed}: % won after {cycle * GAMES:,} logged games"] = 100 * rate
    return figures
