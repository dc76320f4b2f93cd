"""Does memory help in the hive's contest? python -m benchmarks.contest FOLDER

The two sides imitate as configs/contest.yaml says. For each seed they then learn by self-play for the same number of
samples, once as they are and once with a GRU each. Every hero then plays every swarm. FOLDER keeps the runs.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

import mousehive
from mousehive.api.arguments import config_keys
from mousehive.options import TrainOptions
from policy_jax import Policy
from policy_jax.evaluation.statistics import interval_over_runs
from policy_jax.nn import load_model, new_model, save_model

SEED = 1
WIDTHS = {"none": 0, "memory": 32}


def imitated(folder: Path, side: str, keys: dict[str, Any], memory: int) -> Path:
    """A network with memory cannot imitate, so it gets the weights of one without, and a GRU that adds nothing yet."""
    start = folder / f"{side}-start-{memory}"
    if not start.exists():
        keys = {name: keys[name] for name in ("model", "supervised", "opponents") if name in keys}
        run = mousehive.train(keys, game=side, rules="contest", evaluation_games=0, out=folder / f"{side}-imitation")
        model = load_model(run.out)
        if memory:
            fresh = new_model(run.game, model.spec.config.model_copy(update={"memory": memory}))
            gru = fresh.variables["params"]["memory"]
            gru = gru | {"recall": jax.tree.map(np.zeros_like, gru["recall"])}
            params = model.variables["params"] | {"memory": gru}
            model = replace(fresh, variables=model.variables | {"params": params})
        save_model(model, start)
    return start


def pair(folder: Path, memory: int, seed: int, steps: int) -> tuple[Policy, Policy]:
    hero = config_keys(TrainOptions, "contest")
    swarm = hero["self_play"].pop("other")
    hero["start"], swarm["start"] = imitated(folder, "hive", hero, memory), imitated(folder, "swarm", swarm, memory)
    for keys in hero, swarm:
        del keys["model"], keys["supervised"]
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

    table = mousehive.compare(mousehive.make_game("hive", "contest"), heroes, options.games, SEED, opponents=swarms)
    print(table)
    wins = np.array([[cell["win_rate"] for cell in row] for row in table.cells])
    for side, rates in ("heroes", wins.mean(1)), ("swarms", 1 - wins.mean(0)):
        for kind, of_seeds in zip(WIDTHS, rates.reshape(len(WIDTHS), -1), strict=True):
            interval = np.round(interval_over_runs(of_seeds, "win_rate") or (), 3)
            print(
                f"{side}, {kind}: {of_seeds.mean():.3f}, 95% interval over seeds {interval}, from {of_seeds.round(3)}"
            )


if __name__ == "__main__":
    main()
