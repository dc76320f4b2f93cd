"""Datasets on disk: a manifest, and compressed shards that each hold the turns of consecutive games."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from mousehive_pi.errors import UserError
from mousehive_pi.files import atomic, read_json, write_json
from mousehive_pi.settings import check_unchanged

FORMAT_VERSION = 1
MANIFEST = "dataset.json"


class Samples(NamedTuple):
    """A row for each state and action.

    Attributes:
        game: rows that share this number stay on one side of a validation split.
        won: 1 or 0 for the game's result, or NaN if that is unknown.
        weight: multiplies the row's policy loss; below 0 it makes the action less likely.
    """

    observations: Float[np.ndarray, "rows ..."]
    actions: Int[np.ndarray, "rows length"]
    game: Int[np.ndarray, " rows"]
    won: Float[np.ndarray, " rows"]
    weight: Float[np.ndarray, " rows"]

    def rows(self, index: Any) -> "Samples":
        return Samples(*(column[index] for column in self))

    @staticmethod
    def join(parts: list["Samples"]) -> "Samples":
        return Samples(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Dataset:
    """The manifest has the `game` and its rules, the `source` of the data, and the `shards` written so far."""

    folder: Path
    manifest: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> Self:
        if not (folder / MANIFEST).exists():
            raise UserError(f"{folder} is not a dataset: it has no {MANIFEST}")
        manifest = read_json(folder / MANIFEST, FORMAT_VERSION)
        if missing := {"game", "source", "shards", "complete"} - manifest.keys():
            raise UserError(f"{folder / MANIFEST} is damaged: it has no '{missing.pop()}'")
        return cls(folder, manifest)

    @classmethod
    def begin(cls, folder: Path, game: dict[str, Any], source: dict[str, Any]) -> Self:
        """A new dataset, or the one in `folder` if it has the same game and source."""
        if not (folder / MANIFEST).exists():
            manifest = {
                "format_version": FORMAT_VERSION,
                "game": game,
                "source": source,
                "shards": [],
                "complete": False,
            }
            write_json(folder / MANIFEST, manifest)
        dataset = cls.open(folder)
        check_unchanged(
            {"game": dataset.manifest["game"], **dataset.manifest["source"]}, {"game": game, **source}, folder
        )
        return dataset

    @property
    def shards(self) -> list[dict[str, int]]:
        return self.manifest["shards"]

    def total(self, name: str) -> int:
        return sum(shard.get(name, 0) for shard in self.shards)

    def _path(self, shard: int) -> Path:
        return self.folder / f"shard-{shard:06}.npz"

    def append(self, samples: Samples, is_last: bool, **counts: int) -> None:
        """A shard counts only once the manifest lists it, so a kill at any moment leaves a valid dataset."""
        with (
            atomic(self._path(len(self.shards)), overwrite=True) as draft,
            zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            for name, column in samples._asdict().items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, column, allow_pickle=False)
        self.shards.append({"samples": len(samples.game), **counts})
        self.manifest["complete"] = bool(is_last)
        write_json(self.folder / MANIFEST, self.manifest, overwrite=True)

    def columns(self, shard: int, *names: str) -> list[np.ndarray]:
        try:
            with np.load(self._path(shard), allow_pickle=False) as file:
                return [file[name] for name in names]
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise UserError(f"{self._path(shard)} is damaged: {error}") from error

    def read(self, shard: int) -> Samples:
        return Samples(*self.columns(shard, *Samples._fields))
