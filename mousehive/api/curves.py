"""`mousehive.plot`: learning curves, with intervals over seeds."""

import csv
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from mousehive.api.runs import COUNTERS, Run, Runs, load_run
from mousehive.options.sweeps import label
from mousehive_core.errors import UserError
from mousehive_core.files import atomic, printable
from policy_jax.evaluation.compare import save_figure
from policy_jax.evaluation.results import as_csv_text
from policy_jax.evaluation.statistics import interval_over_runs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Source: TypeAlias = Run | Runs | str | Path
X_LABELS = {"samples": "samples learned from", "seconds": "seconds of training", "step": "updates"}
MAX_CURVES, COLOURS, LINE_STYLES, PANELS_IN_A_ROW = 40, 10, ("-", "--", ":", "-."), 3


@dataclass(frozen=True, eq=False, repr=False)
class Curves:
    """Learning curves. Both lists are ready for `pandas.DataFrame`.

    Attributes:
        rows: one for each evaluation of each run: its `curve`, swept values, `seed`, and all that its history has.
        points: one for each point that is drawn: its `curve`, `metric`, `step`, `samples` and `seconds`, the `mean`
            over so many `seeds`, and the `low` and `high` ends of its 95% interval, which are None for one seed.
        x: what the horizontal axis counts.
    """

    rows: list[dict[str, Any]]
    points: list[dict[str, Any]]
    x: str

    def figure(self) -> "Figure":
        """A new matplotlib figure, with a panel for each metric."""
        from matplotlib.figure import Figure  # slow to import

        names, panels = list(_grouped(self.points, "curve")), _grouped(self.points, "metric")
        if len(names) > MAX_CURVES:
            raise UserError(f"a plot holds up to {MAX_CURVES} curves, not {len(names)}: choose some of the runs")
        across, down = min(len(panels), PANELS_IN_A_ROW), math.ceil(len(panels) / PANELS_IN_A_ROW)
        figure = Figure((2 + 4.5 * across, 3.6 * down + 0.22 * len(names)), 110, layout="constrained")
        lines = {}
        for place, (metric, points) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(down, across, place)
            for name, curve in _grouped(points, "curve").items():
                lines[name] = _draw(axes, curve, self.x, names.index(name))
            axes.set_xlabel(X_LABELS[self.x])
            axes.set_ylabel(printable(metric).replace("_", " "), parse_math=False)
        if names != [""]:
            legend = figure.legend(lines.values(), [""] * len(lines), loc="outside lower left", frameon=False)
            for text, name in zip(legend.get_texts(), lines, strict=True):  # a label would lose a leading underscore
                text.set(text=printable(name), parse_math=False)
        return figure

    def write_csv(self, path: str | Path, overwrite: bool = False) -> None:
        """Saves `rows`. Text that a spreadsheet would take for a formula gets a leading apostrophe."""
        columns = list({name: None for row in self.rows for name in row})
        with atomic(path, overwrite) as draft, open(draft, "w", newline="", encoding="utf-8") as file:
            lines: list[list[Any]] = [columns, *([row.get(name) for name in columns] for row in self.rows)]
            csv.writer(file).writerows(map(_cell, line) for line in lines)


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return printable(as_csv_text(value))


def _grouped(rows: Iterable[dict[str, Any]], key: str) -> dict[Any, list[dict[str, Any]]]:
    groups: dict[Any, list[dict[str, Any]]] = {}
    for row in rows:
        groups.setdefault(row[key], []).append(row)
    return groups


def _draw(axes: Any, points: list[dict[str, Any]], x: str, number: int) -> Any:
    xs, means, lows, highs = np.array([[point[key] for point in points] for key in (x, "mean", "low", "high")], float)
    colour = f"C{number % COLOURS}"
    if len(points) > 1:
        axes.fill_between(xs, lows, highs, color=colour, alpha=0.2, linewidth=0)
    else:
        axes.vlines(xs, lows, highs, color=colour, alpha=0.5)
    return axes.plot(xs, means, color=colour, linestyle=LINE_STYLES[number // COLOURS], marker=".", markersize=4)[0]


def _points(rows: list[dict[str, Any]], metric: str) -> list[dict[str, Any]]:
    """The runs of a curve are averaged where they were evaluated after the same number of updates."""
    points = []
    for name, curve in _grouped((row for row in rows if row.get(metric) is not None), "curve").items():
        for step, same in sorted(_grouped(curve, "step").items()):
            values = np.array([row[metric] for row in same], float)
            low, high = interval_over_runs(values, metric) or (None, None)
            counts = {count: float(np.mean([row[count] for row in same])) for count in ("samples", "seconds")}
            figures = {"mean": float(values.mean()), "low": low, "high": high, "seeds": len(same)}
            points.append({"curve": name, "metric": metric, "step": step} | counts | figures)
    return points


def _runs_in(source: Any) -> list[Run]:
    if isinstance(source, str | os.PathLike):
        source = load_run(Path(source))
    if isinstance(source, Run):
        return [source]
    if not isinstance(source, Sequence) or isinstance(source, bytes):
        raise UserError(f"a plot takes runs or their folders, not a {type(source).__name__}")
    return [run for part in source for run in _runs_in(part)]


def _rows(name: str, runs: list[Run]) -> list[dict[str, Any]]:
    rows = []
    for run in runs:
        for row in run.rows():
            curve = ", ".join(filter(None, [name, label(run.combination), row.get("side")]))
            rows.append({"curve": curve} | row)
    return rows


def _chosen_metrics(wanted: str | Iterable[str] | None, runs: list[Run]) -> list[str]:
    histories = [side.history for run in runs for side in (run, run.other_side) if side]
    measured = list({name: None for history in histories for row in history for name in row if name not in COUNTERS})
    if not measured:
        raise UserError("there is nothing to plot, since no run has been evaluated yet")
    if not wanted:
        return sorted((name for name in measured if "win_rate" in name), key=len) or ["loss"]
    metrics = [wanted] if isinstance(wanted, str) else list(dict.fromkeys(wanted))
    for metric in metrics:
        if metric not in measured:
            raise UserError(f"these runs did not measure '{metric}': choose from {', '.join(measured)}")
    return metrics


def plot(
    runs: Source | Sequence[Source] | Mapping[str, Source | Sequence[Source]],
    path: str | Path | None = None,
    *,
    metrics: str | Iterable[str] | None = None,
    x: Literal["samples", "seconds", "step"] = "samples",
    overwrite: bool = False,
) -> Curves:
    """Learning curves: the mean over seeds with its 95% interval, for each combination of a sweep and each side.

    Args:
        runs: what `train` returned, its folder, or a list of those, which count as seeds of one curve. A dict of any of
            these gives each its own curves, under its name.
        path: where to save the figure, as .png, .svg or .pdf.
        metrics: what to plot, in a panel each. By default every win rate, or the loss if there is none.
    """
    if x not in X_LABELS:
        raise UserError(f"x must be one of {', '.join(X_LABELS)}, not {x!r}")
    sources = runs if isinstance(runs, Mapping) else {"": runs}
    named = {str(name): _runs_in(source) for name, source in sources.items()}
    chosen = _chosen_metrics(metrics, [run for each in named.values() for run in each])
    rows = [row for name, each in named.items() for row in _rows(name, each)]
    for same in _grouped(rows, "curve").values():
        if len({(row["seed"], row["step"]) for row in same}) < len(same):
            raise UserError("a curve has the same seed twice: to compare runs, give them in a dict by name")
    curves = Curves(rows, [point for metric in chosen for point in _points(rows, metric)], x)
    if path is not None:
        save_figure(curves.figure(), path, overwrite)
    return curves
