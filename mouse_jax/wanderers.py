"""How cats and moving cheeses choose their routes, and follow them."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, UInt, UInt8, UInt16, UInt32

from mouse_jax.board import Board, look_up
from mouse_jax.maze import Maze
from policy_jax.devices import by_platform, cpu_fusion_barrier
from policy_jax.loops import short_scan
from policy_jax.randomness import below, stream

DIE = 6  # a wanderer has 1, 2 or 3 options, so one throw of a die picks among them fairly
LEG = 3  # moves drawn from one random word
Bytes: TypeAlias = UInt8[Array, "..."]


class Wanderer(NamedTuple):
    cell: UInt[Array, ""]
    heading: UInt8[Array, ""]


class Route(NamedTuple):
    """A list of directions, `LEG` to an entry and two bits each."""

    legs: UInt8[Array, " legs"]

    @classmethod
    def of(cls, directions: Int[ArrayLike, " moves"]) -> Self:
        """Packs plain directions; their number must be a multiple of `LEG`."""
        legs = jnp.asarray(directions).reshape(-1, LEG) << 2 * np.arange(LEG)[None]
        return cls(legs.sum(-1).astype(jnp.uint8))

    @property
    def moves(self) -> int:
        return LEG * len(self.legs)

    def direction(self, move: Int[Array, ""]) -> UInt8[Array, ""]:
        leg, place = jnp.divmod(move.astype(jnp.uint8), LEG)
        return (jax.lax.dynamic_index_in_dim(self.legs, leg, keepdims=False) >> 2 * place) & 3


def turn(open_sides: Bytes, heading: Bytes, throw: Bytes, *, xp: Any = jnp) -> Bytes:
    """At a junction, any way but back. Elsewhere straight on if it can, and else any open way.

    Sets of directions are four bits, and `xp` is `jax.numpy` or NumPy.
    """
    ahead, back = np.uint8(1) << heading, np.uint8(1) << (heading ^ 1)
    goes_straight = (open_sides & ahead != 0) | (open_sides == 0)
    is_junction = xp.bitwise_count(open_sides) >= 3
    options = xp.where(is_junction, open_sides & ~back, xp.where(goes_straight, ahead, open_sides))

    count = xp.bitwise_count(options)
    choice = xp.where(count == 3, throw % 3, throw & (count - 1))  # `throw % count`, without dividing by an array
    for skipped in range(2):
        options = xp.where(choice > skipped, options & (options - 1), options)
    return xp.bitwise_count(~options & (options - 1))  # the lowest one left


# The direction that a wanderer takes, by its cell's open sides, its heading and the throw of the die.
TURNS = turn(*np.indices((16, 4, DIE), np.uint8), xp=np)
# The headings that it can have arrived with, by open sides. Their numbers, 1 to 4, all divide 12.
ARRIVALS = np.array([np.resize(np.flatnonzero(sides >> np.arange(4) & 1) ^ 1, 12) for sides in range(16)], np.uint8)


@cache
def choices(maze: Maze) -> Int[np.ndarray, "poses 6"]:
    """The pose (`cell * 4 + heading`) that follows each pose, for each throw of the die."""
    directions = TURNS[maze.open_sides]
    cells = np.arange(len(directions))[:, None, None]
    return (maze.next_cell[cells, directions].astype(int) * 4 + directions).reshape(-1, DIE)


@cache
def _leg_table(maze: Maze) -> UInt16[np.ndarray, " poses*throws"]:
    """For a pose and `LEG` throws: the leg's directions in the low bits, and the pose it ends in above."""
    pose = np.arange(len(choices(maze)))
    directions = np.zeros_like(pose)
    for move in range(LEG):
        pose = choices(maze)[pose]
        directions = directions[..., None] | (pose % 4) << 2 * move
    return (pose << 2 * LEG | directions).astype(np.uint16).ravel()


def _throws(seed: UInt32[Array, ""], leg: Int[Array, ""]) -> Int[Array, ""]:
    """A leg's `LEG` throws of the die, as the digits of one number."""
    return below(stream(seed, leg), DIE**LEG)


def _looked_up_route(maze: Maze, wanderer: Wanderer, seed: UInt32[Array, ""], legs: Int[np.ndarray, " legs"]) -> Route:
    def draw_leg(entry: UInt16[Array, ""], leg: Int[Array, ""]) -> tuple[Array, Array]:
        index = cpu_fusion_barrier((entry >> 2 * LEG).astype(jnp.int32) * DIE**LEG + _throws(seed, leg))
        entry = look_up(_leg_table(maze), index)
        return entry, entry.astype(jnp.uint8)

    pose = wanderer.cell.astype(jnp.uint16) * 4 + wanderer.heading
    return Route(short_scan(draw_leg, pose << 2 * LEG, legs)[1])


