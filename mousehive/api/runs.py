"""What `mousehive.train` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mousehive_core.errors import UserError
from policy_jax import Game, Policy
from policy_jax.evaluation.statistics import Interval, interval_over_runs
from policy_jax.nn.model import Model

COUNTERS = "stage", "step", "samples", "seconds"  # the entries of a history's row that are no measurements


@dataclass(frozen=True, eq=False)
class Run:
    """A finished training run.

    Attributes:
        policy: the network that did best in validation, ready for `rollout` and `compare`.
        history: a row for each evaluation: the `COUNTERS`, the losses and, if it played games, `win_rate` and
            `mean_score`.
        model: that network and its weights.
        out: the folder that it is saved in, if any.
        best: the `step` of those weights, and their `win_rate` and `mean_score` in so many validation `games`. A run
            that played none has None, and plays its last weights.
        last_model: the weights that training ended with.
        other_side: after self-play, the other side's run.
        validation_mazes: if validation played fixed mazes, their `count`, how many of them the network has
            `trained_on`, and the names of those that were `held_out`.
    """

    policy: Policy = field(repr=False)
    history: list[dict[str, Any]] = field(repr=False)
    model: Model = field(repr=False)
    game: Game
    seed: int
    out: Path | None
    best: dict[str, Any] | None
    last_model: Model = field(repr=False)
    other_side: "Run | None" = None
    validation_mazes: dict[str, Any] | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Runs(Sequence[Run]):
    """A run for each seed, in order. The statistics are over runs, at the last evaluation of each."""

    runs: tuple[Run, ...]

    def __getitem__(self, index: Any) -> Any:
        return self.runs[index]

    def __len__(self) -> int:
        return len(self.runs)

    @property
    def metrics(self) -> list[str]:
        """The names that `values`, `mean` and `interval` take."""
        return [name for name in self.runs[0].history[-1] if name not in COUNTERS]

    def values(self, metric: str = "win_rate") -> np.ndarray:
        """One for each run."""
        if metric not in self.metrics:
            raise UserError(f"these runs did not measure '{metric}': choose from {', '.join(self.metrics)}")
        return np.array([run.history[-1][metric] for run in self.runs])

    def mean(self, metric: str = "win_rate") -> float:
        """Over the runs."""
        return float(self.values(metric).mean())

    def interval(self, metric: str = "win_rate") -> Interval | None:
        """Student's 95% interval for the mean, cut to what the metric can be. A single run has none."""
        return interval_over_runs(self.values(metric), metric)

    def summary(self) -> dict[str, Any]:
        """The seeds, and each metric's mean and interval, as `win_rate` and `win_rate_interval`."""
        summary: dict[str, Any] = {"seeds": [run.seed for run in self.runs]}
        for metric in self.metrics:
            summary[metric] = self.mean(metric)
            summary[f"{metric}_interval"] = self.interval(metric)
        return summary
