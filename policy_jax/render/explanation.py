"""An explanation as a figure: the board under its saliency map, and charts beside it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from policy_jax.evaluation.explanation import CHANGES_TITLE, SHOWN_CHANGES, AttentionLayer, Explanation
from policy_jax.render.picture import ACCENT, BACKGROUND, HEAT, INK, MUTED, PANEL, paint
from policy_jax.render.scene import Look

INCHES, DPI = (11.6, 6.8), 100
MOST_LAYERS, MOST_LABELS, MOST_NUMBERS = 2, 20, 18
FAINTEST_FULL_TINT = 0.05  # so that a map on which nothing matters stays pale
STYLE: Any = {
    "figure.facecolor": BACKGROUND,
    "axes.facecolor": BACKGROUND,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "font.size": 8.5,
    "text.color": INK,
    "text.parse_math": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
}


def _draw_board(axes: Axes, explanation: Explanation) -> None:
    axes.set_axis_off()
    scene = explanation.scene
    if scene is None or scene.text:
        axes.text(0, 1, scene.text if scene else "", family="monospace", va="top")
        return
    scene, heat = scene._replace(paths=explanation.actions[0].paths), None
    if explanation.saliency:
        effects = np.nan_to_num(np.array(explanation.saliency, float))
        full = max(effects.max(), FAINTEST_FULL_TINT)
        heat = tuple(map(tuple, (effects / full).tolist()))
        scene = scene._replace(legend={**scene.legend, "saliency": Look(f"saliency, up to {full:.0%}", "", HEAT)})
    axes.imshow(paint(scene, heat=heat), interpolation="lanczos")
    axes.set_anchor("N")


def _draw_bars(axes: Axes, title: str, labels: Sequence[str], shares: Sequence[float], rows: int, colour: str) -> None:
    places = range(len(labels))
    axes.barh(places, 1, 0.84, color=PANEL)
    axes.barh(places, shares, 0.84, color=colour, alpha=0.55)
    for place, label, share in zip(places, labels, shares, strict=True):
        axes.text(0.01, place, label, va="center")
        axes.text(0.99, place, f"{share:.1%}", va="center", ha="right")
    axes.set(title=title, xlim=(0, 1), ylim=(rows - 0.5, -0.5))
    axes.set_axis_off()


def _draw_attention(axes: Axes, layer: AttentionLayer) -> None:
    colours = LinearSegmentedColormap.from_list("attention", [PANEL, ACCENT])
    weights = layer.weights.mean(0)
    has_room = weights.size <= MOST_NUMBERS
    axes.imshow(weights, colours, vmin=0, vmax=1 if has_room else None, aspect="auto", interpolation="nearest")
    axes.set_title(f"Attention in {layer.name}" + ("" if has_room else f", up to {weights.max():.0%}"))
    if has_room:
        for (query, key), weight in np.ndenumerate(weights):
            axes.text(key, query, f"{weight:.0%}", ha="center", va="center", color=INK if weight < 0.6 else BACKGROUND)
    for axis, labels in (axes.xaxis, layer.keys), (axes.yaxis, layer.queries):
        step = -(-len(labels) // MOST_LABELS)
        axis.set_ticks(range(0, len(labels), step), labels[::step], size=7)
    axes.tick_params(length=0)
    axes.tick_params("x", labelrotation=90)
    axes.set_frame_on(False)


def explanation_figure(explanation: Explanation) -> Figure:
    actions, changes = explanation.actions, explanation.largest_changes
    layers, notes = explanation.attention[-MOST_LAYERS:], list(explanation.notes)
    if len(layers) < len(explanation.attention):
        notes.append(f"These are the last {len(layers)} of {len(explanation.attention)} layers. The JSON has them all.")
    with rc_context(STYLE):
        figure = Figure(INCHES, DPI, layout="constrained")
        figure.suptitle(explanation.title, size=12)
        halves = figure.add_gridspec(1, 2, width_ratios=(5, 6.6))
        _draw_board(figure.add_subplot(halves[0]), explanation)
        heights = max(len(actions), 5), SHOWN_CHANGES, 8 if layers else 5
        charts = halves[1].subgridspec(3, 1, height_ratios=heights)

        title = f"Likeliest actions      {explanation.numbers}"
        texts, chances = [action.text for action in actions], [action.chance for action in actions]
        _draw_bars(figure.add_subplot(charts[0]), title, texts, chances, heights[0], "#4fe0b0")
        if changes:
            labels = [
                c.label if c.value_change is None else f"{c.label}:  value {c.value_change:+.3f}" for c in changes
            ]
            _draw_bars(
                figure.add_subplot(charts[1]), CHANGES_TITLE, labels, [c.effect for c in changes], heights[1], HEAT
            )
        if layers:
            places = charts[2].subgridspec(1, len(layers))
            for index, layer in enumerate(layers):
                _draw_attention(figure.add_subplot(places[index]), layer)
        if notes:
            figure.supxlabel("\n".join(notes), size=9, color=MUTED)
    return figure
