"""Which of a model's keys apply."""

from typing import Any

from mousehive_core.commands import refuse_unused
from mousehive_core.model_spec import TRANSFORMER_KEYS, ModelConfig

WIDTH_ALIAS = "model.hidden_size", "model.hidden_dim"
SET_BY_THE_GAME = "state_dim", "picture_shape", "vocab_size", "max_program_length", "end_token"


def check_model_used(model: ModelConfig, given: set[str], flags: set[str]) -> None:
    if model.type == "mlp":  # as a flag, the type overrides a config's sizes
        sizes = [f"model.{key}" for key in TRANSFORMER_KEYS]
        refuse_unused(flags if "model.type" in flags else given, sizes, "on an mlp: add --model.type transformer")


def unused_model_flags(given: dict[str, Any]) -> list[str]:
    if "start" in given:  # that model brings its own sizes
        return ["model.*"]
    keys = list(SET_BY_THE_GAME)
    if given.get("model.type") == "mlp":
        keys += TRANSFORMER_KEYS
    return [f"model.{key}" for key in keys]
