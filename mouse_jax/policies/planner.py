"""A planner that samples cat futures, then finds the best walk to every cell at every move.

A set of futures is one word, a bit each, so testing a walk against all of them is a single AND.
Arrays are indexed by floor cell and then by game, so every operation is a plain vector one.
"""

from functools import cache, partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Key, UInt32

from mouse_jax.game import MouseGame
from mouse_jax.maze import CELLS, Maze
from mouse_jax.rules import Rules
from mouse_jax.state import MouseState
from mouse_jax.wanderers import Wanderer, draw_route, look_up, move_cats, with_unknown_heading
from mousehive_core.card import END, MAX_TOKENS
from policy_jax.batching import with_rank
from policy_jax.devices import fusion_barrier
from policy_jax.grid import bitboard
from policy_jax.grid.bitboard import Bitboard
from policy_jax.loops import short_scan
from policy_jax.policy import Policy
from policy_jax.randomness import random_word, stream

FUTURES = 32
WALK_MOVES = MAX_TOKENS - 1
ESCAPE_MOVES = 4  # how far past a walk's end the planner looks for a way out
RINGS = (1, 2, 4, 7)  # radii at which a walk's end is tested for cheese
WIN_VALUE, IMPOSSIBLE = 100.0, -1e9


class PlannerWeights(NamedTuple):
    """What a walk is worth, in small cheeses. The five `catch` weights sum to the log of a catch's cost."""

    catch: Float[ArrayLike, ""] = 4.785
    catch_on_last_life: Float[ArrayLike, ""] = 1.957
    catch_on_second_last_life: Float[ArrayLike, ""] = 1.137
    catch_per_cheese_needed_a_run: Float[ArrayLike, ""] = -0.791
    catch_in_last_runs: Float[ArrayLike, ""] = -4.978
    cornered: Float[ArrayLike, ""] = 0.084
    step: Float[ArrayLike, ""] = -0.479
    step_when_short: Float[ArrayLike, ""] = 1.144
    wait: Float[ArrayLike, ""] = -0.117
    remote_cheese: Float[ArrayLike, ""] = -0.274
    dead_end_cheese: Float[ArrayLike, ""] = 2.242
    splitting_cheese: Float[ArrayLike, ""] = 2.173
    distance_to_cheese: Float[ArrayLike, ""] = 0.374
    distance_to_all_cheese: Float[ArrayLike, ""] = 0.742


DEFAULT_WEIGHTS = PlannerWeights()
BLIND_WEIGHTS = PlannerWeights(
    4.386, 2.033, 1.153, -0.615, -5.351, 0.023, -0.526, 1.37, -0.131, -0.358, 2.5, 2.159, 0.444, 0.606
)
LOWEST_WEIGHTS = PlannerWeights(0, -2, -2, -3, -10, 0, -1, -1, -1, -2, -2, -1, 0, -1)
HIGHEST_WEIGHTS = PlannerWeights(7, 3, 3, 2, 2, 2, 1, 2, 2, 2, 6, 5, 2, 2)


class _Floor(NamedTuple):
    """A maze's tables over its floor cells alone.

    Attributes:
        neighbours: floor index of each neighbour, or of the cell itself at a wall.
        rank: floor index of each of the 121 cells.
    """

    cells: Int[np.ndarray, "floor 1"]
    rank: Int[np.ndarray, "121"]
    neighbours: Int[np.ndarray, "4 floor"]
    is_open: Int[np.ndarray, "4 floor 1"]
    distances: Int[np.ndarray, "floor floor"]

    def within(self, lowest: int, highest: int) -> Bitboard:
        """For each floor cell, the set of cells at such a distance."""
        near = np.zeros((len(self.cells), CELLS), bool)
        near[:, self.cells[:, 0]] = (self.distances >= lowest) & (self.distances <= highest)
        return tuple(jnp.asarray(word[:, None]) for word in bitboard.pack_table(near))


@cache
def _floor(maze: Maze) -> _Floor:
    cells = np.flatnonzero(maze.floor)
    rank = np.cumsum(maze.floor, dtype=np.int32) - 1
    return _Floor(
        cells=cells[:, None],
        rank=rank,
        neighbours=rank[maze.next_cell[cells]].T,
        is_open=maze.is_open[cells].T[..., None],
        distances=maze.distances[np.ix_(cells, cells)],
    )


class _Walks(NamedTuple):
    """The best walk found to each cell. `safe` holds the futures in which it meets no cat."""

    value: Float[Array, "floor games"]
    safe: UInt32[Array, "floor games"]
    directions: UInt32[Array, "floor games"]
    cheese: Bitboard


