"""A planner that forecasts the cats, then finds the best walk to every cell at every move.

Values are whole numbers, so that the order of their sums cannot change a choice.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, UInt32

from mouse_jax.game import MouseGame
from mouse_jax.maze import OFFSETS
from mouse_jax.policies.cells import Cells
from mouse_jax.policies.forecast import CERTAIN, Forecast, forecast
from mouse_jax.state import MouseState
from mousehive_core.card import END, MAX_TOKENS
from policy_jax.batching import take, with_rank
from policy_jax.devices import fusion_barrier
from policy_jax.grid import bitboard
from policy_jax.grid.bitboard import Bitboard
from policy_jax.loops import short_scan
from policy_jax.policy import Policy, Sight

WALK_MOVES = MAX_TOKENS - 1
CHEESE = 256  # the value of one small cheese
WIN_VALUE, IDLE_COST = 10 * CHEESE, 2 * CHEESE  # for a walk that eats the last cheese, and one that eats none
# More for a cheese that no later walk is likely to pass: in a corridor, at the end of a line of cheese, or alone.
CORRIDOR_CHEESE, LAST_IN_LINE, LONE_CHEESE = (round(cheeses * CHEESE) for cheeses in (0.27, 0.18, 0.7))
EXIT_VALUE, DEAD_END_COST = round(0.4 * CHEESE), round(0.7 * CHEESE)  # of the cell where a walk ends
LARGEST_TERM, NO_CHEESE, IMPOSSIBLE = 2**20, 2**25, -(2**28)  # no walk's terms sum to as little as IMPOSSIBLE


class PlannerWeights(NamedTuple):
    """What a walk is worth, in small cheeses. The five `catch` weights sum to the log of a catch's cost.

    Attributes:
        catch_per_cheese_needed_a_run: times a quarter of the steps that each remaining run must make.
        catch_in_last_runs: divided by the runs left.
        cornered: the share of a catch's cost that is paid for the least risky move after the walk.
        step: the cost of a step. It shrinks once a run need make fewer than four.
        step_when_short: more for each step, times the share of the remaining steps that is needed.
        wait: the cost of walking into a wall.
        remote_cheese: more for a cheese that lies far from the rest.
        dead_end_cheese: more for one in a dead end.
        splitting_cheese: the cost of cutting a line of cheese in two.
        distance_to_cheese: the cost of each step from the walk's end to the next cheese.
        distance_to_all_cheese: the cost of that cheese's mean distance from the rest.
    """

    catch: Float[ArrayLike, ""] = 4.88
    catch_on_last_life: Float[ArrayLike, ""] = 2.6
    catch_on_second_last_life: Float[ArrayLike, ""] = 0.61
    catch_per_cheese_needed_a_run: Float[ArrayLike, ""] = -1.3
    catch_in_last_runs: Float[ArrayLike, ""] = -7.8
    cornered: Float[ArrayLike, ""] = 0.11
    step: Float[ArrayLike, ""] = -0.95
    step_when_short: Float[ArrayLike, ""] = 0.1
    wait: Float[ArrayLike, ""] = -0.36
    remote_cheese: Float[ArrayLike, ""] = 0.37
    dead_end_cheese: Float[ArrayLike, ""] = 2.9
    splitting_cheese: Float[ArrayLike, ""] = 0.55
    distance_to_cheese: Float[ArrayLike, ""] = 1.38
    distance_to_all_cheese: Float[ArrayLike, ""] = 0.45


DEFAULT_WEIGHTS = PlannerWeights()
BLIND_WEIGHTS = PlannerWeights(catch=4.72)
LOWEST_WEIGHTS = PlannerWeights(0, -2, -2, -3, -10, 0, -1, -1, -1, -2, -2, -1, 0, -1)
HIGHEST_WEIGHTS = PlannerWeights(7, 3, 3, 2, 2, 2, 1, 2, 2, 2, 6, 5, 2, 2)


class _Prices(NamedTuple):
    """What the parts of a walk gain and cost in one position.

    Attributes:
        worth: of each cell's cheese, while all the cheese beside it is still there.
        splitting: the cost of each cheese that is left beside an eaten one.
        way_on: the cost of ending on each cell: of the way to more cheese, and of having few ways out.
        distance: what each step of that way costs.
        catch: the cost of each unit of the cats' forecast.
    """

    worth: Int[Array, "cells games"]
    splitting: Int[Array, "#games"]
    way_on: Int[Array, "cells games"]
    distance: Int[Array, "#games"]
    step: Int[Array, "1 games"]
    wait: Int[Array, "#games"]
    catch: Float[Array, "1 games"]
    cornered: Float[Array, "1 games"]


class _Walks(NamedTuple):
    """The best walk found to each cell. `eaten` holds the marks of the cells whose cheese it ate."""

    value: Int[Array, "cells games"]
    directions: UInt32[Array, "cells games"]
    eaten: Bitboard


def _whole(cheeses: Float[ArrayLike, "..."]) -> Int[Array, "..."]:
    return jnp.round(jnp.clip(cheeses * CHEESE, -LARGEST_TERM, LARGEST_TERM)).astype(jnp.int32)


def _risk_cost(price: Float[Array, "1 games"], cats: Int[Array, "cells games"]) -> Int[Array, "cells games"]:
    return (price * cats).astype(jnp.int32)


def _marks(cells: Cells, offsets: tuple[tuple[int, int], ...]) -> Bitboard:
    """For each cell, the marks of the cells at these offsets from it. Two words hold them at any size of maze.

    Cells with the same mark are at least 11 steps apart, so no walk eats two of them.
    """
    rows, columns = divmod(cells.numbers[:, 0], cells.size)
    marked = np.zeros((len(rows), 61), bool)
    for down, right in offsets:
        marked[np.arange(len(rows)), (11 * (rows + down) + columns + right) % 61] = True
    return tuple(jnp.asarray(word[:, None]) for word in bitboard.pack_table(marked))


def _count_beside(cells: Cells, has_cheese: Bool[Array, "cells games"]) -> Int[Array, "cells games"]:
    beside = zip(cells.is_open, cells.beside(has_cheese), strict=True)
    return reduce(jnp.add, ((is_open & cheese).astype(jnp.int32) for is_open, cheese in beside))


def _mean_distance(cells: Cells, has_cheese: Bool[Array, "cells games"]) -> Float[Array, "cells games"]:
    """From each cell to the cheese, in rows plus columns, whatever the walls."""
    lines, cheese = np.arange(cells.size)[:, None], has_cheese.astype(jnp.float32)
    # Sums of small whole numbers are exact, at any precision of matrix product.
    totals = [
        (abs(lines - places).astype(np.float32) @ cheese)[places] for places in divmod(cells.numbers[:, 0], cells.size)
    ]
    return (totals[0] + totals[1]) / jnp.maximum(cheese.sum(0, keepdims=True), 1)


def _catch_cost(weights: PlannerWeights, life: Array, pace: Array, runs_left: Array) -> Float[Array, "1 games"]:
    """It falls as the runs do, since a mouse that waits for safety until they are gone has lost too."""
    return jnp.exp(
        weights.catch
        + weights.catch_on_last_life * (life == 1)
        + weights.catch_on_second_last_life * (life == 2)
        + weights.catch_per_cheese_needed_a_run * pace
        + weights.catch_in_last_runs / runs_left
    )


def _prices(
    game: MouseGame, weights: PlannerWeights, states: MouseState, cells: Cells, has_cheese: Array, cheese_beside: Array
) -> _Prices:
    exits, mean_distance = cells.exits, _mean_distance(cells, has_cheese)

    # Splitting is half the growth of the cheese's outline, which sums to nothing over a game however open the maze.
    splitting = _whole(weights.splitting_cheese)
    worth = CHEESE + _whole(weights.remote_cheese * (mean_distance / 8 - 1))
    worth += _whole(weights.dead_end_cheese) * (exits == 1) + CORRIDOR_CHEESE * (exits == 2)
    worth += LAST_IN_LINE * (cheese_beside == 1) + LONE_CHEESE * (cheese_beside == 0)
    worth -= splitting * (2 * cheese_beside - jnp.maximum(exits, 2)) >> 1

    # A cost that is relaxed over the maze falls all the way to a cheese, so it has no other local minimum.
    distance = jnp.maximum(_whole(weights.distance_to_cheese), 1)
    at_cheese = jnp.where(has_cheese, _whole(weights.distance_to_all_cheese * mean_distance), NO_CHEESE)
    way_on = cells.cheapest_way(at_cheese, distance)

    # About how many steps are still needed: one for each cheese, more where it is scattered, and the way there.
    outline = (has_cheese * (exits - cheese_beside)).sum(0, keepdims=True)
    way_there = (cells.at(states.mouse) * way_on).sum(0, keepdims=True) - at_cheese.min(0, keepdims=True)
    needed = (states.small_cheese_left[None] + outline // 2 + way_there // distance).astype(jnp.float32)
    steps, runs = game.limits(states)
    steps_left, runs_left = jnp.maximum(steps - states.step, 1)[None], jnp.maximum(runs - states.run, 1)[None]
    pace = needed / (4 * runs_left)

    catch = _catch_cost(weights, states.life[None], pace, runs_left)
    return _Prices(
        worth=has_cheese * worth,
        splitting=splitting,
        way_on=way_on + DEAD_END_COST * (exits == 1) - EXIT_VALUE * (exits - 2),
        distance=distance,
        # A negative `step` makes for long runs. With runs to spare, it would only use up the steps.
        step=_whole(weights.step * jnp.minimum(pace, 1) + weights.step_when_short * needed / steps_left),
        wait=_whole(weights.wait),
        catch=_whole(catch) * np.float32(1 / CERTAIN),
        cornered=_whole(catch * weights.cornered) * np.float32(1 / CERTAIN),
    )


def _least_risk(cells: Cells, cats: Forecast) -> Int[Array, "cells games"]:
    """The least chance of meeting a cat on a move from each cell."""
    risks = [
        jnp.where(is_open, there.astype(jnp.int32) + cells.beside(cats.leaving[side ^ 1])[side], cats.arriving)
        for side, (is_open, there) in enumerate(zip(cells.is_open, cells.beside(cats.arriving), strict=True))
    ]
    return reduce(jnp.minimum, risks)


def _as_programs(
    values: Int[Array, "moves cells games"], directions: UInt32[Array, "moves cells games"], k: int
) -> Int[Array, "games k 12"]:
    """The `k` most valuable walks, of any length and to any cell."""
    _, cells, games = values.shape
    by_move, values = values, values.reshape(-1, games)
    if k == 1:  # a CPU vectorises these, but not `argmax` or `top_k`
        highest = reduce(jnp.maximum, by_move).max(0, keepdims=True)
        index = jnp.arange(len(values), dtype=jnp.int32)[:, None]
        best = jnp.where(values == highest, index, len(values)).min(0)[:, None]
    else:
        best = jax.lax.top_k(values.T.astype(jnp.float32), k)[1]
    packed = jnp.take_along_axis(directions.reshape(-1, games), best.T, 0).T.astype(jnp.int32)
    positions = jnp.arange(MAX_TOKENS, dtype=jnp.int32)[None, None]
    tokens = (packed[..., None] >> 2 * positions) & 3
    last_move = best[..., None] // cells
    return jnp.where(positions <= last_move, tokens, END)


def best_programs(
    game: MouseGame, blind: bool, weights: PlannerWeights, states: MouseState, k: int
) -> Int[Array, "games k 12"]:
    """Each weight is a scalar, or one number a game."""
    board = game.board(states)
    cells = Cells.of(board)
    weights = with_rank(PlannerWeights(*(jnp.asarray(weight, jnp.float32) for weight in weights)), 2)
    has_cheese = cells.holding(states.small_cheese)
    cheese_beside = _count_beside(cells, has_cheese)
    prices = fusion_barrier(_prices(game, weights, states, cells, has_cheese, cheese_beside))
    cats = forecast(board, cells, states.cats, blind, WALK_MOVES + 1)
    mark, marks_beside = _marks(cells, ((0, 0),)), _marks(cells, OFFSETS)
    cheese_left = states.small_cheese_left[None]

    def extend(walks: _Walks, move: Int[Array, ""]) -> tuple[_Walks, tuple[Array, Array]]:
        now, after = take(cats, move), take(cats, move + 1)
        earlier = [take(walks, to) for to in cells.neighbours]

        def arrival(side: int) -> Array:
            """A walk arrives from a neighbour; where that side is a wall, it waits by walking into it."""
            walk = earlier[side]
            eats = bitboard.is_empty(bitboard.both(walk.eaten, mark))
            swap_cost = _risk_cost(prices.catch, now.leaving[side])
            moved = walk.value + eats * prices.worth - prices.step - swap_cost
            return jnp.where(cells.is_open[side], moved, walks.value - prices.wait)

        # The side rides in the low bits, so that one maximum finds both.
        best = fusion_barrier(reduce(jnp.maximum, (arrival(side) << 2 | side for side in range(4))))
        side = best & 3

        def chosen(options: list[Array]) -> Array:
            first, second, third, fourth = options
            return jnp.where(side < 2, jnp.where(side == 0, first, second), jnp.where(side == 2, third, fourth))

        moves = fusion_barrier(chosen(list(cells.is_open)))

        def kept(own: Array, *options: Array) -> Array:
            return jnp.where(moves, chosen(list(options)), own)

        before = jax.tree.map(kept, walks, *earlier)
        eaten = fusion_barrier(before.eaten)
        eats = has_cheese & bitboard.is_empty(bitboard.both(eaten, mark))
        eaten_beside = bitboard.count(bitboard.both(eaten, marks_beside))
        walks = _Walks(
            value=(best >> 2) + eats * prices.splitting * eaten_beside - _risk_cost(prices.catch, now.arriving),
            directions=before.directions | ((side ^ moves) << 2 * move).astype(jnp.uint32),
            eaten=tuple(word | has_cheese * bit for word, bit in zip(eaten, mark, strict=True)),
        )
        walks = fusion_barrier(walks)

        # `way_on` does not know what the walk ate: the next cheese is a step further on, or more if none is beside.
        count = bitboard.count(walks.eaten)
        further = has_cheese * jnp.where(eaten_beside < cheese_beside, prices.distance, 2 * prices.distance)
        cost = prices.way_on + further + _risk_cost(prices.cornered, _least_risk(cells, after))
        outlook = jnp.where(count == cheese_left, WIN_VALUE, -cost - IDLE_COST * (count == 0))
        return walks, (walks.value + outlook, walks.directions)

    nothing = jnp.zeros(has_cheese.shape, jnp.uint32)
    start = _Walks(jnp.where(cells.at(states.mouse), jnp.int32(0), IMPOSSIBLE), nothing, (nothing,) * len(mark))
    _, (values, directions) = short_scan(extend, start, np.arange(WALK_MOVES, dtype=np.int32))
    return _as_programs(values, directions, k)


def _seeing(game: MouseGame, weights: PlannerWeights, states: MouseState, _: Key[Array, " games"], k: int) -> Array:
    return best_programs(game, False, weights, states, k)


def _blind(game: MouseGame, weights: PlannerWeights, states: MouseState, _: Key[Array, " games"], k: int) -> Array:
    return best_programs(game, True, weights, states, k)


def _policy(search: Partial, game: MouseGame, weights: PlannerWeights, name: str, sees: Sight) -> Policy:
    params = PlannerWeights(*np.array(weights, np.float32))
    return Policy.from_search(search, params, name, cpu_envs=64, sees=sees, game=game)


def planner(game: MouseGame, weights: PlannerWeights = DEFAULT_WEIGHTS) -> Policy:
    """Forecasts the cats from the full state, and plays the best walk past them."""
    return _policy(Partial(_seeing, game), game, weights, "planner", "state")


def blind_planner(game: MouseGame, weights: PlannerWeights = BLIND_WEIGHTS) -> Policy:
    """The planner without the cats' headings. It knows only what a network does, so it is the one to imitate."""
    return _policy(Partial(_blind, game), game, weights, "blind-planner", "observation")
