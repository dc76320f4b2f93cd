"""The sections of `ai_config.yaml`. The trainer, the exporter and the service all accept the one file."""

from typing import Any, Literal

from pydantic import Field

from mousehive_core.battle_schema import BattleSchema
from mousehive_core.config import Settings
from mousehive_core.difficulty import DifficultySettings
from mousehive_core.model_spec import ModelConfig


class BattleTraining(Settings):
    batch_size: int = Field(default=32, ge=1, le=2**24)
    """Battle logs: rows in each gradient step."""
    learning_rate: float = Field(default=0.001, gt=0)
    """Battle logs: the peak learning rate."""
    epochs: int = Field(default=10, ge=1, le=1_000_000)
    """Battle logs: passes over the rows."""
    episodes_per_update: int = Field(default=100, ge=1)
    """--watch: retrain after this many new battles."""
    max_memory: int = Field(default=10_000, ge=1, le=10_000_000)
    """--watch: retrain on this many of the newest rows."""


class Hardware(Settings):
    max_cache_mb: float = Field(default=256, ge=0, le=65_536)
    """serve: memory for cached predictions."""
    optimize_for_inference: bool = True
    """serve: use LiteRT's XNNPACK kernels for a .tflite file."""
    use_fp16: bool = False
    """export and --watch: store weights as fp16."""

    @property
    def quantize(self) -> Literal["fp16"] | None:
        return "fp16" if self.use_fp16 else None


def unlisted(default: Any) -> Any:
    """A section that a command accepts in its config, but has no flags for."""
    return Field(default, repr=False)


class AiConfig(Settings):
    battle_schema: BattleSchema | None = unlisted(None)
    model: ModelConfig = unlisted(ModelConfig())
    training: BattleTraining = unlisted(BattleTraining())
    difficulty: DifficultySettings = unlisted(DifficultySettings())
    hardware: Hardware = unlisted(Hardware())
