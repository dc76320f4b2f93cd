"""Shows one game as text, as pixels, in a window, or as a GIF. Each game supplies a `View`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Array, Int, Key, UInt8

from mousehive_core.errors import UserError
from mousehive_core.files import atomic
from policy_jax.evaluation.rollouts import replay
from policy_jax.game import Game, State
from policy_jax.policy import Policy

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

BACKGROUND, INK = "#14171f", "#e8e6e3"
INCHES, DPI, LAST_FRAME_SECONDS = (4.8, 5.4), 90, 2


class Frame(NamedTuple):
    state: State
    action: str = ""
    note: str = ""


class View(Protocol):
    """How one game looks. States hold NumPy values."""

    fps: float

    def action_text(self, action: Int[np.ndarray, " tokens"]) -> str: ...

    def between(self, state: State, action: Int[np.ndarray, " tokens"], key: Key[Array, ""]) -> list[State]:
        """The states that an animation shows on the way through one turn."""

    def status(self, state: State) -> str: ...

    def text(self, state: State) -> str: ...

    def draw(self, axes: "Axes", state: State) -> None: ...


def choice_text(names: tuple[str, ...], action: Int[np.ndarray, "1"]) -> str:
    return names[action[0]] if 0 <= action[0] < len(names) else f"invalid action {action[0]}"


def ending_text(game: Game, state: State) -> str:
    return game.endings[game.outcome(state).ending].upper() if state.terminated else ""


def film(game: Game, view: View, policy: Policy, seed: int, index: int) -> Iterator[list[Frame]]:
    """The opening position, and then each turn's frames."""
    explain = jax.jit(policy.explain or (lambda *_: {}))
    for turn, (before, action, key, after) in enumerate(replay(game, policy, seed, index)):
        if turn == 0:
            yield [Frame(before)]
        figures = explain(policy.params, jax.tree.map(lambda leaf: leaf[None], before))
        note = "  ".join(f"{name} {value[0]:g}" for name, value in figures.items())
        yield [Frame(state, view.action_text(action), note) for state in (*view.between(before, action, key), after)]


def as_text(view: View, frame: Frame) -> str:
    return "\n".join(
        filter(None, (f"{frame.action}  {frame.note}".strip(), view.text(frame.state), view.status(frame.state)))
    )


def _paint(figure: "Figure", view: View, frame: Frame) -> None:
    axes = figure.axes[0] if figure.axes else figure.add_axes((0.03, 0.085, 0.94, 0.835))
    for artist in [*axes.images, *axes.lines, *axes.collections, *axes.patches, *axes.texts, *figure.texts]:
        artist.remove()
    axes.set_axis_off()
    view.draw(axes, frame.state)
    for height, words, size in ((0.955, view.status(frame.state), 9), (0.05, frame.action, 8), (0.018, frame.note, 8)):
        figure.text(0.5, height, words, color=INK, family="monospace", size=size, ha="center", va="center")


def _new_canvas() -> "FigureCanvasAgg":
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    return FigureCanvasAgg(Figure(INCHES, DPI, facecolor=BACKGROUND))


def as_pixels(view: View, frame: Frame, canvas: "FigureCanvasAgg | None" = None) -> UInt8[np.ndarray, "height width 3"]:
    """The frame in RGB. Frames of one view are quicker to draw on one canvas."""
    canvas = canvas or _new_canvas()
    _paint(canvas.figure, view, frame)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()


def save_gif(view: View, frames: list[Frame], path: Path, fps: float, overwrite: bool = False) -> None:
    from PIL import Image

    canvas = _new_canvas()

    def picture(frame: Frame) -> Image.Image:
        return Image.fromarray(as_pixels(view, frame, canvas)).quantize(128, Image.Quantize.FASTOCTREE)

    milliseconds = [1000 / fps] * (len(frames) - 1) + [1000 * LAST_FRAME_SECONDS]
    with atomic(path, overwrite) as draft:
        rest = map(picture, frames[1:])
        picture(frames[0]).save(draft, "GIF", save_all=True, append_images=rest, duration=milliseconds, loop=0)


def show_window(view: View, frames: list[Frame], fps: float) -> None:
    from matplotlib import pyplot

    figure = pyplot.figure("mousehive", INCHES, facecolor=BACKGROUND)
    if figure.canvas.required_interactive_framework is None:
        raise UserError("matplotlib cannot open a window here (no display, or no Tk or Qt): use --gif FILE")
    for frame in frames:
        if not pyplot.fignum_exists("mousehive"):
            return
        _paint(figure, view, frame)
        pyplot.pause(1 / fps)
    pyplot.show()
