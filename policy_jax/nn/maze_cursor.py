"""A cursor for any maze: its features are worked out from the observation's own walls.

Arrays have cells first and games last, so that every operation is a plain vector one. The last cell stands for
everywhere off the board.
"""

import math
from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from mousehive_core.model_spec import FORECAST_MOVES, RISK_DISCOUNT, region_radii
from policy_jax.devices import fusion_barrier
from policy_jax.loops import short_scan

DIRECTIONS = np.arange(4)  # up, down, left, right; `direction ^ 1` reverses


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
    items: Bool[Array, "cells batch"]
    exposure: Float[Array, " batch"]


class MazeCursorState(NamedTuple):
    floor: Bool[Array, "cells batch"]
    forecast: Forecast
    walker: Walker


def _per_game(table: Array, *indices: Array | np.ndarray) -> Array:
    """`table[*indices, game]`, where the indices' last axis is the game."""
    return table[(*indices, np.arange(table.shape[-1]))]


def _total(terms: Iterable[Array]) -> Array:
    """A few additions, which fuse with their neighbours where a reduction would not."""
    return reduce(jnp.add, terms)


def _as_rows(cells: Bool[Array, "cells batch"]) -> UInt32[Array, "size batch"]:
    """A word for each row of the board, with a bit for each column."""
    size = math.isqrt(len(cells))
    grid = cells[:-1].reshape(size, size, -1).astype(jnp.uint32)
    return (grid << np.arange(size, dtype=np.uint32)[None, :, None]).sum(1, dtype=jnp.uint32)


def _beside(rows: UInt32[Array, "sets size batch"]) -> tuple[UInt32[Array, "sets size batch"], ...]:
    """The cells that have one of a set's on each side."""
    padded = jnp.pad(rows, ((0, 0), (1, 1), (0, 0)))
    return padded[:, :-2], padded[:, 2:], rows << 1, rows >> 1


def _ends(rows: UInt32[Array, "size batch"]) -> UInt32[Array, "size batch"]:
    """The cells of a set that have at most one neighbour in it."""
    up, down, left, right = (side[0] for side in _beside(rows[None]))
    return rows & ~(up & down | left & right | (up | down) & (left | right))


