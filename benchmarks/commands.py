"""Whole commands as a user waits for them, from starting Python to its exit."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import Figures

ROOT = Path(__file__).parent.parent
COMMANDS = (
    "--help",
    "rollout --batch 1",
    "rollout --batch 8192",
    "rollout --batch 8192 --maze {root}/examples/courtyard.txt",
    "rollout --batch 262144 --policy random --out games.csv",
    "rollout --batch 8192 --policy transformer",
    "rollout --batch 8192 --game hive",
    "rollout --batch 262144 --game hive",
    "play --game hive --gif hive.gif",
    "evolve",
    "generate-data --games 8192 --out data",
    "train --config {root}/configs/quick.yaml --out run",
    "convert mouse mouse.pt",
    "export mouse mouse.tflite",
)


def _wall_seconds(command: str, cache: str) -> float:
    arguments = [sys.executable, "-m", "mousehive", *(word.format(root=ROOT) for word in command.split())]
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        subprocess.run(arguments, cwd=folder, env=environment, check=True, capture_output=True)
        return time.perf_counter() - began


def commands() -> Figures:
    """Cold is with nothing compiled yet, and warm is the same command again."""
    figures = {}
    for command in COMMANDS:
        with tempfile.TemporaryDirectory() as cache:
            for run in "cold", "warm":
                figures[f"{run}: {command.replace('{root}/', '')}"] = _wall_seconds(command, cache)
    return figures
