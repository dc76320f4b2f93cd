"""Where the moving cheeses start."""

from itertools import accumulate

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int, UInt32

from policy_jax.randomness import below, stream


def _locate(weights: Int[Array, " places"], index: Int[Array, ""]) -> tuple[Int[Array, ""], Int[Array, ""]]:
    """With `weights[place]` items in each place: the place of item `index`, and its index within that place."""
    place, before = jnp.int32(0), jnp.int32(0)
    for total in accumulate(weights.astype(jnp.int32)):
        place, before = place + (total <= index), jnp.where(total <= index, total, before)
    return place, index - before


def _row_counts(cells: Bool[Array, "size size"]) -> Int[Array, " size"]:
    return cells.sum(1, dtype=jnp.int32)


def _nth(
    cells: Bool[Array, "size size"], index: Int[Array, ""], skipped_row: Int[ArrayLike, ""] = -1
) -> Int[Array, ""]:
    """In row order; -1 if there are too few."""
    row, within = _locate(jnp.where(jnp.arange(len(cells)) == skipped_row, 0, _row_counts(cells)), index)
    return jnp.where(row < len(cells), row * len(cells) + _locate(cells[row], within)[0], -1)


def _any(cells: Bool[Array, "size size"], word: UInt32[Array, ""]) -> Int[Array, ""]:
    return _nth(cells, below(word, jnp.maximum(cells.sum(), 1)))


def _pair(first: Bool[Array, "size size"], second: Bool[Array, "size size"], word: UInt32[Array, ""]) -> list[Array]:
    """One of the pairs of cells in different rows. If there is none, only the first cheese gets a cell."""
    size = len(first)
    partners = _row_counts(second).sum(dtype=jnp.int32) - _row_counts(second)  # of a first cheese, by its row
    has_pair = (_row_counts(first) * partners).any()
    choices = jnp.where(has_pair, partners, 1)
    pairs = _row_counts(first) * choices
    row, within = _locate(pairs, below(word, jnp.maximum(pairs.sum(), 1)))
    in_row, partner = jnp.divmod(within, jnp.maximum(choices[row], 1))
    cell = jnp.where(row < size, row * size + _locate(first[row], in_row)[0], -1)
    return [cell, _nth(second, partner, skipped_row=row)]


def moving_cheese_cells(allowed: Bool[Array, "cheeses size size"], word: UInt32[Array, ""]) -> list[Int[Array, ""]]:
    """A uniform draw: the first two in different rows, and the rest on any free cell. -1 for one that has no cell."""
    cells = _pair(allowed[0], allowed[1], word) if len(allowed) >= 2 else []
    numbers = jnp.arange(allowed.shape[1] ** 2).reshape(allowed.shape[1:])
    for index in range(len(cells), len(allowed)):
        free = allowed[index]
        for taken in cells:
            free &= numbers != taken
        cells.append(_any(free, stream(word, 1 + index)))
    return cells
