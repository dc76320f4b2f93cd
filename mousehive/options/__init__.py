"""The table of commands, and the settings that each takes from flags, a config or Python.

Nothing in this package imports JAX or torch, so help and usage errors come at once.
"""

from mousehive.options.conversion import ConvertOptions, ExportOptions
from mousehive.options.evolution import EvolveOptions
from mousehive.options.exploit import ExploitOptions
from mousehive.options.playing import (
    CompareOptions,
    ExplainOptions,
    GenerateDataOptions,
    PlayOptions,
    RolloutOptions,
    UiOptions,
)
from mousehive.options.training import PlotOptions, TrainOptions
from mousehive_core.commands import Options

COMMANDS: dict[str, type[Options]] = {
    "rollout": RolloutOptions,
    "compare": CompareOptions,
    "exploit": ExploitOptions,
    "play": PlayOptions,
    "explain": ExplainOptions,
    "ui": UiOptions,
    "evolve": EvolveOptions,
    "generate-data": GenerateDataOptions,
    "train": TrainOptions,
    "plot": PlotOptions,
    "convert": ConvertOptions,
    "export": ExportOptions,
}
