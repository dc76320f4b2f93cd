"""The model card's 828-number observation."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mouse_jax.maze import CELLS, GONE, SIZE
from mouse_jax.rules import Rules
from mouse_jax.state import MouseState
from mousehive_pi.card import PADDING, SCALARS, SCALE, STATE_DIM
from policy_jax import bitboard


def observe(state: MouseState, rules: Rules) -> Float[Array, "828"]:
    maze = rules.maze

    def coordinates(cells: list[Array], slots: int) -> Float[Array, " 2*slots"]:
        cell = jnp.stack(cells + [jnp.uint8(GONE)] * (slots - len(cells))).astype(jnp.int32)[:, None]
        return jnp.where(cell == GONE, -1, jnp.concatenate(divmod(cell, SIZE), 1)).ravel()

    scalars = [
        state.score / 1000,
        state.life / rules.lives,
        state.run / rules.max_runs,
        state.won,
        state.terminated & ~state.won,
        state.step / rules.max_steps,
    ]
    parts: list[ArrayLike] = [
        ~maze.floor.ravel(),
        bitboard.unpack(state.small_cheese, CELLS) * SCALE,
        maze.junctions,
        maze.dead_ends,
        coordinates([state.mouse], slots=1),
        coordinates([cat.cell for cat in state.cats], slots=6),
        coordinates([cheese.cell for cheese in state.moving_cheese], slots=5),
        np.zeros(SCALARS - PADDING),
        jnp.stack(scalars) * SCALE,
        np.zeros(STATE_DIM - SCALARS - len(scalars)),
    ]
    return jnp.concatenate(parts, dtype=jnp.float32)
