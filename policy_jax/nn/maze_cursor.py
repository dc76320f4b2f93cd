"""A cursor for any maze: its features are worked out from the observation's own walls.

Arrays have games last, so that every operation is a plain vector one, and a step over the board is a shift. A set of
cells is a word for each row, as in `grid.rows`. The cell after the last stands for everywhere off the board.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial, reduce
from itertools import pairwise
from operator import or_
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree, Shaped, UInt

from mousehive_core.model_spec import FORECAST_MOVES, RISK_DISCOUNT, region_radii
from policy_jax.devices import by_platform, cpu_fusion_barrier, fusion_barrier, unrolls
from policy_jax.grid.rows import beside, dead_ends, sides
from policy_jax.loops import short_scan

STEPS = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])  # up, down, left, right; `direction ^ 1` reverses
DIRECTIONS = range(4)
ODDS = 12  # a fair choice among up to four ways has its chances in twelfths, which fit a byte
# A shift cannot be made in place, so a loop whose rounds were one step would copy the board in each.
MOVES_PER_ROUND, RINGS_PER_ROUND = 3, 2

Cells: TypeAlias = UInt[Array, "size batch"]


class Forecast(NamedTuple):
    """The risk from wanderers whose headings are unknown, for each move of the action to come.

    Attributes:
        presence: how many are expected on a cell before the move.
        hazard: how many a step from a cell is expected to meet.
        onward: the same, summed over that step and those of a walk that goes on as a wanderer would.
        cornered: the least such sum over all walks from a cell, after the move.
    """

    presence: Float[Array, "moves cells batch"]
    hazard: Float[Array, "moves 4 cells batch"]
    onward: Float[Array, "moves 4 cells batch"]
    cornered: Float[Array, "moves cells batch"]


class Walker(NamedTuple):
    """Where the tokens so far lead.

    Attributes:
        repeats: how many moves the next direction token makes.
        exposure: the sum of `hazard` along the way.
    """

    cell: Int[Array, " batch"]
    moves: Int[Array, " batch"]
    repeats: Int[Array, " batch"]
    items: Cells
    exposure: Float[Array, " batch"]


class MazeCursorState(NamedTuple):
    floor: Cells
    wanderers: Cells
    forecast: Forecast
    walker: Walker


def _total(terms: Iterable[Array]) -> Array:
    """A few additions, which fuse with their neighbours where a reduction would not."""
    return reduce(jnp.add, terms)


def _ahead(grids: Iterable[Shaped[Array, "size size batch"]], steps: np.ndarray = STEPS) -> Shaped[Array, "4 ..."]:
    """For each step and each cell of that step's grid, what lies there; 0 off the board."""
    grids = cpu_fusion_barrier(list(grids))  # a CPU would vectorise neither what feeds the stack nor what reads it
    shifted = [
        jax.lax.pad(grid, np.zeros((), grid.dtype), [(-down, down, 0), (-right, right, 0), (0, 0, 0)])
        for grid, (down, right) in zip(grids, steps.tolist(), strict=True)
    ]
    return cpu_fusion_barrier(jnp.stack(shifted))


def _word(size: int) -> np.dtype:
    """The narrowest type that holds a row."""
    return np.min_scalar_type(2**size - 1)


def _pack(grid: Bool[Array, "rows size batch"]) -> UInt[Array, "rows batch"]:
    word = _word(grid.shape[1])
    return (grid.astype(word) << np.arange(grid.shape[1], dtype=word)[None, :, None]).sum(1, dtype=word)


def _set_of(cells: Int[Array, "n batch"], size: int) -> Cells:
    rows, columns = jnp.divmod(cells[:, None].astype(jnp.uint32), size)
    bits = (rows == np.arange(size)[None, :, None]).astype(_word(size)) << columns.astype(_word(size))
    return jnp.bitwise_or.reduce(bits, axis=0)


def _per_game(table: Array, *indices: Array | np.ndarray) -> Array:
    """`table[*indices, game]`, where the indices' last axis is the game; 0 off the board."""
    places = jnp.ravel_multi_index(indices, table.shape[:-1], mode="clip")
    found = jnp.take_along_axis(jax.lax.collapse(table, 0, -1), jax.lax.collapse(places, 0, -1), 0, mode="clip")
    return jnp.where(indices[-1] < table.shape[-2], found.reshape(places.shape), 0)


def _contains(members: Cells, cells: Int[Array, "... batch"]) -> Bool[Array, "... batch"]:
    rows, columns = jnp.divmod(cells.astype(jnp.uint32), len(members))
    return _per_game(members, rows.astype(jnp.int32)) >> columns & 1 == 1


def _count(members: UInt[Array, "size ..."]) -> Float[Array, "..."]:
    return jax.lax.population_count(members).sum(0, dtype=members.dtype).astype(jnp.float32)


