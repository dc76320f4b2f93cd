"""Opens whatever a user gives as training data: a dataset, or a file that one of the games can import."""

import hashlib
from collections.abc import Iterable
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from battle_jax.custom import CustomBattle
from mousehive.importing import names_code
from mousehive.table import GAMES, check_not_variant, own_game, stock_game
from mousehive_core.battle_log import SUFFIXES
from mousehive_core.errors import UserError
from mousehive_core.files import reporting_damage
from policy_jax.data.datasets import MANIFEST, Dataset
from policy_jax.entry import Importer, Shard
from policy_jax.game import Game, check_made_for, describe_game


def _importer_for(path: Path) -> tuple[Game, Importer]:
    kinds = ["a dataset's folder"]
    for entry in GAMES.values():
        for importer in entry.importers:
            if path.suffix.lower() in importer.suffixes:
                return entry.game(importer.rules), importer
            kinds.append(importer.description)
    raise UserError(f"{path} is not {', '.join(kinds[:-1])}, or {kinds[-1]}")


def game_of(path: Path, named: str | None = None) -> Game:
    """The game and rules that some data was made under: the table's, unless the user has named their own."""
    if not path.exists():
        raise UserError(f"{path} does not exist")
    if path.is_dir():
        dataset = Dataset.open(path)
        if names_code(named):
            return own_game(named, dataset.manifest["game"])
        with reporting_damage(path / MANIFEST, "for one of this program's games"):
            game = stock_game(dataset.manifest["game"])
        check_not_variant(dataset.manifest["game"], game, path)
        return game
    return _importer_for(path)[0]


def as_dataset(folder: Path, game: Game, source: dict[str, Any], shards: Iterable[Shard]) -> Dataset:
    pairs = pairwise(chain(shards, [None]))
    if (first := next(pairs, None)) is None:  # reading comes first, so that bad data leaves no folder
        raise UserError("the training data has no rows")
    with Dataset.writing(folder, {"game": describe_game(game)}, source) as dataset:
        for shard, following in islice(chain([first], pairs), len(dataset.shards), None):
            assert shard is not None
            dataset.append(shard[0], following is None, **shard[1])
    return dataset


def open_data(path: Path, game: Game, scratch: Path) -> Dataset:
    """A dataset as it is; anything else is first turned into one in `scratch`."""
    if not isinstance(game, CustomBattle):
        made_for = Dataset.open(path).manifest["game"] if path.is_dir() else describe_game(game_of(path))
        check_made_for(made_for, game, str(path))
    elif path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{path} is not a battle log in .jsonl or .csv, which is all that a battle schema trains on")
    if path.is_dir():
        return Dataset.open(path)
    with open(path, "rb") as file:
        source = {"file_sha256": hashlib.file_digest(file, "sha256").hexdigest()}
    _, importer = _importer_for(path)
    return as_dataset(scratch, game, source, importer.read(path, game))
