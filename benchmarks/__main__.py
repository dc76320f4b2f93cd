"""Runs each benchmark in a process of its own, pinned to its cores: python -m benchmarks [NAME ...]"""

import json
import os
import platform
import subprocess
import sys
from importlib import import_module
from importlib.metadata import version

# Each benchmark's module, and how many cores it gets.
BENCHMARKS = {
    "mouse_step": ("games", 1),
    "hive_search": ("games", 1),
    "bound_opponents": ("opponents", 1),
    "single_game": ("games", 1),
    "rollouts_on_one_core": ("games", 1),
    "rollouts_on_two_cores": ("games", 2),
    "million_games": ("games", 2),
    "rollout_sizes": ("sizes", 2),
    "environment_sizes": ("sizes", 2),
    "maze_for_each_game": ("mazes", 1),
    "maze_generators": ("mazes", 1),
    "repeated_mazes": ("mazes", 1),
    "genetic_algorithm": ("evolution", 1),
    "generation_on_one_core": ("evolution", 1),
    "large_populations": ("evolution", 2),
    "algorithms": ("evolution", 2),
    "eggroll": ("evolution", 2),
    "decoding": ("models", 1),
    "training_step": ("models", 1),
    "training_step_on_two_cores": ("models", 2),
    "card_size_step": ("models", 1),
    "ppo_one_seed": ("duel_ppo", 1),
    "ppo_eight_seeds": ("duel_ppo", 1),
    "exported_program": ("models", 1),
    "export_formats": ("exports", 1),
    "service": ("service", 2),
    "auction_learning": ("auction", 2),
    "explanations": ("explaining", 1),
    "cat_saliency": ("explaining", 1),
    "ui": ("ui", 2),
    "commands": ("commands", 2),
    "short_sweep": ("commands", 2),
    "long_sweep": ("commands", 2),
    "evolve_against_release": ("commands", 2),
}


def run_here(name: str) -> None:
    module, cores = BENCHMARKS[name]
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    os.environ["JAX_PLATFORMS"] = "cpu"
    import_module("policy_jax").use_all_cores()
    print(json.dumps(getattr(import_module(f"benchmarks.{module}"), name)()))


def main(names: list[str]) -> None:
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"unknown benchmark {unknown.pop()}: choose from {', '.join(BENCHMARKS)}")
    print(f"{platform.machine()}, Python {platform.python_version()}, JAX {version('jax')}")
    for name in names or BENCHMARKS:
        command = [sys.executable, "-m", "benchmarks", "--here", name]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        print(f"\n{name} ({BENCHMARKS[name][1]} core{'s' * (BENCHMARKS[name][1] > 1)})")
        for label, value in json.loads(output.splitlines()[-1]).items():
            print(f"  {label:62}{value:>14,.{0 if value >= 1000 else 2}f}", flush=True)


if sys.argv[1:2] == ["--here"]:
    run_here(sys.argv[2])
else:
    main(sys.argv[1:])