def _regions(floor: Cells, here: Cells) -> UInt[Array, "size radii 4 batch"]:
    """For each radius and first step, the cells within that radius to which a shortest path begins with that step."""
    floor = (floor & ~here)[:, None]

    @jax.jit
    def grow(_: Array, regions: UInt[Array, "size 4 batch"]) -> UInt[Array, "size 4 batch"]:
        unclaimed = floor & ~reduce(or_, jnp.split(regions, 4, 1))
        return fusion_barrier(regions | beside(regions) & unclaimed)

    below, above, right, left = sides(here)
    grown = [jnp.stack([above, below, left, right], 1) & floor]
    for inner, outer in pairwise((1, *region_radii(len(floor)))):
        grown.append(jax.lax.fori_loop(inner, outer, grow, grown[-1], unroll=unrolls() or RINGS_PER_ROUND))
    return jnp.stack(grown[1:], 1)


def _region_counts(cursor: MazeCursorState) -> Float[Array, "4 radii 4 batch"]:
    """How much floor, how many items, loose ends of items and wanderers lie behind each first step."""
    floor, items = cursor.floor, cursor.walker.items
    sets = cpu_fusion_barrier(jnp.stack([floor, items, dead_ends(items), cursor.wanderers], 1))
    regions = _regions(floor, _set_of(cursor.walker.cell[None], len(floor)))
    return cpu_fusion_barrier(_count(sets[:, :, None, None] & regions[:, None]))


def _each_move(step: Callable, carry: PyTree, inputs: PyTree, reverse: bool = False) -> PyTree:
    scan = partial(jax.lax.scan, step, carry, inputs, FORECAST_MOVES, reverse)
    return by_platform(cpu=scan, accelerator=partial(scan, unroll=MOVES_PER_ROUND))[1]


