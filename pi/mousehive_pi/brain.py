"""The model that the service plays: its cache of predictions, and its replacement when the file changes."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import LRUCache

from mousehive_pi.ai_config import Hardware
from mousehive_pi.errors import UserError, one_line
from mousehive_pi.runtime import Model

ENTRY_BYTES = 600  # a cached battle state with its probabilities and the LRU's own records, measured generously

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
        self.cache: LRUCache[tuple[float, ...], np.ndarray] = LRUCache(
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

    def probabilities(self, features: tuple[float, ...]) -> np.ndarray:
        """The network's chance for each battle action."""
        if (known := self.cache.get(features)) is not None:
            self.hits += 1
            return known
        self.misses += 1
        logits = self.model.prefill_unchecked(np.array([features], np.float32))["logits"][0].astype(float)
        odds = np.exp(logits - logits.max())
        if not (total := odds.sum()) >= 1:
            raise FloatingPointError("the model's outputs are not finite")
        probabilities = odds / total
        if self.cache.maxsize:
            self.cache[features] = probabilities
        return probabilities

    def status(self) -> dict[str, Any]:
        cache = {"entries": len(self.cache), "hits": self.hits, "misses": self.misses}
        return {"game": self.game, "model_version": self.version, "cache": cache}
