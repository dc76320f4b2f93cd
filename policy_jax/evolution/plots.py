"""Pictures of a search."""

from itertools import combinations
from pathlib import Path

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from mousehive_core.files import atomic


def plot_history(
    path: Path, history: Float[np.ndarray, "generations 2"], label: str, held_out: dict[str, tuple[float, float, float]]
) -> None:
    """`held_out` gives each contender's fitness, and the two ends of its interval."""
    figure = Figure((9, 3.6), 110)
    margins = {"left": 0.08, "right": 0.97, "bottom": 0.14, "top": 0.91}  # an automatic layout draws it all twice
    curve, bars = figure.subplots(1, 2, width_ratios=(3, 1), gridspec_kw=margins)
    curve.plot(np.arange(1, len(history) + 1), history, ".-", label=["best", "mean"])
    curve.set(xlabel="generation", ylabel=label, title="On evolution's own games")
    curve.legend()
    means, lows, highs = np.array(list(held_out.values())).T
    bars.bar_label(bars.bar(list(held_out), means, yerr=(means - lows, highs - means), color=["0.6", "C0"]), fmt="%.3g")
    bars.set(title="Held out, 95% intervals")
    bars.margins(y=0.12)
    with atomic(path, overwrite=True) as draft:
        figure.savefig(draft)


def plot_landscape(
    path: Path,
    axes: dict[str, np.ndarray],
    costs: Float[np.ndarray, "n n n"],
    label: str,
    marks: dict[str, list[float]],
) -> None:
    """One panel for each pair of weights, showing the lowest cost over the third."""
    figure = Figure((12, 4), 100, layout="constrained")
    names, values = list(axes), list(axes.values())
    views = {(x, y): costs.min(3 - x - y).T for x, y in combinations(range(3), 2)}
    limits = {"vmin": costs.min(), "vmax": np.quantile(list(views.values()), 0.95)}
    for panel, ((x, y), view) in zip(figure.subplots(1, 3), views.items(), strict=True):
        mesh = panel.pcolormesh(values[x], values[y], view, cmap="viridis_r", **limits)
        for (name, weights), marker in zip(marks.items(), "o*s", strict=True):
            panel.plot(
                weights[x],
                weights[y],
                marker,
                markersize=14 if marker == "*" else 8,
                zorder=2 + (marker == "*"),
                markeredgecolor="black",
                label=name,
            )
        panel.set(xlabel=names[x], ylabel=names[y])
    figure.colorbar(mesh, label=label, extend="max")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    with atomic(path, overwrite=True) as draft:
        figure.savefig(draft)
