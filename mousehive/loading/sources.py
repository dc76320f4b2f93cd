"""Opens whatever a user gives as training data: a dataset, an original generator's file, or a battle log."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import mouse_jax
from battle_jax.samples import samples_from_log
from mouse_jax.original_data import import_runs
from mousehive.table import load_game, make_game
from mousehive_core import battle_log
from mousehive_core.errors import UserError
from mousehive_core.files import reporting_damage
from mousehive_core.model_spec import check_observations
from policy_jax.data.datasets import MANIFEST, Dataset, Samples
from policy_jax.game import Game, check_made_for, describe_game

ROWS_PER_SHARD = 32_768
Shard = tuple[Samples, dict[str, int]]


def game_of(path: Path) -> Game:
    """The game and rules that some data was made under."""
    if not path.exists():
        raise UserError(f"{path} does not exist")
    if path.is_dir():
        dataset = Dataset.open(path)
        with reporting_damage(path / MANIFEST, "for one of this program's games"):
            return load_game(dataset.manifest["game"])
    if path.suffix.lower() == ".pt":
        return mouse_jax.MouseGame(mouse_jax.ORIGINAL)
    if path.suffix.lower() in battle_log.SUFFIXES:
        return make_game("battle")
    raise UserError(f"{path} is not a dataset's folder, a .pt file, or a battle log in .jsonl or .csv")


def _original_shards(path: Path, game: Game) -> Iterator[Shard]:
    from policy_torch.files import read_data

    data, constants = read_data(path), game.features().constants
    if not isinstance(data, dict) or not isinstance(runs := data.get("data"), list):
        raise UserError(f"{path} is not a training file of the original generator: it has no list under 'data'")
    for first in range(0, len(runs), ROWS_PER_SHARD // 4):
        samples, rewritten, skipped = import_runs(runs[first : first + ROWS_PER_SHARD // 4], first)
        if len(samples.game):
            check_observations(samples.observations, samples.observations.shape[1:], constants)
        yield samples, {"rewritten": rewritten, "skipped": skipped}


def _log_shards(path: Path) -> Iterator[Shard]:
    log = battle_log.read_log(path)
    while rows := list(islice(log, ROWS_PER_SHARD)):
        samples = samples_from_log(rows)
        yield samples, {"skipped": len(rows) - len(samples.game)}


def as_dataset(folder: Path, game: Game, source: dict[str, Any], shards: Iterable[Shard]) -> Dataset:
    pairs = pairwise(chain(shards, [None]))
    if (first := next(pairs, None)) is None:  # reading comes first, so that bad data leaves no folder
        raise UserError("the training data has no rows")
    with Dataset.writing(folder, describe_game(game), source) as dataset:
        for shard, following in islice(chain([first], pairs), len(dataset.shards), None):
            assert shard is not None
            dataset.append(shard[0], following is None, **shard[1])
    return dataset


def open_data(path: Path, game: Game, scratch: Path) -> Dataset:
    """A dataset as it is; anything else is first turned into one in `scratch`."""
    is_log = path.suffix.lower() in battle_log.SUFFIXES
    check_made_for(describe_game(game_of(path)), game, str(path))
    if path.is_dir():
        return Dataset.open(path)
    with open(path, "rb") as file:
        source = {"file_sha256": hashlib.file_digest(file, "sha256").hexdigest()}
    return as_dataset(scratch, game, source, _log_shards(path) if is_log else _original_shards(path, game))
