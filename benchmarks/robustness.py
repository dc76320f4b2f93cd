"""How hive heroes do against swarms that they never met: python -m benchmarks.robustness HERO ... [--swarm NETWORK]

Each hero plays the scripted swarms, a sweep of weights, swarms evolved against it, and any learned swarms. It prints a
line of JSON for each match, and then the hero's worst.
"""

import argparse
import json
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

import hive_jax
import mousehive
from mousehive.loading.policies import load_opponent
from mousehive.table import targets
from policy_jax import EvolutionSettings, Game, Policy, evolve, use_all_cores
from policy_jax.evaluation.crosstable import cross_table

SEED = 1
PURSUITS = 0.4, 1.7, 4.6
SEPARATIONS = -2.3, -0.7, -0.2, -0.03, 0, 0.03, 0.09, 0.17, 0.31, 0.52, 0.9, 1.6, 2.9
AGGRESSIONS = 0, 1.3, 4.7
SWEEP = [(1, -0.2, 2), *product(PURSUITS, SEPARATIONS, AGGRESSIONS), *product((0, -0.4), (-0.7, 0, 0.9), (1.3,))]
SCRIPTED = "camper", "guard", "ambush"


def match(game: Game, hero: Policy, swarm: Policy, games: int) -> dict[str, Any]:
    cell = cross_table(game, {"hero": hero}, {"swarm": swarm}, games, SEED).cell("hero", "swarm")
    figures = {name: cell[name] for name in ("win_rate", "win_rate_interval", "endings", "turns_to_defeat")}
    return figures | {"turns_interval": cell["turns_to_defeat_interval"]}


def evolved_against(game: Game, hero: Policy, searches: int, population: int) -> Iterator[list[float]]:
    """The GA of `mousehive evolve`, with more games, from several seeds."""
    target = targets()["swarm"]
    lower, upper = np.array(target.bounds).T
    fitness = target.fitness(game, hero, 2 * population)
    for seed in range(searches):
        settings = EvolutionSettings(population=population)
        found = evolve(fitness, lower, settings, lower=lower, upper=upper, maximise=False, seed=seed)
        yield target.tidy(found.best)


def swarms(game: Any, hero: Policy, options: argparse.Namespace) -> Iterator[tuple[str, Any, Policy]]:
    """Each one's kind, name and policy."""
    for name in options.swarm:
        yield "learned", name, load_opponent(name, game)
    for name in SCRIPTED:
        yield "scripted", name, load_opponent(name, game)
    yield "default", game.rules.swarm_weights, game.default_opponent
    for weights in SWEEP[:: options.stride]:
        yield "sweep", weights, hive_jax.weighted_swarm(game, weights)
    for weights in evolved_against(game, hero, options.searches, options.population):
        yield "evolved", weights, hive_jax.weighted_swarm(game, weights)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heroes", nargs="+")
    parser.add_argument("--swarm", nargs="+", default=[], help="learned swarms")
    parser.add_argument("--rules", help="a rule set, such as contest")
    parser.add_argument("--games", type=int, default=8192, help="in each match")
    parser.add_argument("--stride", type=int, default=1, help="play only one in this many of the sweep's swarms")
    parser.add_argument("--searches", type=int, default=3, help="swarms to evolve against each hero")
    parser.add_argument("--population", type=int, default=64, help="of each search; each plays twice as many games")
    options = parser.parse_args()
    use_all_cores()
    game = mousehive.make_game("hive", options.rules)
    for name in options.heroes:
        hero, rows = mousehive.load_policy(name, game), []
        for kind, swarm_name, swarm in swarms(game, hero, options):
            rows.append({"hero": name, "kind": kind, "swarm": swarm_name} | match(game, hero, swarm, options.games))
            print(json.dumps(rows[-1]), flush=True)
        for kind in dict.fromkeys(row["kind"] for row in rows):
            of_kind = [row for row in rows if row["kind"] == kind]
            for figure in "win_rate", "turns_to_defeat":
                print(json.dumps({"lowest": figure} | min(of_kind, key=lambda row: row[figure])), flush=True)


if __name__ == "__main__":
    main()
