"""The result file of `evolve`, which `rollout` and `play` load."""

import math
from pathlib import Path
from typing import Any, NamedTuple

from mousehive.table import check_not_variant, choose, stock_game, targets
from mousehive_core.files import read_json, reporting_damage, write_json
from policy_jax.game import Game, describe_game

FORMAT_VERSION = 1
RESULT_FILE = "result.json"


class SavedWeights(NamedTuple):
    """`game` is the one that they were evolved in, with the weights in its rules if they are the swarm's."""

    target: str
    game: Game
    settings: dict[str, Any]
    weights: list


def save_result(path: Path, target: str, game: Game, settings: dict[str, Any], report: dict[str, Any]) -> None:
    header = {"format_version": FORMAT_VERSION, "target": target, "game": describe_game(game), "settings": settings}
    write_json(path, header | report, overwrite=True)


def load_result(path: Path) -> SavedWeights:
    path = path / RESULT_FILE if path.is_dir() else path
    data = read_json(path, FORMAT_VERSION)
    with reporting_damage(path, "a result of evolve"):
        target, weights = choose("target", targets(), data["target"]), data["best"]
        if len(weights) != len(target.names) or not all(map(math.isfinite, weights)):
            raise ValueError(f"'best' must be {len(target.names)} finite numbers")
        game, _ = target.setup(stock_game(data["game"]), weights, **data["settings"])
    check_not_variant(data["game"], game, path)
    return SavedWeights(data["target"], game, data["settings"], weights)
