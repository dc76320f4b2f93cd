"""A maze as plain arrays, which is what generators and mutators return."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from jaxtyping import Array, Bool, Int, Key


class Layout(NamedTuple):
    """A square maze. A cell is `row * size + column`. Its size and counts are its shapes, and so are static.

    Attributes:
        mouse: its start.
        cats: their starts.
        moving_cheese: for each, the cells on which it may start.
        kind: which of its source's kinds of maze this is, for reports.
    """

    floor: Bool[Array, "size size"]
    mouse: Int[Array, ""]
    cats: Int[Array, " cats"]
    still_cheese: Bool[Array, "size size"]
    moving_cheese: Bool[Array, "moving_cheeses size size"]
    kind: Int[Array, ""] | int = 0


Generator: TypeAlias = Callable[[Key[Array, ""]], Layout]
