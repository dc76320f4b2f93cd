"""Datasets on disk: a manifest, and compressed shards that each hold the turns of consecutive games."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import zstandard
from jaxtyping import Bool, Float, Int
from pydantic import BaseModel, NonNegativeInt
from typing_extensions import TypedDict

from mousehive_core.errors import UserError
from mousehive_core.files import atomic, local_path, read_json, reporting_damage, write_json
from policy_jax.batching import take
from policy_jax.identity import check_same_work
from policy_jax.resuming import held

FORMAT_VERSION = 2
MANIFEST = "dataset.json"
STORED_ORDER = "game", "won", "weight", "actions", "observations", "legal"  # a split needs only the first two
# The fingerprints of release 0.1's two mouse planners. Their datasets go on with today's, which have other weights.
RETUNED_WEIGHTS = 2209451089, 366124172


class Samples(NamedTuple):
    """A row for each state and action.

    Attributes:
        game: rows that share this number stay on one side of a validation split.
        won: 1 or 0 for the game's result, or NaN if that is unknown.
        weight: multiplies the row's policy loss; below 0 it makes the action less likely.
        legal: which of the grammar's used tokens the game allowed; None if that was not recorded.
    """

    observations: Float[np.ndarray, "rows ..."]
    actions: Int[np.ndarray, "rows length"]
    game: Int[np.ndarray, " rows"]
    won: Float[np.ndarray, " rows"]
    weight: Float[np.ndarray, " rows"]
    legal: Bool[np.ndarray, "rows length used"] | None = None

    def rows(self, index: Any) -> "Samples":
        return take(self, index)

    @staticmethod
    def join(parts: list["Samples"]) -> "Samples":
        return jax.tree.map(lambda *columns: np.concatenate(columns), *parts)


class _Game(TypedDict):
    name: str
    rules: dict[str, Any]


class _Manifest(BaseModel, strict=True):
    game: _Game
    source: dict[str, Any]
    shards: list[dict[str, NonNegativeInt]]
    complete: bool
    identity: dict[str, Any] = {}
    has_legal: bool = False


@dataclass(frozen=True)
class Dataset:
    """The manifest has the `game` and its rules, the `source` of the data, the rest of its `identity`, and
    the `shards` written so far.
    """

    folder: Path
    manifest: dict[str, Any]

    @classmethod
    def open(cls, folder: str | Path) -> Self:
        folder = local_path(folder)
        if not (folder / MANIFEST).exists():
            raise UserError(f"{folder} is not a dataset: it has no {MANIFEST}")
        manifest = read_json(folder / MANIFEST, FORMAT_VERSION)
        with reporting_damage(folder / MANIFEST, "a dataset's manifest"):
            if any("samples" not in shard for shard in _Manifest.model_validate(manifest).shards):
                raise KeyError("samples")
        return cls(folder, manifest)

    @classmethod
    @contextmanager
    def writing(cls, folder: str | Path, identity: dict[str, Any], source: dict[str, Any]) -> Iterator[Self]:
        """Holds a new dataset, or the one in `folder` if it has the same identity and source."""
        folder, rest = local_path(folder), {key: value for key, value in identity.items() if key != "game"}
        with held(folder):
            if not (folder / MANIFEST).exists():
                empty = {"game": identity["game"], "identity": rest, "source": source, "shards": [], "complete": False}
                write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION} | empty)
            dataset = cls.open(folder)
            stored = {"game": dataset.manifest["game"], **dataset.manifest["source"]}
            stored |= dataset.manifest.get("identity", {})
            if "policy_settings" not in stored and stored.get("policy_weights") in RETUNED_WEIGHTS:
                stored["policy_weights"] = source.get("policy_weights")
            check_same_work(folder, stored, identity | source, may_be_absent=["policy_settings", *rest])
            yield dataset

    @property
    def shards(self) -> list[dict[str, int]]:
        return self.manifest["shards"]

    def total(self, name: str) -> int:
        return sum(shard.get(name, 0) for shard in self.shards)

    @property
    def _stored(self) -> tuple[str, ...]:
        return STORED_ORDER if self.manifest.get("has_legal") else STORED_ORDER[:-1]

    def _path(self, shard: int) -> Path:
        return self.folder / f"shard-{shard:06}.npy.zst"

    def append(self, samples: Samples, is_last: bool, **counts: int) -> None:
        """A shard counts only once the manifest lists it, so a kill at any moment leaves a valid dataset."""
        if not self.shards:
            self.manifest.update(format_version=FORMAT_VERSION, has_legal=samples.legal is not None)
        compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        with (
            atomic(self._path(len(self.shards)), overwrite=True) as draft,
            zstandard.open(draft, "wb", compressor) as stream,
        ):
            for name in self._stored:
                np.lib.format.write_array(stream, getattr(samples, name), allow_pickle=False)
        self.shards.append({"samples": len(samples.game), **counts})
        self.manifest["complete"] = bool(is_last)
        write_json(self.folder / MANIFEST, self.manifest, overwrite=True)

    def _columns(self, shard: int, count: int) -> dict[str, np.ndarray]:
        try:
            with zstandard.open(self._path(shard)) as stream:
                columns = {name: np.lib.format.read_array(stream, allow_pickle=False) for name in self._stored[:count]}
                stream.read(1)  # after the last column, this checks the checksum
        except (ValueError, EOFError, zstandard.ZstdError) as error:
            raise UserError(f"{self._path(shard)} is damaged: {error}") from error
        return columns

    def games_and_results(self, shard: int) -> tuple[np.ndarray, ...]:
        return tuple(self._columns(shard, 2).values())

    def read(self, shard: int) -> Samples:
        return Samples(**self._columns(shard, len(STORED_ORDER)))
