"""Why a policy chose its action: as plain data, as a report, and as a figure."""

from collections.abc import Sequence
from pathlib import Path as FilePath
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mousehive_core.files import check_suffix, local_path, write_json
from policy_jax.evaluation.compare import PLOT_SUFFIXES, save_figure
from policy_jax.render.picture import ACCENT, BACKGROUND, HEAT, INK, MUTED, PANEL, paint
from policy_jax.render.scene import Look, Path, Place, Scene, to_json
from policy_jax.render.terminal import scene_text

if TYPE_CHECKING:  # matplotlib is slow to import, and only a picture needs it
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
EXPLANATION_SUFFIXES = *PLOT_SUFFIXES, ".json"
SHOWN_CHANGES, SHOWN_KEYS, LEAST_SHOWN_EFFECT = 8, 3, 0.001
CHANGES_TITLE = "Changes of state, by the chance that they alter the decision"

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


class LikelyAction(NamedTuple):
    tokens: tuple[int, ...]
    text: str
    chance: float
    paths: tuple[Path, ...]


class AttentionLayer(NamedTuple):
    """How much each head looks at each key while it chooses each token of the likeliest action."""

    name: str
    queries: list[str]
    keys: list[str]
    weights: Float[np.ndarray, "heads queries keys"]


class Effect(NamedTuple):
    """What one change of the state does.

    Attributes:
        cell, target: where the change is in the scene, and the id of the piece or bar that it changes.
        effect: the chance that it alters the decision.
        place: the cell in words.
    """

    text: str
    cell: Place | None
    target: str | None
    effect: float
    value_change: float | None
    place: str | None = None

    @property
    def label(self) -> str:
        return f"{self.text} at {self.place}" if self.place else self.text


class Explanation(NamedTuple):
    """One decision. Printing it gives a report.

    Attributes:
        scene: the state, if the game has a view.
        actions: the likeliest, first to last.
        value: a network's estimate of the reward to come, in the units that it was trained on.
        figures: the policy's own numbers, such as the nodes that minimax searched.
        changes: by falling effect.
        saliency: for each cell of the scene, the largest effect of a change there; None where nothing was changed.
        notes: why anything is missing, and whether the action taken was not the likeliest.
        turn, played: in a game that was played for this, the turns before the decision, and the action taken.
    """

    game: str
    policy: str
    scene: Scene | None
    actions: list[LikelyAction]
    value: float | None
    figures: dict[str, float]
    attention: list[AttentionLayer]
    changes: list[Effect]
    saliency: list[list[float | None]] | None
    notes: list[str]
    turn: int | None = None
    played: str | None = None

    @property
    def title(self) -> str:
        title = f"{self.policy} in the {self.game} game"
        return title if self.turn is None else f"{title}, turn {self.turn}: it played {self.played}"

    @property
    def numbers(self) -> str:
        numbers = self.figures if self.value is None else {"value": self.value} | self.figures
        return "  ".join(f"{name} {number:.4g}" for name, number in numbers.items())

    @property
    def largest_changes(self) -> list[Effect]:
        return [change for change in self.changes[:SHOWN_CHANGES] if change.effect >= LEAST_SHOWN_EFFECT]

    def to_dict(self) -> dict[str, Any]:
        scene = self.scene and self.scene.to_dict()
        return {"format_version": FORMAT_VERSION} | to_json(self._replace(scene=None)) | {"scene": scene}

    def plot(self) -> "Figure":
        """A matplotlib figure."""
        return _draw_explanation(self)

    def save(self, path: str | FilePath, overwrite: bool = False) -> None:
        """As a picture (.png, .svg or .pdf), or as .json."""
        path = local_path(path)
        check_suffix(path, EXPLANATION_SUFFIXES)
        if path.suffix.lower() == ".json":
            write_json(path, self.to_dict(), overwrite)
        else:
            save_figure(self.plot(), path, overwrite)

    def __str__(self) -> str:
        sections = [
            [self.title],
            [scene_text(self.scene._replace(paths=self.actions[0].paths))] if self.scene else [],
            ["Likeliest actions", *(f"{action.chance:8.1%}  {action.text}" for action in self.actions)],
            [self.numbers],
            self._change_lines(),
            self._attention_lines(),
            self.notes,
        ]
        return "\n\n".join(filter(None, map("\n".join, sections)))

    def _change_lines(self) -> list[str]:
        lines = []
        for change in self.largest_changes:
            value = "" if change.value_change is None else f"  value {change.value_change:+.3f}"
            lines.append(f"{change.effect:8.1%}{value}  {change.label}")
        return [CHANGES_TITLE, *lines] if lines else []

    def _attention_lines(self) -> list[str]:
        lines = []
        for layer in self.attention:
            shares = dict.fromkeys(layer.keys, 0.0)
            for key, share in zip(layer.keys, layer.weights.mean((0, 1)), strict=True):
                shares[key] += share
            largest = sorted(shares, key=shares.__getitem__, reverse=True)[:SHOWN_KEYS]
            lines.append(f"  {layer.name}: " + ", ".join(f"{key} {shares[key]:.0%}" for key in largest))
        return ["Attention, as a mean over heads and tokens", *lines] if lines else []


def _draw_board(axes: "Axes", explanation: Explanation) -> None:
    axes.set_axis_off()
    scene = explanation.scene
    if scene is None:
        return
    scene, heat = scene._replace(paths=explanation.actions[0].paths), None
    if explanation.saliency:
        effects = np.nan_to_num(np.array(explanation.saliency, float))
        full = max(effects.max(), FAINTEST_FULL_TINT)
        heat = tuple(map(tuple, (effects / full).tolist()))
        scene = scene._replace(legend={**scene.legend, "saliency": Look(f"saliency, up to {full:.0%}", "", HEAT)})
    axes.imshow(paint(scene, heat=heat), interpolation="lanczos")
    axes.set_anchor("N")


def _draw_bars(
    axes: "Axes", title: str, labels: Sequence[str], shares: Sequence[float], rows: int, colour: str
) -> None:
    places = range(len(labels))
    axes.barh(places, 1, 0.84, color=PANEL)
    axes.barh(places, shares, 0.84, color=colour, alpha=0.55)
    for place, label, share in zip(places, labels, shares, strict=True):
        axes.text(0.01, place, label, va="center")
        axes.text(0.99, place, f"{share:.1%}", va="center", ha="right")
    axes.set(title=title, xlim=(0, 1), ylim=(rows - 0.5, -0.5))
    axes.set_axis_off()


def _draw_attention(axes: "Axes", layer: AttentionLayer) -> None:
    from matplotlib.colors import LinearSegmentedColormap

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


def _draw_explanation(explanation: Explanation) -> "Figure":
    from matplotlib import rc_context
    from matplotlib.figure import Figure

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