def sample_cats(
    maze: Maze, blind: bool, states: MouseState, keys: Key[Array, " games"]
) -> UInt32[Array, "moves+1 floor games"]:
    """For each move and cell, the futures in which a cat stands there."""
    floor, moves = _floor(maze), WALK_MOVES + ESCAPE_MOVES
    futures = jnp.arange(FUTURES, dtype=jnp.uint32)[:, None]
    seeds = jax.vmap(random_word)(keys)[None]
    cats = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (FUTURES, len(keys))), states.cats)
    if blind:
        cats = tuple(with_unknown_heading(maze, cat, stream(~seeds, 2 * futures + i)) for i, cat in enumerate(cats))
    routes = tuple(draw_route(maze, cat, stream(seeds, 2 * futures + i), moves) for i, cat in enumerate(cats))

    def move(cats: tuple[Wanderer, ...], i: Int[Array, ""]) -> tuple[tuple[Wanderer, ...], Array]:
        moved = move_cats(maze, cats, routes, i, running=jnp.bool(True), within_length=jnp.bool(True))
        return moved, jnp.stack([cat.cell for cat in cats])

    cells = short_scan(move, cats, np.arange(moves + 1, dtype=np.int32))[1]
    first_rows = floor.cells.size * jnp.arange(moves + 1, dtype=jnp.int32).reshape(-1, 1, 1, 1)
    rows = first_rows + look_up(floor.rank, cells.astype(jnp.int32))
    slots = rows * len(keys) + jnp.arange(len(keys), dtype=jnp.int32).reshape(1, 1, 1, -1)
    occupied = jnp.zeros((moves + 1) * floor.cells.size * len(keys), jnp.uint32)
    occupied = occupied.at[slots].add(1 << futures[None, None], mode="promise_in_bounds")
    return occupied.reshape(moves + 1, -1, len(keys))


def _share(futures: UInt32[Array, "..."]) -> Float[Array, "..."]:
    return jax.lax.population_count(futures) / FUTURES


def _meetings(floor: _Floor, before: Array, after: Array) -> UInt32[Array, "4 floor games"]:
    """The futures in which a mouse that arrives from each neighbour meets a cat, or swaps with one."""
    return after[None] | (before[None] & after[floor.neighbours])


def _cornered(floor: _Floor, cats: UInt32[Array, "moves+1 floor games"]) -> Float[Array, "walk_moves floor games"]:
    """The least risk of meeting a cat in the moves that follow each move, from each cell."""

    def earlier(later_risk: Array, cats_then: tuple[Array, Array]) -> tuple[Array, Array]:
        before, after = cats_then
        risks = [_share(after[to] | (before[to] & after)) + later_risk[to] for to in floor.neighbours]
        risk = reduce(jnp.minimum, risks)
        return risk, risk

    no_risk = jnp.zeros(cats.shape[1:], jnp.float32)
    _, risks = short_scan(earlier, no_risk, (cats[1:-1], cats[2:]), reverse=True)
    return risks[:WALK_MOVES]


def _nearest_cheese(floor: _Floor, cheese: Bitboard, at_least: Int[Array, "floor games"]) -> Int[Array, "floor games"]:
    """A lower bound on the distance from each walk's end to the cheese that it leaves."""
    nearest = at_least
    for radius in RINGS:
        none_near = bitboard.is_empty(bitboard.both(cheese, floor.within(0, radius)))
        nearest = jnp.maximum(nearest, jnp.where(none_near, np.int8(radius + 1), 0))
    return nearest


def _as_programs(
    values: Float[Array, "moves floor games"], directions: UInt32[Array, "moves floor games"], k: int
) -> Int[Array, "games k 12"]:
    """The `k` most valuable walks, of any length and to any cell."""
    _, cells, games = values.shape
    values = values.reshape(-1, games).T
    best = values.argmax(1, keepdims=True) if k == 1 else jax.lax.top_k(values, k)[1]
    packed = jnp.take_along_axis(directions.reshape(-1, games).T, best, 1).astype(jnp.int32)
    positions = jnp.arange(MAX_TOKENS, dtype=jnp.int32)[None, None]
    tokens = (packed[..., None] >> 2 * positions) & 3
    last_move = best[..., None] // cells
    return jnp.where(positions <= last_move, tokens, END)


def _catch_cost(rules: Rules, weights: PlannerWeights, states: MouseState) -> Float[Array, "1 games"]:
    runs_left = jnp.maximum(rules.max_runs - states.run, 1)
    return jnp.exp(
        weights.catch
        + weights.catch_on_last_life * (states.life == 1)
        + weights.catch_on_second_last_life * (states.life == 2)
        + weights.catch_per_cheese_needed_a_run * states.small_cheese_left / (4 * runs_left)
        + weights.catch_in_last_runs / runs_left
    )


