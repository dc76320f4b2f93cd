"""Which of a model's keys apply."""

from typing import Any

from mousehive_core.commands import refuse_unused
from mousehive_core.model_spec import UNUSED_KEYS, ModelConfig

WIDTH_ALIAS = "model.hidden_size", "model.hidden_dim"
SET_BY_THE_GAME = "state_dim", "picture_shape", "vocab_size", "max_program_length", "end_token", "segments"


def check_model_used(model: ModelConfig, given: set[str], flags: set[str]) -> None:
    sizes = [f"model.{key}" for key in UNUSED_KEYS[model.type]]
    checked = flags if "model.type" in flags else given  # as a flag, the type overrides a config's sizes
    refuse_unused(checked, sizes, f"on the {model.type} network: add --model.type transformer")


def unused_model_flags(given: dict[str, Any]) -> list[str]:
    if "start" in given:  # that model brings its own sizes
        return ["model.*"]
    keys = [*SET_BY_THE_GAME, *UNUSED_KEYS.get(given.get("model.type", "transformer"), ())]
    return [f"model.{key}" for key in keys]
