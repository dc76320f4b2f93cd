"""A maze as plain arrays, which is what generators and mutators return."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Key

from mousehive_core.errors import UserError

MIN_SIZE, MAX_SIZE, MAX_CATS, MAX_MOVING_CHEESES = 5, 21, 6, 5


class Layout(NamedTuple):
    """A square maze. A cell is `row * size + column`. Its size and counts are its shapes, and so are static.

    Attributes:
        mouse: its start.
        cats: their starts; -1 for a cat that is absent.
        moving_cheese: for each, the cells on which it may start; none for a cheese that is absent.
        kind: which of its source's kinds of maze this is, for reports.
    """

    floor: Bool[Array, "size size"]
    mouse: Int[Array, ""]
    cats: Int[Array, " cats"]
    still_cheese: Bool[Array, "size size"]
    moving_cheese: Bool[Array, "moving_cheeses size size"]
    kind: Int[Array, ""] | int = 0

    @staticmethod
    def stack(layouts: Sequence["Layout"]) -> "Layout":
        """Layouts of one shape along a first axis, in NumPy. Each is a kind of its own."""
        numbered = (layout._replace(kind=number) for number, layout in enumerate(layouts))
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *numbered)
        return stacked._replace(kind=stacked.kind.astype(np.int32))

    @property
    def size(self) -> int:
        return self.floor.shape[-1]

    def padded(self, size: int, cats: int = 0, moving_cheeses: int = 0) -> "Layout":
        """With walls added below and to the right, and absent wanderers up to these counts. NumPy arrays stay so."""
        xp: Any = jnp if any(isinstance(leaf, jax.Array) for leaf in self) else np
        walls = [(0, size - self.size)] * 2

        def moved(cell: Array) -> Array:
            return xp.where(cell < 0, -1, cell // self.size * size + cell % self.size).astype(np.int32)

        more_cats, more_cheeses = max(cats - len(self.cats), 0), max(moving_cheeses - len(self.moving_cheese), 0)
        return Layout(
            floor=xp.pad(self.floor, walls),
            mouse=moved(xp.asarray(self.mouse).astype(np.int32)),
            cats=xp.pad(moved(self.cats.astype(np.int32)), (0, more_cats), constant_values=-1),
            still_cheese=xp.pad(self.still_cheese, walls),
            moving_cheese=xp.pad(self.moving_cheese, [(0, more_cheeses), *walls]),
            kind=self.kind,
        )


def check_layout(layout: Any, what: str = "a layout") -> None:
    """Reads only shapes and types, so it works while tracing."""
    if not isinstance(layout, Layout):
        raise UserError(f"{what} must be a mouse_jax.Layout, such as a Maze's `layout`, not {type(layout).__name__}")
    size = (*np.shape(layout.floor), 0)[0]
    cats, cheeses = ((*np.shape(leaf), 0)[0] for leaf in (layout.cats, layout.moving_cheese))
    shapes = (size, size), (), (cats,), (size, size), (cheeses, size, size), ()
    for name, leaf, shape in zip(Layout._fields, layout, shapes, strict=True):
        is_grid = len(shape) > 1
        found = np.dtype(getattr(leaf, "dtype", type(leaf)))
        if np.shape(leaf) != shape or (found.kind not in ("b" if is_grid else "iu") and shape != (0,)):
            wanted = f"{'bool' if is_grid else 'int'}{list(shape)}"
            raise UserError(f"in {what}, {name} must be an array of {wanted}, not {found}{list(np.shape(leaf))}")
    if not (MIN_SIZE <= size <= MAX_SIZE and cats <= MAX_CATS and cheeses <= MAX_MOVING_CHEESES):
        raise UserError(
            f"{what} has size {size}, {cats} cats and {cheeses} moving cheeses, "
            f"but the limits are {MIN_SIZE} to {MAX_SIZE}, {MAX_CATS} and {MAX_MOVING_CHEESES}"
        )


Generator: TypeAlias = Callable[[Key[Array, ""]], Layout]
