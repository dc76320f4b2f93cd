"""Reads a dataset of any size as shuffled batches. A step's batch depends only on the seed and the step."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import islice

import numpy as np
from jaxtyping import Bool, Int

from mousehive_core.errors import UserError
from policy_jax.data.datasets import Dataset, Samples
from policy_jax.training.settings import SupervisedSettings

SHARDS_AT_ONCE, MAX_VALIDATION_ROWS = 4, 8192
GOLDEN_RATIO = (5**0.5 - 1) / 2


def is_held_out(game: Int[np.ndarray, " rows"], share: float) -> Bool[np.ndarray, " rows"]:
    # Multiples of the golden ratio spread evenly, so even a few games split in the right proportion.
    return (game + 1) * GOLDEN_RATIO % 1 < share


class DataLoader:
    """An epoch shuffles the shards, and then the rows within each few of them."""

    def __init__(self, dataset: Dataset, settings: SupervisedSettings, seed: int) -> None:
        if not dataset.manifest["complete"]:
            raise UserError(f"{dataset.folder} is unfinished: run generate-data again with --resume")
        self.dataset, self.seed, self.batch = dataset, seed, settings.batch
        self.validation, self.winning_only = settings.validation, settings.winning_only
        shards = range(len(dataset.shards))
        self.counts = np.array([self._side(*dataset.games_and_results(i), held_out=False).sum() for i in shards])
        self.rows = int(self.counts.sum())
        if not self.rows:
            cause = ": no game was won" if self.winning_only else ""
            raise UserError(f"{dataset.folder} has nothing to train on{cause}")
        self._read = lru_cache(SHARDS_AT_ONCE)(lambda shard: self._rows(shard, held_out=False))
        self.steps = math.ceil(settings.epochs * self.rows / settings.batch)
        self._batches: Iterator[Samples] = iter(())
        self._next_step: int | None = None
        self._held_out: Samples | None = None

    def load(self, first: int, count: int) -> tuple[Samples, None]:
        if first != self._next_step:
            self._batches = self.batches(first)
        self._next_step = first + count
        return Samples.join(list(islice(self._batches, count))), None

    def _side(self, game: np.ndarray, won: np.ndarray, *, held_out: bool) -> Bool[np.ndarray, " rows"]:
        """Which rows to use on one side of the validation split."""
        is_on_side = is_held_out(game, self.validation) == held_out
        if not self.winning_only:
            return is_on_side
        if np.isnan(won).any():
            raise UserError("this data has no game results, so it cannot be filtered to winning games")
        return is_on_side & (won == 1)

    def _rows(self, shard: int, held_out: bool) -> Samples:
        samples = self.dataset.read(shard)
        return samples.rows(self._side(samples.game, samples.won, held_out=held_out))

    def held_out(self) -> Samples:
        if self._held_out is None:
            self._held_out = self._read_held_out()
        return self._held_out

    def _read_held_out(self) -> Samples:
        parts = []
        for shard in range(len(self.counts)):
            parts.append(self._rows(shard, held_out=True))
            if sum(len(part.game) for part in parts) >= MAX_VALIDATION_ROWS:
                break
        return Samples.join(parts).rows(slice(MAX_VALIDATION_ROWS))

    def _runs(self, skip: int) -> Iterator[Samples]:
        """Endless runs of shuffled rows, after the first `skip`."""
        epoch, skip = divmod(skip, self.rows)
        while True:
            order = np.random.default_rng([self.seed, epoch]).permutation(len(self.counts))
            for start in range(0, len(order), SHARDS_AT_ONCE):
                shards = order[start : start + SHARDS_AT_ONCE].tolist()
                count = self.counts[shards].sum()
                if skip < count:
                    shuffled = np.random.default_rng([self.seed, epoch, start + 1]).permutation(count)
                    yield Samples.join([self._read(shard) for shard in shards]).rows(shuffled[skip:])
                skip = max(0, skip - count)
            epoch += 1

    def batches(self, first_step: int) -> Iterator[Samples]:
        size = self.batch
        runs = self._runs(first_step * size)
        with ThreadPoolExecutor(1) as reader:
            run, coming = next(runs), reader.submit(next, runs)
            while True:
                parts, needed = [], size
                while needed > len(run.game):
                    parts.append(run)
                    needed -= len(run.game)
                    run, coming = coming.result(), reader.submit(next, runs)
                yield Samples.join([*parts, run.rows(slice(needed))])
                run = run.rows(slice(needed, None))
