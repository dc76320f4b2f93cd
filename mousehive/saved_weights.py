"""The result file of `evolve`, which `rollout` and `play` load."""

from pathlib import Path
from typing import Any, NamedTuple

from mousehive.table import load_game
from mousehive_pi.errors import UserError, one_line
from mousehive_pi.files import read_json, write_json
from policy_jax.game import Game, describe_game

FORMAT_VERSION = 1
RESULT_FILE = "result.json"


class SavedWeights(NamedTuple):
    target: str
    game: Game
    settings: dict[str, Any]
    weights: list


def save_result(path: Path, target: str, game: Game, settings: dict[str, Any], report: dict[str, Any]) -> None:
    header = {"format_version": FORMAT_VERSION, "target": target, "game": describe_game(game), "settings": settings}
    write_json(path, header | report, overwrite=True)


def load_result(path: Path) -> SavedWeights:
    data = read_json(path / RESULT_FILE if path.is_dir() else path, FORMAT_VERSION)
    try:
        weights = [weight + 0 for _, weight in zip(data["names"], data["best"], strict=True)]
        return SavedWeights(data["target"], load_game(data["game"]), dict(data["settings"]), weights)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is not a result of evolve: {one_line(error)}") from error
