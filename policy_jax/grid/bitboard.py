"""Sets of cells as a few words, so that a batch of look-ups is vector arithmetic."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, UInt, UInt32

from policy_jax.batching import with_rank
from policy_jax.loops import loop_while

Bitboard: TypeAlias = tuple[UInt32[Array, "..."], ...]
WORD_BITS = 32
BIT_PLACES = np.arange(WORD_BITS, dtype=np.uint32)


def pack(cells: Bool[ArrayLike, " cells"]) -> Bitboard:
    flat = jnp.ravel(cells)
    bits = jnp.pad(flat, (0, -flat.size % WORD_BITS)).reshape(-1, WORD_BITS)
    return tuple((bits.astype(jnp.uint32) << BIT_PLACES[None]).sum(-1, dtype=jnp.uint32))


def pack_table(rows: Bool[np.ndarray, "rows cells"]) -> tuple[UInt32[np.ndarray, " rows"], ...]:
    """A set for each row, as constants."""
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % WORD_BITS)))
    return tuple(np.packbits(padded, 1, "little").view("<u4").T)


def unpack(board: Bitboard, cells: int) -> Bool[Array, "... cells"]:
    words = jnp.stack(board, -1)
    bits = (words[..., None] >> with_rank(BIT_PLACES, words.ndim + 1)) & 1
    return bits.reshape(*words.shape[:-1], -1)[..., :cells].astype(bool)


def unpack_on_host(board: Bitboard, cells: int) -> Bool[np.ndarray, " cells"]:
    return np.unpackbits(np.array(board, "<u4").view(np.uint8), count=cells, bitorder="little").astype(bool)


def only(cell: Int[ArrayLike, "..."], words: int) -> Bitboard:
    """The set of one cell; empty for a cell that the words do not reach."""
    index = jnp.asarray(cell).astype(jnp.uint32)
    # XLA defines a shift by 32 or more as 0, which leaves the bit in just one word.
    return tuple(jnp.uint32(1) << (index - word * WORD_BITS) for word in range(words))


def contains(board: Bitboard, cell: Int[ArrayLike, "..."]) -> Bool[Array, "..."]:
    return ~is_empty(both(board, only(cell, len(board))))


def _pick(pieces: Sequence[Array], index: UInt[Array, "..."], count: int = 1) -> list[Array]:
    """`count` pieces from `index` on, by selecting, since a gather is not vectorised. Past the end, any."""
    for digit in reversed(range((len(pieces) - 1).bit_length())):
        skip = 1 << digit
        skips = index & skip != 0
        pieces = [
            jnp.where(skips, pieces[first + skip], piece) if first + skip < len(pieces) else piece
            for first, piece in enumerate(pieces[: skip + count - 1])
        ]
    return list(pieces)


def window(board: Bitboard, cell: UInt[Array, "..."], before: int = 0) -> UInt32[Array, "..."]:
    """The 32 bits from `cell - before` on. Those just outside the board are 0."""
    start, zero = cell.astype(jnp.uint32) + (WORD_BITS - before), jnp.uint32(0)
    shift = start % WORD_BITS
    lower, upper = _pick((zero, *board, zero), start // WORD_BITS, 2)
    return lower >> shift | upper << 1 << (WORD_BITS - 1 - shift)


def bit(board: Bitboard, cell: UInt[Array, "..."]) -> Bool[Array, "..."]:
    """As `contains`, and faster where the cell is not a constant. Past the last word, the result means nothing.

    The board is cut into pieces of the cell's own type, so that a vector holds as many games as it can.
    """
    width = 8 * cell.dtype.itemsize
    pieces = [(word >> shift).astype(cell.dtype) for word in board for shift in range(0, WORD_BITS, width)]
    return _pick(pieces, cell // width)[0] >> cell % width & 1 == 1


def without(board: Bitboard, cell: Int[ArrayLike, "..."]) -> Bitboard:
    return tuple(word & ~mask for word, mask in zip(board, only(cell, len(board)), strict=True))


def both(first: Bitboard, second: Bitboard) -> Bitboard:
    return tuple(a & b for a, b in zip(first, second, strict=True))


def is_empty(board: Bitboard) -> Bool[Array, "..."]:
    return reduce(or_, board) == 0


def count(board: Bitboard) -> Int[Array, "..."]:
    return reduce(jnp.add, map(jax.lax.population_count, board)).astype(jnp.int32)


def _shifted(board: Bitboard, by: int) -> Bitboard:
    """Adds `by`, which is less than a word either way, to every cell."""
    zero = (jnp.zeros_like(board[0]),)
    if by > 0:
        return tuple(word << by | lower >> WORD_BITS - by for word, lower in zip(board, zero + board, strict=False))
    return tuple(word >> -by | upper << WORD_BITS + by for word, upper in zip(board, board[1:] + zero, strict=True))


def longest_path(size: int) -> int:
    """A bound on the steps between two cells, since a shortest path has at most three cells of any 2x2 block."""
    return 3 * (-(-size // 2)) ** 2


def path_lengths(floor: Bitboard, start: Int[Array, ""], size: int) -> UInt[Array, " size*size"]:
    """Fewest steps from `start` over the floor of a square grid; 0 where it cannot be reached."""
    columns = np.arange(size * size) % size
    longest = longest_path(size)
    places, dtype = longest.bit_length(), np.min_scalar_type(longest)
    has_right, has_left = pack(columns < size - 1), pack(columns > 0)

    def spread(carry: tuple) -> tuple:
        steps, frontier, unseen, digits = carry
        edge = tuple(frontier)
        sideways = _shifted(both(edge, has_right), 1), _shifted(both(edge, has_left), -1)
        frontier = unseen & reduce(or_, map(jnp.stack, (*sideways, _shifted(edge, size), _shifted(edge, -size))))
        # Distances are kept as a set for each binary digit, and unpacked only at the end.
        digits |= frontier[None] * ((steps + 1) >> np.arange(places, dtype=np.uint32)[:, None] & 1)
        return steps + 1, frontier, unseen & ~frontier, digits

    first = jnp.stack(only(start, len(floor)))
    carry: tuple = jnp.uint32(0), first, jnp.stack(floor) & ~first, jnp.zeros((places, len(floor)), jnp.uint32)
    digits = loop_while(lambda carry: carry[1].any(), spread, carry, longest)[-1]
    return reduce(or_, (unpack(tuple(digits[i]), size * size).astype(dtype) << i for i in range(places)))
