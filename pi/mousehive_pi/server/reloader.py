"""The model that the service plays: its cache of predictions, and its replacement when the file changes."""

import logging
from functools import lru_cache
from math import exp
from pathlib import Path
from typing import Any

import numpy as np

from mousehive_core.ai_config import Hardware
from mousehive_core.battle import CUSTOM_GAME, check_schema, schema_of
from mousehive_core.battle_schema import BattleSchema
from mousehive_core.errors import UserError, one_line
from mousehive_pi.runtime import Model

ENTRY_BYTES, NUMBER_BYTES = 450, 40  # the LRU's records for a state, and each feature or probability; both generous

logger = logging.getLogger(__name__)


def _file_stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size, status.st_ino


class ModelReloader:
    """With a `schema` and no `path` there is no model, and every move is casual.

    Attributes:
        schema: None for a model that plays no battles. A new model must have the same one.
    """

    def __init__(self, path: Path | None, hardware: Hardware, seed: int, schema: BattleSchema | None = None) -> None:
        self.path, self.hardware, self.generator = path, hardware, np.random.default_rng(seed)
        self.version, self.game, self.schema = 0, CUSTOM_GAME, schema
        model = None
        if path:
            self._stamp = _file_stamp(path)
            model = self._load(path)
            if schema:
                check_schema(model.spec, schema)
            self.game, self.schema = model.spec.game["name"], schema_of(model.spec)
        numbers = self.schema.size + len(self.schema.actions) if self.schema else 0
        self.entry_bytes = ENTRY_BYTES + NUMBER_BYTES * numbers
        self.adopt(model)

    def _load(self, path: Path) -> Model:
        model = Model.load(path, xnnpack=self.hardware.optimize_for_inference)
        if model.spec.config.memory:
            raise UserError(f"{path} has memory, and the service keeps none: play it with mousehive_pi.runtime.Model")
        if not all(np.isfinite(model.prefill(sample)["logits"]).all() for sample in model.samples):
            raise UserError(f"{path} gives NaN or infinite outputs on its own samples")
        return model

    def adopt(self, model: Model | None) -> None:
        if model:
            model.generator = self.generator
        self.model, self.version = model, self.version + 1
        self.probabilities = lru_cache(int(self.hardware.max_cache_mb * 2**20 / self.entry_bytes))(self._probabilities)

    def replacement(self) -> Model | None:
        """The file's model, if the file has changed and is good. It blocks, so the service calls it in a thread."""
        if self.path is None:
            return None
        try:
            stamp = _file_stamp(self.path)
            if stamp == self._stamp:
                return None
            self._stamp = stamp
            model = self._load(self.path)
            if self.schema and schema_of(model.spec):
                check_schema(model.spec, self.schema)
            if model.spec.game["name"] != self.game:
                raise UserError(f"{self.path} plays {model.spec.game['name']}, not {self.game}")
        except FileNotFoundError:  # in the middle of being replaced
            return None
        except Exception as error:
            logger.warning("Keeping the old model: %s", one_line(error))
            return None
        return model

    def _probabilities(self, values: tuple[Any, ...]) -> tuple[tuple[float, ...], int] | None:
        """The network's chance for each action in a state, and its top choice. None if it prefers no action.

        For a few numbers, NumPy would be the slow way.
        """
        if self.model is None or self.schema is None:
            return None
        inputs = self.schema.observations([values])[0] if self.schema.has_arrays else self.schema.scaled(values)
        logits = self.model.first_logits(inputs)
        top = max(logits)
        odds = [exp(logit - top) for logit in logits]
        if not (total := sum(odds)) >= 1:
            raise FloatingPointError("the model's outputs are not finite")
        return None if total == len(odds) else (tuple([share / total for share in odds]), logits.index(top))

    def status(self) -> dict[str, Any]:
        hits, misses, _, entries = self.probabilities.cache_info()
        cache = {"entries": entries, "hits": hits, "misses": misses}
        return {"game": self.game, "model_version": self.version, "cache": cache}