def best_programs(
    rules: Rules, blind: bool, weights: PlannerWeights, states: MouseState, keys: Key[Array, " games"], k: int
) -> Int[Array, "games k 12"]:
    """Each weight is a scalar, or one number a game."""
    floor = _floor(rules.maze)
    cats = sample_cats(rules.maze, blind, states, keys)
    weights = PlannerWeights(*(jnp.asarray(weight, jnp.float32) for weight in weights))
    weights, states = with_rank((weights, states), 2)

    has_cheese = bitboard.contains(states.small_cheese, floor.cells)
    cheese_left = jnp.maximum(states.small_cheese_left, 1)
    # Sums of small whole numbers are exact, so the order of addition cannot change a choice.
    mean_distance = floor.distances.astype(np.float32) @ has_cheese.astype(jnp.float32) / cheese_left
    nearest_now = jnp.where(has_cheese[:, None], floor.distances.astype(np.int8)[..., None], CELLS).min(0)
    is_dead_end = rules.maze.dead_ends[floor.cells]
    worth = 1 + weights.remote_cheese * (mean_distance / 8 - 1) + weights.dead_end_cheese * is_dead_end
    catch_cost = _catch_cost(rules, weights, states)
    step_cost = weights.step + weights.step_when_short * cheese_left / jnp.maximum(rules.max_steps - states.step, 1)
    # A walk arrives from a neighbour; where that side is a wall, it waits by walking into it.
    move_cost = jnp.where(floor.is_open, *with_rank((step_cost, weights.wait), 3))
    direction = (np.arange(4)[:, None, None] ^ floor.is_open).astype(np.uint32)

    def extend(walks: _Walks, inputs: tuple[Array, ...]) -> tuple[_Walks, tuple[Array, Array]]:
        move, before, after, cornered = inputs
        options = jax.tree.map(lambda leaf: leaf[floor.neighbours], walks)
        met = _meetings(floor, before, after)
        eats = bitboard.contains(options.cheese, floor.cells[None])
        values = options.value + worth[None] * eats - catch_cost[None] * _share(options.safe & met) - move_cost
        values = fusion_barrier(values)
        best = reduce(jnp.maximum, values)

        def chosen(option: Array) -> Array:
            """From the first side whose value is the best."""
            result = option[3]
            for side in 2, 1, 0:
                result = jnp.where(values[side] == best, option[side], result)
            return result

        cheese = fusion_barrier(tuple(map(chosen, options.cheese)))
        cheese_beside = bitboard.count(bitboard.both(cheese, floor.within(1, 1)))
        walks = _Walks(
            value=best - weights.splitting_cheese * bitboard.contains(cheese, floor.cells) * (cheese_beside - 1),
            safe=chosen(options.safe & ~met),
            directions=chosen(options.directions | direction << 2 * move),
            cheese=bitboard.without(cheese, floor.cells),
        )

        nearest = _nearest_cheese(floor, walks.cheese, nearest_now)
        outlook = -(
            nearest * weights.distance_to_cheese
            + mean_distance * weights.distance_to_all_cheese
            + catch_cost * cornered * weights.cornered
        )
        outlook = jnp.where(bitboard.is_empty(walks.cheese), WIN_VALUE / catch_cost, outlook)
        return walks, (walks.value + outlook, walks.directions)

    start = _Walks(
        value=jnp.where(floor.cells == states.mouse, jnp.float32(0), IMPOSSIBLE),
        safe=jnp.full(has_cheese.shape, 2**FUTURES - 1, jnp.uint32),
        directions=jnp.zeros(has_cheese.shape, jnp.uint32),
        cheese=tuple(jnp.broadcast_to(word, has_cheese.shape) for word in states.small_cheese),
    )
    moves = np.arange(WALK_MOVES, dtype=np.uint32)
    inputs = moves, cats[:WALK_MOVES], cats[1 : WALK_MOVES + 1], _cornered(floor, cats)
    _, (values, directions) = short_scan(extend, start, inputs)
    return _as_programs(values, directions, k)


def planner(game: MouseGame, weights: PlannerWeights = DEFAULT_WEIGHTS) -> Policy:
    params = PlannerWeights(*np.array(weights, np.float32))
    return Policy.from_search(partial(best_programs, game.rules, False), params, "planner", cpu_envs=64, game=game)


def blind_planner(game: MouseGame, weights: PlannerWeights = BLIND_WEIGHTS) -> Policy:
    """The planner without the cats' headings. It knows only what a network does, so it is the one to imitate."""
    params = PlannerWeights(*np.array(weights, np.float32))
    return Policy.from_search(
        partial(best_programs, game.rules, True), params, "blind-planner", cpu_envs=64, sees="observation", game=game
    )
