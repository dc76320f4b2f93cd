"""A picture of many mazes."""

from collections.abc import Sequence
from pathlib import Path

from mouse_jax.layout import Layout
from mouse_jax.render import layout_scene
from mousehive_core.files import atomic
from policy_jax.render.picture import paint_gallery


def save_gallery(path: Path, layouts: Sequence[Layout], titles: Sequence[str], columns: int) -> None:
    """Draws the mazes row by row, each under its title, and replaces `path`."""
    picture = paint_gallery(list(map(layout_scene, layouts)), titles, columns)
    with atomic(path, overwrite=True) as draft:
        picture.save(draft)
