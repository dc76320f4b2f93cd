"""How cats and moving cheeses choose their routes, and follow them."""

from functools import cache
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, UInt8, UInt16, UInt32

from mouse_jax.maze import CELLS, Maze
from policy_jax.loops import short_scan
from policy_jax.randomness import below, stream

DIE = 6  # a wanderer has 1, 2 or 3 options, so one throw of a die picks among them fairly
LEG = 3  # moves drawn by one table look-up


class Wanderer(NamedTuple):
    cell: UInt8[Array, ""]
    heading: UInt8[Array, ""]


class Route(NamedTuple):
    """A list of directions, `LEG` to an entry and two bits each."""

    legs: UInt8[Array, " legs"]

    @classmethod
    def of(cls, directions: Int[ArrayLike, " moves"]) -> Self:
        """Packs plain directions; their number must be a multiple of `LEG`."""
        legs = jnp.asarray(directions).reshape(-1, LEG) << 2 * np.arange(LEG)[None]
        return cls(legs.sum(-1).astype(jnp.uint8))

    def direction(self, move: Int[Array, ""]) -> UInt8[Array, ""]:
        leg = jax.lax.dynamic_index_in_dim(self.legs, move // LEG, keepdims=False)
        return (leg >> (2 * (move % LEG)).astype(jnp.uint8)) & 3


@cache
def choices(maze: Maze) -> Int[np.ndarray, "poses 6"]:
    """The pose (`cell * 4 + heading`) that follows each pose, for each throw of the die."""
    table = np.zeros((CELLS + 1, 4, DIE), int)
    for cell, heading in np.ndindex(CELLS + 1, 4):
        options = np.flatnonzero(maze.is_open[cell])
        if len(options) >= 3:
            options = options[options != heading ^ 1]
        elif heading in options or not len(options):
            options = np.array([heading])
        directions = np.resize(options, DIE)
        table[cell, heading] = maze.next_cell[cell, directions].astype(int) * 4 + directions
    return table.reshape(-1, DIE)


@cache
def _leg_table(maze: Maze) -> UInt16[np.ndarray, " poses*throws"]:
    """For a pose and `LEG` throws: the leg's directions in the low bits, and the pose it ends in above."""
    pose = np.arange(len(choices(maze)))
    directions = np.zeros_like(pose)
    for move in range(LEG):
        pose = choices(maze)[pose]
        directions = directions[..., None] | (pose % 4) << 2 * move
    return (pose << 2 * LEG | directions).astype(np.uint16).ravel()


def look_up(table: ArrayLike, index: Int[Array, "..."]) -> Array:
    """`table.ravel()[index]` for an index known to be in range, without the cost of checking it."""
    return jnp.ravel(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def draw_route(maze: Maze, wanderer: Wanderer, seed: UInt32[Array, ""], moves: int) -> Route:
    def draw_leg(entry: UInt16[Array, ""], throws: UInt8[Array, ""]) -> tuple[Array, Array]:
        entry = look_up(_leg_table(maze), (entry >> 2 * LEG).astype(jnp.int32) * DIE**LEG + throws)
        return entry, entry.astype(jnp.uint8)

    def throw(_: None, leg: Int[Array, ""]) -> tuple[None, Array]:
        return None, below(stream(seed, leg), DIE**LEG).astype(jnp.uint8)

    pose = wanderer.cell.astype(jnp.uint16) * 4 + wanderer.heading
    throws = short_scan(throw, None, np.arange(-(-moves // LEG), dtype=np.uint32))[1]
    return Route(short_scan(draw_leg, pose << 2 * LEG, throws)[1])


def with_unknown_heading(maze: Maze, wanderer: Wanderer, word: UInt32[Array, "..."]) -> Wanderer:
    """A guess for one who sees only its cell: it came from any of the open sides."""
    sides = [np.flatnonzero(is_open) ^ 1 for is_open in maze.is_open]
    headings = np.array([np.resize(options, 12) for options in sides], np.uint8)  # 1, 2, 3 and 4 divide 12
    return wanderer._replace(heading=look_up(headings, wanderer.cell.astype(jnp.int32) * 12 + below(word, 12)))


def neighbour(maze: Maze, cell: UInt8[Array, "..."], direction: UInt8[Array, "..."]) -> UInt8[Array, "..."]:
    """Where a step leads: the same cell at a wall or the edge."""
    return look_up(maze.next_cell, cell.astype(jnp.int32) * 4 + direction)


def wander(
    maze: Maze, wanderer: Wanderer, direction: UInt8[Array, ""], may_move: Bool[Array, ""], *others: Wanderer
) -> Wanderer:
    """Tries one direction. A wanderer that a wall or one of the others stops keeps its cell and heading."""
    target = neighbour(maze, wanderer.cell, direction)
    moves = may_move & (target != wanderer.cell)
    for other in others:
        moves &= target != other.cell
    return Wanderer(jnp.where(moves, target, wanderer.cell), jnp.where(moves, direction, wanderer.heading))


def move_cats(
    maze: Maze,
    cats: tuple[Wanderer, ...],
    routes: tuple[Route, ...],
    move: Int[Array, ""],
    running: Bool[Array, ""],
    within_length: Bool[Array, ""],
) -> tuple[Wanderer, Wanderer]:
    """Cat 1 moves, and then cat 0, but only on a run's first `length` moves."""
    second = wander(maze, cats[1], routes[1].direction(move), running, cats[0])
    first = wander(maze, cats[0], routes[0].direction(move), running & within_length, second)
    return first, second
