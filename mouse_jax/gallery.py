"""A picture of many mazes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mouse_jax.layout import Layout
from mouse_jax.render import FLOOR, LOOKS, WALL
from mousehive_core.files import atomic

PANEL_INCHES = 1.3


def _draw(axes: Axes, layout: Layout) -> None:
    size = len(layout.floor)
    axes.imshow(np.where(np.asarray(layout.floor)[..., None], FLOOR, WALL), interpolation="nearest")
    pieces = {
        "still cheese": np.flatnonzero(layout.still_cheese),
        "moving cheese": np.flatnonzero(np.any(layout.moving_cheese, 0)),
        "mouse": np.array([layout.mouse]),
        "cats": np.asarray(layout.cats),
    }
    for name, cells in pieces.items():
        _, marker, points, colour = LOOKS[name]
        axes.plot(
            cells % size, cells // size, linestyle="", marker=marker, markersize=3.2 * points / size, color=colour
        )


def save_gallery(path: Path, layouts: Sequence[Layout], titles: Sequence[str], columns: int) -> None:
    """Draws the mazes row by row, each under its title, and replaces `path`."""
    columns = min(columns, len(layouts))
    rows = -(-len(layouts) // columns)
    title_inches = 0.15 * (1 + max(title.count("\n") for title in titles))
    figure = Figure((columns * PANEL_INCHES, rows * (PANEL_INCHES + title_inches)), 100, layout="constrained")
    for place, (layout, title) in enumerate(zip(layouts, titles, strict=True), 1):
        axes = figure.add_subplot(rows, columns, place)
        _draw(axes, layout)
        axes.set_title(title, fontsize=8, pad=3)
        axes.set_axis_off()
    with atomic(path, overwrite=True) as draft:
        figure.savefig(draft)
