"""A game's frames as a GIF, or in a window."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from mousehive_core.errors import UserError
from mousehive_core.files import atomic
from policy_jax.render.picture import BACKGROUND, paint, slide
from policy_jax.render.viewing import Frame, View, frame_pixels

SLIDE_MILLISECONDS, MOST_SLIDES, LAST_FRAME_MILLISECONDS = 60, 3, 2000
MOST_PICTURES = 1000  # Pillow holds a whole GIF in memory, so a long game slides less
PALETTE_SAMPLES, WINDOW_DPI = 4, 100


def _durations(frames: int, fps: float) -> tuple[int, list[float]]:
    """How many pictures slide the pieces from one frame to the next, and how long every picture is shown."""
    period = 1000 / fps
    slides = max(min(int(period // SLIDE_MILLISECONDS) - 1, MOST_SLIDES, MOST_PICTURES // frames - 1), 0)
    each_frame = [period - slides * SLIDE_MILLISECONDS] + [SLIDE_MILLISECONDS] * slides
    return slides, each_frame * (frames - 1) + [LAST_FRAME_MILLISECONDS]


def _pictures(view: View, frames: list[Frame], slides: int) -> Iterator[Image.Image]:
    before = None
    for frame in frames:
        scene = frame.scene(view)
        if before is not None:
            for step in range(1, slides + 1):
                yield paint(slide(before, scene, step / (slides + 1)), [frame.caption])
        yield paint(scene, [frame.caption])
        before = scene


def save_gif(view: View, frames: list[Frame], path: Path, fps: float, overwrite: bool = False) -> None:
    # With one palette for all, nothing flickers, and a picture stores only what changed.
    chosen = np.linspace(0, len(frames) - 1, PALETTE_SAMPLES, dtype=int)
    samples = np.concatenate([frame_pixels(view, frames[index]) for index in chosen])
    palette = Image.fromarray(samples).quantize(255, Image.Quantize.MEDIANCUT)
    slides, milliseconds = _durations(len(frames), fps)
    first, *rest = (p.quantize(palette=palette, dither=Image.Dither.NONE) for p in _pictures(view, frames, slides))
    with atomic(path, overwrite) as draft:
        first.save(draft, "GIF", save_all=True, append_images=rest, duration=milliseconds, loop=0)


def show_window(view: View, frames: list[Frame], fps: float) -> None:
    from matplotlib import pyplot

    first = frame_pixels(view, frames[0])
    height, width, _ = first.shape
    figure = pyplot.figure("mousehive", (width / WINDOW_DPI, height / WINDOW_DPI), WINDOW_DPI, facecolor=BACKGROUND)
    if figure.canvas.required_interactive_framework is None:
        raise UserError("matplotlib cannot open a window here (no display, or no Tk or Qt): use --gif FILE")
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    shown = axes.imshow(first)
    for frame in frames:
        if not pyplot.fignum_exists("mousehive"):
            return
        shown.set_data(frame_pixels(view, frame))
        pyplot.pause(1 / fps)
    pyplot.show()
