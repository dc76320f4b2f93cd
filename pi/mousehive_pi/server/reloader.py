"""The model that the service plays: its cache of predictions, and its replacement when the file changes."""

import logging
from functools import lru_cache
from math import exp
from pathlib import Path
from typing import Any

import numpy as np

from mousehive_core.ai_config import Hardware
from mousehive_core.battle import scaled
from mousehive_core.errors import UserError, one_line
from mousehive_pi.runtime import Model

ENTRY_BYTES = 800  # a cached battle state with its probabilities and the LRU's own records, measured generously

logger = logging.getLogger(__name__)


class ModelReloader:
    def __init__(self, path: Path, hardware: Hardware, seed: int) -> None:
        self.path, self.hardware, self.generator = path, hardware, np.random.default_rng(seed)
        self.version = 0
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
        self.probabilities = lru_cache(int(self.hardware.max_cache_mb * 2**20 / ENTRY_BYTES))(self._probabilities)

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

    def _probabilities(self, values: tuple[float, ...]) -> tuple[float, float, float]:
        """The network's chance for each action in a battle state. For three numbers, NumPy would be the slow way."""
        attack, defend, special = self.model.first_logits(scaled(values))
        top = max(attack, defend, special)
        attack, defend, special = exp(attack - top), exp(defend - top), exp(special - top)
        if not (total := attack + defend + special) >= 1:
            raise FloatingPointError("the model's outputs are not finite")
        return attack / total, defend / total, special / total

    def status(self) -> dict[str, Any]:
        hits, misses, _, entries = self.probabilities.cache_info()
        cache = {"entries": entries, "hits": hits, "misses": misses}
        return {"game": self.game, "model_version": self.version, "cache": cache}
