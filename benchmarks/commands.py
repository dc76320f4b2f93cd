"""Whole commands as a user waits for them, from starting Python to its exit."""

import compileall
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import Figures

ROOT = Path(__file__).parent.parent
RELEASE = "d506279"
COMMANDS = (
    "--help",
    "rollout --batch 8192",
    "rollout --batch 8192 --maze random",
    "rollout --batch 1024 --maze random --policy transformer",
    "rollout --batch 8192 --game hive",
    "compare --game hive --policy minimax hive --swarm swarm",
    "play --game hive --gif hive.gif",
    "explain --game hive",
    "evolve",
    "generate-data --games 8192 --out data",
    "train --config {root}/configs/quick.yaml --out run",
    "convert mouse mouse.pt",
    "export mouse mouse.tflite",
)
ONE_RATE = "--reinforcement.learning-rate 0.003"
EIGHT_RATES = "--sweep reinforcement.learning_rate=0.001,0.002,0.003,0.005,0.01,0.02,0.03,0.05"
# 65,536 samples, which are enough to learn the duel.
SHORT_DUEL = (
    "train --game battle --model.type mlp --reinforcement.steps 256 --reinforcement.lanes 32 --reinforcement.turns 8 "
    "--reinforcement.batch 64 --reinforcement.evaluate-every 64 --reinforcement.checkpoint-every 256"
)


def _wall_seconds(command: str, cache: str, source: Path) -> float:
    arguments = [sys.executable, "-m", "mousehive", *(word.format(root=ROOT) for word in command.split())]
    path = os.pathsep.join([str(source), str(source / "pi")])
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache, "PYTHONPATH": path}
        subprocess.run(arguments, cwd=folder, env=environment, check=True, capture_output=True)
        return time.perf_counter() - began


def _write_bytecode(source: Path) -> None:
    """As an install does."""
    compileall.compile_dir(source, rx=re.compile(r"/\.venv"), quiet=1)


def _cold_and_warm(command: str, source: Path = ROOT) -> Figures:
    """Cold is with nothing compiled yet, and warm is the same command again."""
    with tempfile.TemporaryDirectory() as cache:
        return {run: _wall_seconds(command, cache, source) for run in ("cold", "warm")}


def commands() -> Figures:
    _write_bytecode(ROOT)
    return {
        f"{run}: {command.replace('{root}/', '')}": taken
        for command in COMMANDS
        for run, taken in _cold_and_warm(command).items()
    }


def _eight_rates_against_one(command: str) -> Figures:
    """Each starts with nothing compiled."""
    figures = {}
    for name, flag in ("one", ONE_RATE), ("eight", EIGHT_RATES):
        with tempfile.TemporaryDirectory() as cache:
            before = sum(os.times()[2:4])
            figures[f"{name}: seconds"] = _wall_seconds(f"{command} {flag} --out run", cache, ROOT)
            figures[f"{name}: CPU seconds"] = sum(os.times()[2:4]) - before
    for unit in "seconds", "CPU seconds":
        figures[f"ratio of {unit}"] = figures[f"eight: {unit}"] / figures[f"one: {unit}"]
    return figures


def short_sweep() -> Figures:
    _write_bytecode(ROOT)
    return _eight_rates_against_one(SHORT_DUEL)


def long_sweep() -> Figures:
    _write_bytecode(ROOT)
    return _eight_rates_against_one("train --config battle")


def evolve_against_release() -> Figures:
    """Both versions run the same search, and judge it on the same games. The release comes from the git history."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, capture_output=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        _write_bytecode(Path(folder))
        released = _cold_and_warm("evolve", Path(folder))
    _write_bytecode(ROOT)
    figures = {}
    for run, taken in _cold_and_warm("evolve").items():
        figures |= {f"{run}: released": released[run], f"{run}: now": taken, f"{run}: share": taken / released[run]}
    return figures
