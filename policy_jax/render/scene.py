"""What a state looks like, as plain data that the terminal, a picture and the page can all draw."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

Place: TypeAlias = tuple[int, int]
"""A cell's row and column, from the top left."""


class Shape(NamedTuple):
    """A patch of colour in a cell of side 1, with x to the right and y down. An ellipse's points are centre, radii."""

    kind: Literal["ellipse", "polygon"]
    points: tuple[tuple[float, float], ...]
    colour: str


def ellipse(colour: str, x: float, y: float, x_radius: float, y_radius: float | None = None) -> Shape:
    return Shape("ellipse", ((x, y), (x_radius, y_radius or x_radius)), colour)


def polygon(colour: str, *points: tuple[float, float]) -> Shape:
    return Shape("polygon", points, colour)


def pair(shape: Shape) -> tuple[Shape, Shape]:
    """A shape and its mirror image, such as two ears."""
    flipped = tuple((round(1 - x, 4), y) for x, y in shape.points)
    points = flipped if shape.kind == "polygon" else (flipped[0], shape.points[1])
    return shape, shape._replace(points=points)


class Look(NamedTuple):
    """An entry of the legend: how one kind of cell, piece, path or bar is drawn.

    Attributes:
        name: what the legend calls it; with none, it is left out.
        symbol: one character, for the terminal.
        colour: as `#rrggbb`, on a dark background.
        light: the colour on a light background, if that differs.
        shapes: a piece's picture, from the bottom up. A piece without any is a disc of its colour.
        hidden_as: for a kind of cell that only a watcher can tell, the key of the look that the player sees.
    """

    name: str
    symbol: str
    colour: str
    light: str | None = None
    shapes: tuple[Shape, ...] = ()
    hidden_as: str | None = None


class Piece(NamedTuple):
    """Something on the board.

    Attributes:
        id: the same throughout a game, so that an animation can slide it.
        label: a short badge, such as its health.
        hidden: the player cannot see it. A watcher sees it faintly.
    """

    id: str
    look: str
    row: float
    column: float
    label: str = ""
    hidden: bool = False


class Path(NamedTuple):
    """An arrow through some cells. One cell alone means staying there."""

    look: str
    cells: tuple[Place, ...]


class Bar(NamedTuple):
    id: str
    look: str
    label: str
    value: int
    maximum: int


class Scene(NamedTuple):
    """One state. Every `look`, and every one of `cells`, is a key of `legend`.

    Attributes:
        pieces: from the bottom of a pile to the top.
        status: labels and their values.
        banner: news, such as how the game ended.
    """

    legend: Mapping[str, Look]
    cells: tuple[tuple[str, ...], ...] = ()
    pieces: tuple[Piece, ...] = ()
    paths: tuple[Path, ...] = ()
    bars: tuple[Bar, ...] = ()
    status: tuple[tuple[str, str], ...] = ()
    banner: str = ""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.cells), len(self.cells[0]) if self.cells else 0

    @property
    def status_line(self) -> str:
        return "  ".join(f"{label} {value}" for label, value in self.status)

    def as_seen(self) -> "Scene":
        """Without what only a watcher may see."""
        cells = tuple(tuple(self.legend[look].hidden_as or look for look in row) for row in self.cells)
        return self._replace(cells=cells, pieces=tuple(piece for piece in self.pieces if not piece.hidden))

    def to_dict(self) -> dict[str, Any]:
        legend = {key: look._replace(light=look.light or look.colour) for key, look in self.legend.items()}
        return to_json(self._replace(legend=legend))


def as_cells(looks: np.ndarray) -> tuple[tuple[str, ...], ...]:
    return tuple(map(tuple, looks.tolist()))


def to_json(value: Any) -> Any:
    """Named tuples as dicts, and other tuples as lists."""
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_json(item) for item in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
