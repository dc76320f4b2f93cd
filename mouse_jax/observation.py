"""The model card's 828-number observation."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mouse_jax.maze import CELLS, GONE, SIZE
from mouse_jax.programs import MAX_MOVES
from mouse_jax.rules import Rules
from mouse_jax.state import MouseState
from mousehive_core.card import CATS, JUNCTIONS, MOUSE, PADDING, SCALARS, SCALE, SMALL_CHEESE, STATE_DIM
from policy_jax.checks import check_one_game
from policy_jax.grid import bitboard

SCORE_UNIT = 1000


def observe(state: MouseState, rules: Rules) -> Float[Array, "828"]:
    check_one_game(state)
    maze = rules.maze

    def coordinates(cells: list[Array], slots: int) -> Float[Array, " 2*slots"]:
        cell = jnp.stack(cells + [jnp.uint8(GONE)] * (slots - len(cells))).astype(jnp.int32)[:, None]
        return jnp.where(cell == GONE, -1, jnp.concatenate(divmod(cell, SIZE), 1)).ravel()

    scalars = [
        state.score / SCORE_UNIT,
        state.life / rules.lives,
        state.run / rules.max_runs,
        state.won,
        state.terminated & ~state.won,
        state.step / rules.max_steps,
    ]
    parts: list[ArrayLike] = [
        ~maze.floor.ravel(),
        bitboard.unpack(state.small_cheese, CELLS) * jnp.float32(SCALE),
        maze.junctions,
        maze.dead_ends,
        coordinates([state.mouse], slots=1),
        coordinates([cat.cell for cat in state.cats], slots=6),
        coordinates([cheese.cell for cheese in state.moving_cheese], slots=5),
        np.zeros(SCALARS - PADDING, np.float32),
        jnp.stack(scalars) * SCALE,
        np.zeros(STATE_DIM - SCALARS - len(scalars), np.float32),
    ]
    return jnp.concatenate(parts, dtype=jnp.float32)


def bounds(rules: Rules) -> tuple[Float[np.ndarray, "828"], Float[np.ndarray, "828"]]:
    """The least and the most that each number can be. Constants get a range too, so that it can be divided by."""
    low, high = np.zeros(STATE_DIM), np.ones(STATE_DIM)
    high[SMALL_CHEESE:JUNCTIONS] = SCALE
    low[CATS:PADDING], high[MOUSE:PADDING] = -1, SIZE - 1
    scale = SCALE * (1 + 1e-6)  # with room for float32 rounding
    high[SCALARS : SCALARS + 6] = scale
    low[SCALARS], high[SCALARS] = (score / SCORE_UNIT * scale for score in _score_bounds(rules))
    return low, high


def _score_bounds(rules: Rules) -> tuple[int, int]:
    moves, catches = rules.max_runs * MAX_MOVES, rules.lives + 1  # both cats can catch the last life
    cheese = rules.small_cheese_points * int(rules.maze.floor.sum())
    cheese += rules.big_cheese_points * (len(rules.maze.cells("C")) + 2)
    win = rules.win_points_per_run * rules.max_runs + rules.max_steps
    return -rules.wall_penalty * moves - rules.catch_penalty * catches, rules.program_bonus * moves + cheese + win
