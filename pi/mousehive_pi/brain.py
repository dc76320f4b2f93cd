"""The model that the service plays: its cache of predictions, and its replacement when the file changes."""

import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import LRUCache

from mousehive_pi.ai_config import Hardware
from mousehive_pi.battle import scaled
from mousehive_pi.errors import UserError, one_line
from mousehive_pi.runtime import Model

ENTRY_BYTES = 800  # a cached battle state with its probabilities and the LRU's own records, measured generously

logger = logging.getLogger(__name__)


class Brain:
    def __init__(self, path: Path, hardware: Hardware, seed: int) -> None:
        self.path, self.hardware, self.generator = path, hardware, np.random.default_rng(seed)
        self.version = self.hits = self.misses = 0
        self._stamp = self._file_stamp()
        self.adopt(self._load())

    def _file_stamp(self) -> tuple[int, ...]:
        status = self.path.stat()
        return status.st_mtime_ns, status.st_size, status.st_ino

    def _load(self) -> Model:
        model = Model.load(self.path, xnnpack=self.hardware.optimize_for_inference)
        if not all(np.isfinite(model.prefill(sample)["logits"]).all() for sample in model.samples):
            raise UserError(f"{self.path} gives NaN or infinite outputs on its own samples")
        return model

    def adopt(self, model: Model) -> None:
        model.generator = self.generator
        self.model, self.game, self.version = model, model.spec.game["name"], self.version + 1
        self.cache: LRUCache[tuple[float, ...], list[float]] = LRUCache(
            int(self.hardware.max_cache_mb * 2**20 / ENTRY_BYTES)
        )

    def replacement(self) -> Model | None:
        """The file's model, if the file has changed and is good. It blocks, so the service calls it in a thread."""
        try:
            stamp = self._file_stamp()
            if stamp == self._stamp:
                return None
            self._stamp = stamp
            model = self._load()
            if model.spec.game["name"] != self.game:
                raise UserError(f"{self.path} plays {model.spec.game['name']}, not {self.game}")
        except FileNotFoundError:  # in the middle of being replaced
            return None
        except Exception as error:
            logger.warning("Keeping the old model: %s", one_line(error))
            return None
        return model

    def probabilities(self, values: tuple[float, ...]) -> list[float]:
        """The network's chance for each action in a battle state. For three numbers, NumPy would be the slow way."""
        if values in self.cache:
            self.hits += 1
            return self.cache[values]
        self.misses += 1
        (logits,) = self.model.prefill_unchecked(np.array([scaled(values)], np.float32))["logits"].tolist()
        highest = max(logits)
        odds = [math.exp(logit - highest) for logit in logits]
        if not (total := sum(odds)) >= 1:
            raise FloatingPointError("the model's outputs are not finite")
        probabilities = [share / total for share in odds]
        if self.cache.maxsize:
            self.cache[values] = probabilities
        return probabilities

    def status(self) -> dict[str, Any]:
        cache = {"entries": len(self.cache), "hits": self.hits, "misses": self.misses}
        return {"game": self.game, "model_version": self.version, "cache": cache}
