"""Sets of cells on a square grid of up to 31 a side, as a word for each row, so that a flood is a few shifts."""

from functools import reduce
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, UInt32

from policy_jax.devices import cpu_fusion_barrier, fusion_barrier
from policy_jax.randomness import below

Rows: TypeAlias = UInt32[Array, " size"]


def pack(grid: Bool[Array, "rows size"]) -> Rows:
    bits = cpu_fusion_barrier(grid).astype(jnp.uint32)  # a CPU would not vectorise the grid's making inside this sum
    return (bits << np.arange(grid.shape[1], dtype=np.uint32)[None]).sum(1, dtype=jnp.uint32)


def unpack(cells: Rows) -> Bool[Array, "size size"]:
    return cpu_fusion_barrier((cells[:, None] >> np.arange(len(cells), dtype=np.uint32)[None] & 1).astype(bool))


def only(cell: Int[Array, ""], size: int) -> Rows:
    """The set of the cell `row * size + column`."""
    bit = jnp.uint32(1) << (cell % size).astype(jnp.uint32)
    return jnp.where(np.arange(size, dtype=np.int32) == cell // size, bit, 0)


def number(one_cell: Rows) -> Int[Array, ""]:
    """The inverse of `only`."""
    size = len(one_cell)
    column = jax.lax.population_count(one_cell - 1).astype(jnp.int32)
    return jnp.where(one_cell != 0, np.arange(size, dtype=np.int32) * size + column, 0).max()


def count(cells: Rows) -> Int[Array, ""]:
    return jax.lax.population_count(cells).sum(dtype=jnp.int32)


def whole_row(size: int) -> np.uint32:
    return np.uint32(2**size - 1)


def sides(cells: Rows) -> tuple[Rows, Rows, Rows, Rows]:
    """The cells that have one of `cells` above them, below them, to their left, and to their right.

    Here, in `beside` and in `dead_ends`, the words may be narrower, and later axes may hold many sets.
    """
    padded = jnp.pad(cells, [(1, 1)] + [(0, 0)] * (cells.ndim - 1))
    return padded[:-2], padded[2:], cells << 1 & int(whole_row(len(cells))), cells >> 1


def beside(cells: Rows) -> Rows:
    return reduce(jnp.bitwise_or, sides(cells))


def spread(cells: Rows, over: Rows, steps: int) -> Rows:
    """`cells`, and whatever of `over` lies within `steps` of them."""
    for _ in range(steps):
        cells = fusion_barrier(cells | beside(cells) & over)
    return cells


def dead_ends(floor: Rows) -> Rows:
    """Floor with at most one open side."""
    up, down, left, right = sides(floor)
    return floor & ~(up & down | left & right | (up | down) & (left | right))


def junctions(floor: Rows) -> Rows:
    """Floor with at least three open sides."""
    up, down, left, right = sides(floor)
    return floor & (up & down & (left | right) | left & right & (up | down))


def first_with_cells(*choices: Rows) -> Rows:
    return cpu_fusion_barrier(reduce(lambda later, choice: jnp.where(choice.any(), choice, later), reversed(choices)))


@jax.jit  # so that it is traced once, and not for each piece
def pick(word: UInt32[Array, ""], cells: Rows) -> Rows:
    """One of the cells, uniformly; or none, if there is none."""
    order, counts = np.arange(len(cells)), jax.lax.population_count(cells).astype(jnp.int32)
    before = jnp.where(order[None] < order[:, None], counts[None], 0).sum(1, dtype=jnp.int32)
    ranks = below(word, jnp.maximum(count(cells), 1)) - before
    is_row = (ranks >= 0) & (ranks < counts)
    row, rank = jnp.where(is_row, cells, 0).max(), jnp.where(is_row, ranks, 0).max()
    # A binary search for the row's last column with no more than `rank` cells to its left.
    bit = jnp.uint32(1)
    for digit in reversed(range((len(cells) - 1).bit_length())):
        further = bit << 2**digit
        bit = jnp.where(jax.lax.population_count(row & further - 1).astype(jnp.int32) <= rank, further, bit)
    return fusion_barrier(jnp.where(is_row, cpu_fusion_barrier(bit), 0))
