"""The table of commands, and the settings that each takes from flags, a config or Python.

Nothing in this package imports JAX or torch, so help and usage errors come at once.
"""

from mousehive.options.conversion import ConvertOptions, ExportOptions
from mousehive.options.data import GenerateDataOptions
from mousehive.options.evolution import EvolveOptions
from mousehive.options.explain import ExplainOptions
from mousehive.options.playing import CompareOptions, PlayOptions, RolloutOptions
from mousehive.options.training import TrainOptions
from mousehive.options.ui import UiOptions
from mousehive_core.commands import Options

COMMANDS: dict[str, type[Options]] = {
    "rollout": RolloutOptions,
    "compare": CompareOptions,
    "play": PlayOptions,
    "explain": ExplainOptions,
    "ui": UiOptions,
    "evolve": EvolveOptions,
    "generate-data": GenerateDataOptions,
    "train": TrainOptions,
    "convert": ConvertOptions,
    "export": ExportOptions,
}
