"""The model card's 828-number observation. Beyond 11x11 its four grids grow, and the rest stays."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mouse_jax.layout import MAX_CATS, MAX_MOVING_CHEESES
from mouse_jax.maze import Maze
from mouse_jax.programs import MAX_MOVES
from mouse_jax.rules import Limits, Rules, highest_limits
from mouse_jax.state import MouseState, board_of
from mousehive_core.card import CATS, MOUSE, PADDING, SCALARS, SCALE, STATE_DIM
from policy_jax.checks import check_one_game
from policy_jax.grid import bitboard

SCORE_UNIT = 1000


def observe(state: MouseState, rules: Rules) -> Float[Array, " numbers"]:
    check_one_game(state)
    board = board_of(state)
    limits = Limits.on(board, rules.max_steps, rules.max_runs)
    floor = board.fixed.floor if board.fixed else board.floor_grid
    ways = board.fixed.is_open[:-1].sum(1) if board.fixed else board.open_grid.sum(0, dtype=jnp.uint8)

    def coordinates(cells: list[Array], slots: int) -> Float[Array, " 2*slots"]:
        cell = jnp.array(cells + [board.gone] * (slots - len(cells)), jnp.int32)[:, None]
        return jnp.where(cell == board.gone, -1, jnp.concatenate(divmod(cell, board.size), 1)).ravel()

    scalars = [
        state.score / SCORE_UNIT,
        state.life / rules.lives,
        state.run / limits.runs,
        state.won,
        state.terminated & ~state.won,
        state.step / limits.steps,
    ]
    parts: list[ArrayLike] = [
        ~floor.ravel(),
        bitboard.unpack(state.small_cheese, floor.size) * jnp.float32(SCALE),
        ways.ravel() >= 3,
        ways.ravel() == 1,
        coordinates([state.mouse], slots=1),
        coordinates([cat.cell for cat in state.cats], slots=MAX_CATS),
        coordinates([cheese.cell for cheese in state.moving_cheese], slots=MAX_MOVING_CHEESES),
        np.zeros(SCALARS - PADDING, np.float32),
        jnp.stack(scalars) * SCALE,
        np.zeros(STATE_DIM - SCALARS - len(scalars), np.float32),
    ]
    return jnp.concatenate(parts, dtype=jnp.float32)


def bounds(rules: Rules, size: int) -> tuple[Float[np.ndarray, " numbers"], Float[np.ndarray, " numbers"]]:
    """The least and the most that each number can be. Constants get a range too, so that it can be divided by."""
    low, high = np.zeros(STATE_DIM), np.ones(STATE_DIM)
    low[CATS:PADDING], high[MOUSE:PADDING] = -1, size - 1
    scale = SCALE * (1 + 1e-6)  # with room for float32 rounding
    high[SCALARS : SCALARS + 6] = scale
    low[SCALARS], high[SCALARS] = (score / SCORE_UNIT * scale for score in _score_bounds(rules, size))
    grids = np.repeat([1, SCALE, 1, 1], size**2)
    return np.append(0 * grids, low[MOUSE:]), np.append(grids, high[MOUSE:])


def _score_bounds(rules: Rules, size: int) -> tuple[int, int]:
    floor, big_cheeses, cats = size**2, size**2 + MAX_MOVING_CHEESES, MAX_CATS
    if isinstance(rules.maze, Maze):
        layout = rules.maze.layout
        floor, cats = int(layout.floor.sum()), len(layout.cats)
        big_cheeses = int(layout.still_cheese.sum()) + len(layout.moving_cheese)
    steps, runs = highest_limits(size, rules.max_steps, rules.max_runs)
    moves, catches = runs * MAX_MOVES, rules.lives - 1 + cats  # every cat can catch the last life
    cheese = rules.small_cheese_points * floor + rules.big_cheese_points * big_cheeses
    win = rules.win_points_per_run * runs + steps
    return -rules.wall_penalty * moves - rules.catch_penalty * catches, rules.program_bonus * moves + cheese + win
