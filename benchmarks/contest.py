"""Does memory help in the hive's contest? python -m benchmarks.contest FOLDER

The two sides imitate as configs/contest.yaml says. For each seed they then learn by self-play for the same number of
samples, once as they are and once with a GRU each. Every hero then plays every swarm. FOLDER keeps the runs.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import mousehive
from mousehive.api.arguments import config_keys
from mousehive.options import TrainOptions
from policy_jax import Policy
from policy_jax.evaluation.statistics import interval_over_runs

SEED = 1
RULES = {name: config_keys(TrainOptions, "contest")[name] for name in ("rules", "hp")}
WIDTHS = {"none": 0, "memory": 32}


def imitated(folder: Path, side: str, keys: dict[str, Any]) -> Path:
    keys = {name: keys[name] for name in ("model", "supervised", "opponents")}
    mousehive.train(keys, game=side, **RULES, evaluation_games=0, out=folder / f"{side}-imitation")
    return folder / f"{side}-imitation"


def pair(folder: Path, memory: int, seed: int, steps: int) -> tuple[Policy, Policy]:
    """A network with memory cannot imitate, so it gets its GRU afterwards."""
    hero = config_keys(TrainOptions, "contest")
    swarm = hero["self_play"].pop("other")
    for side, keys in ("hive", hero), ("swarm", swarm):
        keys |= {"start": imitated(folder, side, keys), "model": {"memory": memory}}
        del keys["supervised"]
    changes = {"reinforcement": {"steps": steps}, "self_play": {"other": swarm}, "evaluation_games": 0}
    run = mousehive.train(hero, seed=seed, out=folder / f"memory-{memory}-seed-{seed}", **changes)
    assert run.other_side
    return run.policy, run.other_side.policy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=100, help="updates of each side")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--games", type=int, default=1024, help="for each hero against each swarm")
    options = parser.parse_args()
    heroes, swarms = {}, {}
    for kind, memory in WIDTHS.items():
        for seed in range(options.seeds):
            heroes[f"{kind} {seed}"], swarms[f"{kind} {seed}"] = pair(options.folder, memory, seed, options.steps)

    table = mousehive.compare(mousehive.make_game("hive", **RULES), heroes, options.games, SEED, opponents=swarms)
    print(table)
    wins = np.array([[cell["win_rate"] for cell in row] for row in table.cells])
    for side, rates in ("heroes", wins.mean(1)), ("swarms", 1 - wins.mean(0)):
        without, remembering = rates.reshape(len(WIDTHS), -1)
        gain = np.round(interval_over_runs(remembering - without, "gain") or (), 3)
        print(f"The {side} win {without.round(3)} without memory, and {remembering.round(3)} with it")
        print(f"  The 95% interval of the gain, paired by seed, is {gain}")


if __name__ == "__main__":
    main()
