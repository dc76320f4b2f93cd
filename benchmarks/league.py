"""Makes a pair for the hive's contest harder to exploit: python -m benchmarks.league HERO SWARM FOLDER

Each stage trains a best response to each side. The pair then goes on with self-play, as configs/contest-league.yaml
says, and plays the best responses so far in about half its games. FOLDER keeps the runs, and a second call goes on.
"""

import argparse
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import mousehive
from hive_jax import CONTEST
from mousehive.api.arguments import config_keys
from mousehive.options import TrainOptions

PLACES = 7  # for best responses among a side's opponents. All are filled, so one program serves every stage.


def best_response(policy: Path, partner: Path, samples: int, shared: dict[str, Any], out: Path) -> str:
    sizes = {"samples": samples, "batch": 2048, "training": {"evaluation_games": 512}}
    report = mousehive.exploit(policy, opponent=str(partner), seeds=[shared["seed"]], out=out, **sizes, **shared)
    print(report, end="\n\n", flush=True)
    return str(report.strongest.out)


def play_on(
    config: str, hero: Path, swarm: Path, heroes: list[str], swarms: list[str], shared: dict[str, Any], out: Path
) -> tuple[Path, Path]:
    """`heroes` and `swarms` are the best responses, newest first."""
    keys = config_keys(TrainOptions, config)
    keys["opponents"] += islice(cycle(swarms), PLACES)
    keys["self_play"]["other"]["opponents"] += islice(cycle(heroes), PLACES)
    mousehive.train(keys, start=str(hero), self_play={"start": str(swarm)}, out=out, **shared)
    return out / "hive", out / "swarm"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "hero", "swarm", "folder":
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("--stages", type=int, default=5)
    parser.add_argument("--samples", type=int, default=2_000_000, help="for each best response")
    parser.add_argument("--last", nargs="+", default=[], metavar="CONFIG", help="more stages, with no new responses")
    parser.add_argument("--hp", type=int, default=CONTEST.hp)
    parser.add_argument("--seed", type=int, default=200, help="of the first stage; each later one takes the next")
    options = parser.parse_args()

    hero, swarm = options.hero, options.swarm
    heroes: list[str] = []
    swarms: list[str] = []
    for stage, config in enumerate(["contest-league"] * options.stages + options.last):
        folder, shared = options.folder / f"stage-{stage + 1}", {"hp": options.hp, "seed": options.seed + stage}
        if stage < options.stages:
            heroes.insert(0, best_response(swarm, hero, options.samples, shared, folder / "against-swarm"))
            swarms.insert(0, best_response(hero, swarm, options.samples, shared, folder / "against-hero"))
        hero, swarm = play_on(config, hero, swarm, heroes, swarms, shared, folder / "pair")
    print(f"The pair is {hero} and {swarm}")


if __name__ == "__main__":
    main()