@jax.jit  # so that it is traced once
def _walk(board: Board, wanderer: Wanderer, throw: UInt8[Array, ""]) -> Wanderer:
    sides = cpu_fusion_barrier(board.open_sides(wanderer.cell))
    direction = cpu_fusion_barrier(turn(sides, wanderer.heading, throw))
    return Wanderer(jnp.where(sides == 0, wanderer.cell, board.beside(wanderer.cell, direction)), direction)


def _walked_route(board: Board, wanderer: Wanderer, seed: UInt32[Array, ""], legs: Int[np.ndarray, " legs"]) -> Route:
    def draw_leg(wanderer: Wanderer, leg: Int[Array, ""]) -> tuple[Wanderer, Array]:
        throws = cpu_fusion_barrier(_throws(seed, leg).astype(jnp.uint8))
        directions = jnp.zeros_like(throws)
        for move in range(LEG):
            wanderer = _walk(board, wanderer, throws // DIE ** (LEG - 1 - move) % DIE)
            directions |= wanderer.heading << 2 * move
        return wanderer, directions

    # Unrolled, this takes over a minute to compile for a GPU.
    return Route(jax.lax.scan(draw_leg, wanderer, jnp.asarray(legs))[1])


@jax.jit(static_argnames="moves")  # so that routes of one length share a trace
def draw_route(board: Board, wanderer: Wanderer, seed: UInt32[Array, ""], moves: int) -> Route:
    """A seed gives the same route whether or not the board is fixed."""
    legs = np.arange(-(-moves // LEG), dtype=np.uint32)
    if board.fixed:
        return _looked_up_route(board.fixed, wanderer, seed, legs)
    return _walked_route(board, wanderer, seed, legs)


def draw_routes(
    board: Board, wanderers: tuple[Wanderer, ...], word: UInt32[Array, ""], moves: list[int]
) -> tuple[Route, ...]:
    """A route for each wanderer of one game. A CPU is up to twice as fast with a loop for each."""

    def one_by_one() -> tuple[Route, ...]:
        return tuple(draw_route(board, one, stream(word, index), moves[index]) for index, one in enumerate(wanderers))

    def in_one_loop() -> tuple[Route, ...]:
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *wanderers)
        legs = draw_route(board, stacked, stream(word, np.arange(len(wanderers))), max(moves)).legs
        return tuple(Route(legs[: -(-count // LEG), index]) for index, count in enumerate(moves))

    return by_platform(cpu=one_by_one, accelerator=in_one_loop) if wanderers else ()


def with_unknown_heading(board: Board, wanderer: Wanderer, word: UInt32[Array, "..."]) -> Wanderer:
    """A guess for one who sees only its cell: it came from any of the open sides."""
    sides = board.open_sides(wanderer.cell)
    return wanderer._replace(heading=look_up(ARRIVALS, sides.astype(jnp.int32) * 12 + below(word, 12)))


def wander(
    board: Board,
    wanderer: Wanderer,
    route: Route | None,
    move: Int[Array, ""],
    may_move: Bool[Array, ""],
    *others: Wanderer,
) -> Wanderer:
    """Tries one move of its route. A wanderer that a wall or one of the others stops keeps its cell and heading."""
    if route is None:
        return wanderer
    direction = route.direction(move)
    target = board.neighbour(wanderer.cell, direction)
    for other in others:
        may_move &= target != other.cell
    cell = cpu_fusion_barrier(jnp.where(may_move, target, wanderer.cell))
    return Wanderer(cell, jnp.where(cell != wanderer.cell, direction, wanderer.heading))


def move_cats(
    board: Board,
    cats: tuple[Wanderer, ...],
    routes: Sequence[Route | None],
    move: Int[Array, ""],
    running: Bool[Array, ""],
    within_length: Bool[Array, ""],
) -> tuple[Wanderer, ...]:
    """Cats 1, 2 and so on move, and then cat 0, but only on a run's first `length` moves."""
    moved = list(cats)
    for index in np.roll(range(len(cats)), -1):
        may_move = running & within_length if index == 0 else running
        others = moved[:index] + moved[index + 1 :]
        moved[index] = wander(board, moved[index], routes[index], move, may_move, *others)
    return tuple(moved)


def move_cheeses(
    board: Board,
    cheeses: tuple[Wanderer, ...],
    routes: Sequence[Route | None],
    move: Int[Array, ""],
    may_move: Bool[Array, ""],
    cats: tuple[Wanderer, ...],
) -> tuple[Wanderer, ...]:
    moved = list(cheeses)
    for index, route in enumerate(routes):
        others = moved[:index] + moved[index + 1 :]
        moved[index] = wander(board, moved[index], route, move, may_move, *cats, *others)
    return tuple(moved)