def _regions(
    floor: UInt32[Array, "size batch"], first_steps: UInt32[Array, "4 size batch"]
) -> UInt32[Array, "radii 4 size batch"]:
    """For each radius and first step, the cells within that radius to which a shortest path begins with that step."""
    radii = region_radii(len(floor))

    def grow(regions: Array, _: Array) -> tuple[Array, Array]:
        unclaimed = floor & ~reduce(or_, regions)
        return fusion_barrier(regions | reduce(or_, _beside(regions)) & unclaimed[None]), regions

    grown = short_scan(grow, first_steps & floor[None], np.arange(radii[-1]))[1]
    return jnp.stack([grown[radius - 1] for radius in radii])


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

    def _is_cell(self, cells: Int[Array, "n batch"]) -> Bool[Array, "n cells batch"]:
        return cells[:, None] == np.arange(self.rays.shape[-1])[None, :, None]

    def begin(self, observations: Float[Array, "batch state_dim"]) -> MazeCursorState:
        columns = observations.T
        places = jnp.clip(columns[self.places] + 1, 0, len(self.cell_at) - 1).astype(jnp.int32)
        cells = self.cell_at[places[:, 0], places[:, 1]]
        off_board = ((0, 1), (0, 0))
        floor = jnp.pad(columns[self.planes[0]] <= 0, off_board)
        items = jnp.pad(columns[self.planes[1]] > 0, off_board)
        wanderers = self._is_cell(cells[1:]).sum(0, dtype=jnp.float32) * floor
        zero = jnp.zeros_like(cells[0])
        walker = Walker(cells[0], zero, zero + 1, items, zero.astype(jnp.float32))
        return MazeCursorState(floor, self._forecast(floor, wanderers), walker)

    def _forecast(self, floor: Bool[Array, "cells batch"], wanderers: Float[Array, "cells batch"]) -> Forecast:
        ahead, behind, own = self.rays[1], self.rays[1, DIRECTIONS ^ 1], DIRECTIONS[:, None]
        is_open = floor[ahead] & floor[None]
        sides = _total(is_open[direction].astype(jnp.int32) << direction for direction in range(4))
        turns = jnp.moveaxis(self.turns, 0, -1)[:, :, sides]

        def after_step(values: Float[Array, "cells batch"]) -> Float[Array, "4 cells batch"]:
            return jnp.where(is_open, values[ahead], values[None])

        def later(poses: Float[Array, "heading cells batch"], _: None) -> tuple[Array, tuple[Array, Array]]:
            leaving = _total(turns[heading] * poses[heading][None] for heading in range(4))
            moved = leaving[own, behind]
            swaps = moved[DIRECTIONS ^ 1]
            return moved, (_total(poses), after_step(_total(moved)) + swaps)

        def earlier(risks: tuple[Array, Array], hazard: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
            onward, cornered = risks
            by_heading = _total(turns[:, direction] * onward[direction][None] for direction in range(4))
            onward = hazard + RISK_DISCOUNT * by_heading[own, ahead]
            return (onward, reduce(jnp.minimum, hazard + RISK_DISCOUNT * after_step(cornered))), (onward, cornered)

        came_from = is_open[DIRECTIONS ^ 1].astype(jnp.float32)  # any open side, as likely as another
        poses = came_from * (wanderers / jnp.maximum(came_from.sum(0), 1))[None]
        presence, hazard = jax.lax.scan(later, poses, length=FORECAST_MOVES)[1]
        no_risk = jnp.zeros_like(poses), jnp.zeros_like(wanderers)
        onward, cornered = jax.lax.scan(earlier, no_risk, hazard, reverse=True)[1]
        return Forecast(presence, hazard, onward, cornered)

    def _clear_steps(self, floor: Bool[Array, "cells batch"], rays: Int[Array, "n 1+repeats batch"]) -> Array:
        """How many steps along each ray meet no wall."""
        steps = np.arange(len(self.rays) - 1, dtype=np.int32)[None, :, None]
        return jnp.where(_per_game(floor, rays[:, 1:]), steps.size, steps).min(1)

    def _walk(self, cursor: MazeCursorState, walker: Walker, token: Int[Array, " batch"]) -> Walker:
        is_move, direction = self.token_direction[token] >= 0, jnp.maximum(self.token_direction[token], 0)
        moves = jnp.where(is_move, walker.repeats, 0)
        ray = self.rays[:, direction, walker.cell]
        steps = jnp.minimum(moves, self._clear_steps(cursor.floor, ray[None])[0])
        counts = np.arange(len(ray), dtype=np.int32)[:, None]
        path = _per_game(ray, jnp.minimum(counts, steps[None]))
        times = jnp.minimum(walker.moves[None] + counts, FORECAST_MOVES - 1)
        hazards = _per_game(cursor.forecast.hazard, times, direction[None], path)
        return Walker(
            cell=path[-1],
            moves=walker.moves + moves,
            repeats=self.token_repeats[token],
            items=walker.items & ~(self._is_cell(path).any(0) & is_move[None]),
            exposure=walker.exposure + jnp.where(counts < moves[None], hazards, 0).sum(0),
        )

    def follow(self, cursor: MazeCursorState, token: Int[Array, " batch"]) -> MazeCursorState:
        return cursor._replace(walker=self._walk(cursor, cursor.walker, token))

    def _region_counts(self, cursor: MazeCursorState) -> Float[Array, "4 radii 4 batch"]:
        """How much floor, how many items, loose ends of items and wanderers lie behind each first step."""
        walker = cursor.walker
        floor, items = _as_rows(cursor.floor), _as_rows(walker.items)
        sets = jnp.stack([floor, items, _ends(items), _as_rows(cursor.forecast.presence[0] > 0)])
        here = _as_rows(self._is_cell(walker.cell[None])[0])
        below, above, right, left = _beside(here[None])
        regions = _regions(floor & ~here, jnp.concatenate([above, below, left, right]))
        return jax.lax.population_count(regions[None] & sets[:, None, None]).sum(3).astype(jnp.float32)

    def features(self, cursor: MazeCursorState) -> Float[Array, "batch features"]:
        floor, forecast, walker = cursor
        here, now = walker.cell[None], jnp.minimum(walker.moves, FORECAST_MOVES - 1)[None]
        nearby, rays = self.nearby[:, walker.cell], self.rays[:, :, walker.cell].swapaxes(0, 1)
        clear = self._clear_steps(floor, rays)
        is_in_line = np.arange(len(self.rays))[None, :, None] <= clear[:, None]
        risks = (
            _per_game(forecast.presence, now, nearby),
            _per_game(forecast.hazard, now, DIRECTIONS[:, None], here),
            _per_game(forecast.onward, now, DIRECTIONS[:, None], here),
            _per_game(forecast.cornered, now, jnp.where(clear > 0, rays[:, 1], here)),
            walker.exposure[None],
        )
        items_left = walker.items.sum(0, dtype=jnp.float32)
        parts = (
            _per_game(floor, nearby),
            _per_game(walker.items, nearby),
            2 * jnp.sqrt(jnp.concatenate(risks)),
            jnp.log(self._region_counts(cursor) + 1) / 2,
            clear / 8,
            (_per_game(walker.items, rays) & is_in_line).sum(1) / 8,
            jnp.stack([walker.moves / 8, walker.repeats / 8, jnp.log(items_left + 1) / 2, 4 * items_left / len(floor)]),
        )
        return jnp.concatenate([part.reshape(-1, here.size) for part in parts], dtype=jnp.float32).T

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