def _forecast(
    floor: Bool[Array, "size size batch"], wanderers: Float[Array, "size size batch"], turns: Float[Array, "16 4 4"]
) -> Forecast:
    is_open = floor[None] & _ahead([floor] * 4)
    exits = _total(is_open[way].astype(jnp.uint8) << way for way in DIRECTIONS)
    odds = jnp.round(ODDS * turns).astype(jnp.uint8).transpose(1, 2, 0)[:, :, exits]  # every move reads these again

    def after_step(values: Float[Array, "size size batch"]) -> Float[Array, "4 size size batch"]:
        return jnp.where(is_open, _ahead([values] * 4), values[None])

    def later(poses: Float[Array, "heading size size batch"], _: None) -> tuple[Array, tuple[Array, Array]]:
        leaving = [_total(odds[heading, way] * poses[heading] for heading in DIRECTIONS) / ODDS for way in DIRECTIONS]
        moved = fusion_barrier(_ahead(leaving, -STEPS))
        swaps = jnp.stack([moved[way ^ 1] for way in DIRECTIONS])
        return moved, (_total(poses), after_step(_total(moved)) + swaps)

    def earlier(risks: tuple[Array, Array], hazard: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        onward, cornered = risks
        arrived = [_total(odds[heading, way] * onward[way] for way in DIRECTIONS) / ODDS for heading in DIRECTIONS]
        onward = hazard + RISK_DISCOUNT * _ahead(arrived)
        safest = reduce(jnp.minimum, hazard + RISK_DISCOUNT * after_step(cornered))
        onward, safest = fusion_barrier((onward, safest))
        return (onward, safest), (onward, cornered)

    each = wanderers / jnp.maximum(jax.lax.population_count(exits), 1)  # it came from any open side
    poses = jnp.stack([each * is_open[heading ^ 1] for heading in DIRECTIONS])
    presence, hazard = _each_move(later, poses, None)
    no_risk = jnp.zeros_like(poses), jnp.zeros_like(wanderers)
    risks = presence, hazard, *_each_move(earlier, no_risk, hazard, reverse=True)
    return Forecast(*(jax.lax.collapse(risk, -3, -1) for risk in risks))


class MazeTables(NamedTuple):
    """Tokens move a walker over a square board, among items and wanderers. The tables depend on its size alone.

    Attributes:
        places: the observation indices of the walker's row and column, then of each wanderer's.
        cell_at: the cell at each row and column, both counted from -1.
        planes: the observation index that is positive where a cell has a wall, and the one where it has an item.
        token_direction: the direction that a token walks in, or -1.
        token_repeats: the `repeats` that a token leaves for the next one.
        rays: the cell after each number of moves in a direction, walls aside.
        nearby: the cells of a square around each cell.
        turns: for a wanderer's open sides, a bit each, and its heading: the chance of each direction.
    """

    places: Int[Array, "1+wanderers 2"]
    cell_at: Int[Array, "rows columns"]
    planes: Int[Array, "2 cells-1"]
    token_direction: Int[Array, " vocabulary"]
    token_repeats: Int[Array, " vocabulary"]
    rays: Int[Array, "1+repeats 4 cells"]
    nearby: Int[Array, "square cells"]
    turns: Float[Array, "16 4 4"]

    @property
    def _size(self) -> int:
        return math.isqrt(self.planes.shape[1])

    def begin(self, observations: Float[Array, "batch state_dim"]) -> MazeCursorState:
        columns, size = observations.T, self._size
        places = jnp.clip(columns[self.places] + 1, 0, size).astype(jnp.int32)
        cells = self.cell_at[places[:, 0], places[:, 1]]
        walls, items = (columns > 0)[self.planes.reshape(2, size, size)]
        is_there = cells[1:, None, None] == np.arange(size * size).reshape(1, size, size, 1)
        wanderers = _total(is_there.astype(jnp.float32)) * ~walls
        zero = jnp.zeros_like(cells[0])
        walker = Walker(cells[0], zero, zero + 1, _pack(items), zero.astype(jnp.float32))
        return MazeCursorState(_pack(~walls), _pack(wanderers > 0), _forecast(~walls, wanderers, self.turns), walker)

    def _clear_steps(self, floor: Cells, rays: Int[Array, "n 1+repeats batch"]) -> Int[Array, "n batch"]:
        """How many steps along each ray meet no wall."""
        steps = np.arange(len(self.rays) - 1, dtype=np.int32)[None, :, None]
        return jnp.where(_contains(floor, rays[:, 1:]), steps.size, steps).min(1)

    def _walk(self, cursor: MazeCursorState, walker: Walker, token: Int[Array, " batch"]) -> Walker:
        is_move, direction = self.token_direction[token] >= 0, jnp.maximum(self.token_direction[token], 0)
        moves = jnp.where(is_move, walker.repeats, 0)
        steps = jnp.minimum(moves, self._clear_steps(cursor.floor, self.rays[None, :, direction, walker.cell])[0])
        counts = np.arange(len(self.rays), dtype=np.int32)[:, None]
        path = self.rays[jnp.minimum(counts, steps[None]), direction[None], walker.cell[None]]
        times = jnp.minimum(walker.moves[None] + counts, FORECAST_MOVES - 1)
        hazards = _per_game(cursor.forecast.hazard, times, direction[None], path)
        return Walker(
            cell=path[-1],
            moves=walker.moves + moves,
            repeats=self.token_repeats[token],
            items=walker.items & ~jnp.where(is_move[None], _set_of(path, self._size), 0),
            exposure=walker.exposure + jnp.where(counts < moves[None], hazards, 0).sum(0),
        )

    def follow(self, cursor: MazeCursorState, token: Int[Array, " batch"]) -> MazeCursorState:
        return cursor._replace(walker=self._walk(cursor, cursor.walker, token))

    def features(self, cursor: MazeCursorState) -> Float[Array, "batch features"]:
        floor, _, forecast, walker = cursor
        here, now = walker.cell[None], jnp.minimum(walker.moves, FORECAST_MOVES - 1)[None]
        nearby, rays = self.nearby[:, walker.cell], self.rays[:, :, walker.cell].swapaxes(0, 1)
        clear, ways = self._clear_steps(floor, rays), np.array(DIRECTIONS)[:, None]
        is_in_line = np.arange(len(self.rays))[None, :, None] <= clear[:, None]
        risks = (
            _per_game(forecast.presence, now, nearby),
            _per_game(forecast.hazard, now, ways, here),
            _per_game(forecast.onward, now, ways, here),
            _per_game(forecast.cornered, now, jnp.where(clear > 0, rays[:, 1], here)),
            walker.exposure[None],
        )
        items_left, cells = _count(walker.items), self.rays.shape[-1]
        parts = (
            _contains(floor, nearby),
            _contains(walker.items, nearby),
            2 * jnp.sqrt(jnp.concatenate(risks)),
            jnp.log(_region_counts(cursor) + 1) / 2,
            clear / 8,
            (_contains(walker.items, rays) & is_in_line).sum(1) / 8,
            jnp.stack([walker.moves / 8, walker.repeats / 8, jnp.log(items_left + 1) / 2, 4 * items_left / cells]),
        )
        features = jnp.concatenate([part.reshape(-1, here.size) for part in parts], dtype=jnp.float32)
        return features.T

    def features_along(
        self, cursor: MazeCursorState, prefix: Int[Array, "batch tokens"]
    ) -> tuple[Float[Array, "batch 1+tokens features"], MazeCursorState]:
        """The features at the start and after each token, and where the last token leaves the cursor."""

        def walk(walker: Walker, token: Int[Array, " batch"]) -> tuple[Walker, Walker]:
            return self._walk(cursor, walker, token), walker

        last, earlier = short_scan(walk, cursor.walker, prefix.T)
        walkers = jax.tree.map(lambda rows, row: jnp.concatenate([rows, row[None]]), earlier, last)
        features = jax.vmap(lambda walker: self.features(cursor._replace(walker=walker)), out_axes=1)(walkers)
        return features, cursor._replace(walker=last)
