"""The maze generators. `python -m benchmarks.mazes PICTURE` draws the gallery and prints each kind's statistics."""

import sys
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import mousehive
from benchmarks import games
from benchmarks.timing import Figures, seconds
from mouse_jax.generators import GENERATORS, HELD_OUT, generator, mutate
from mouse_jax.layout import Layout
from mouse_jax.policies.baselines import random_program
from mouse_jax.render import save_gallery
from mouse_jax.state import MouseState
from policy_jax.batching import take
from policy_jax.grid.paths import distances

BATCH = 1024
STATISTICS = "floor", "dead ends", "cycles", "open 2x2 squares", "moves to a cat"


def _keys(seed: int) -> jax.Array:
    return jax.random.split(jax.random.key(seed), BATCH)


@cache
def _batched(name: str, size: int = 11) -> jax.stages.Compiled:
    return jax.jit(jax.vmap(generator(name, size))).lower(_keys(0)).compile()


def maze_generators() -> Figures:
    figures, keys = {}, _keys(0)
    for size in 11, 21:
        began = time.perf_counter()
        generate = _batched("random", size)
        figures[f"{size}x{size}: seconds to compile"] = time.perf_counter() - began
        figures[f"{size}x{size}: microseconds a maze"] = 1e6 * seconds(lambda run=generate: run(keys)) / BATCH
    layouts, mutate_all = _batched("random", 11)(keys), jax.jit(jax.vmap(mutate))
    return figures | {"11x11: microseconds a mutation": 1e6 * seconds(lambda: mutate_all(keys, layouts)) / BATCH}


def _whole_games(init: Callable, step: Callable, actions: Any) -> Callable[[], Any]:
    """Makes a maze for each game, and plays the given turns on them all."""

    @jax.jit
    def play(keys: jax.Array, actions: Any) -> Any:
        return jax.lax.scan(jax.vmap(step), jax.vmap(init)(keys), actions)

    return partial(play, jax.random.split(jax.random.PRNGKey(0), games.BATCH), actions)


def _our_moves_per_second() -> float:
    game = mousehive.make_game("mouse", maze="random")
    keys = jax.random.split(jax.random.key(1), (2, game.max_turns, games.BATCH))
    actions = jax.jit(jax.vmap(jax.vmap(random_program)))(keys[0]), keys[1]

    def step(state: MouseState, action: tuple) -> tuple[MouseState, jax.Array]:
        after = game.step(state, *action)
        return after, after.reward

    def counted(state: MouseState, action: tuple) -> tuple[MouseState, jax.Array]:
        return game.step(state, *action), games.moves_made(game, state, *action)

    moves = int(_whole_games(game.init, counted, actions)()[1].sum())
    return moves / seconds(_whole_games(game.init, step, actions))


def _jumanji_moves_per_second(env: Any) -> float:
    """It plays to its time limit, and its finished games count as work. `AutoResetWrapper` would be far slower."""
    actions = jax.random.randint(jax.random.key(1), (env.time_limit, games.BATCH), 0, env.action_spec.num_values)

    def step(state: Any, action: jax.Array) -> tuple[Any, jax.Array]:
        state, timestep = env.step(state, action)
        return state, timestep.reward

    return actions.size / seconds(_whole_games(lambda key: env.reset(key)[0], step, actions))


def maze_for_each_game() -> Figures:
    """Random play on 11x11 mazes, against Jumanji's Maze: whole games, which make their mazes, and steps alone."""
    from jumanji.environments import Maze
    from jumanji.environments.routing.maze.generator import RandomGenerator

    env = Maze(RandomGenerator(11, 11))
    (programs, moves), (on_the_cards, _) = games.programs_per_second(maze="random"), games.programs_per_second()
    figures = {"programs/s": programs, "as a share of the rate on the card's maze": programs / on_the_cards}
    for name, ours, theirs in (
        ("whole games", _our_moves_per_second(), _jumanji_moves_per_second(env)),
        ("steps alone", programs * moves, games.jumanji_steps_per_second(env)),
    ):
        figures |= {f"{name}: moves/s": ours, f"{name}: Jumanji Maze steps/s": theirs, f"{name}: ratio": ours / theirs}
    return figures


def repeated_mazes() -> Figures:
    """How many of 2^20 mazes of the mix are the same as an earlier one, in all or in their walls."""
    batches = []
    for seed in range(2**20 // BATCH):
        layouts = jax.device_get(_batched("random")(_keys(seed)))
        grids = layouts.floor, layouts.still_cheese, layouts.moving_cheese
        packed = [np.packbits(grid.reshape(BATCH, -1), 1) for grid in grids]
        batches.append(np.column_stack([*packed, layouts.mouse, layouts.cats]).astype(np.uint8))
    mazes = np.concatenate(batches)
    parts = {"mazes": mazes, "walls": mazes[:, : packed[0].shape[1]]}
    return {f"repeated {name}": len(rows) - len(set(map(bytes, rows))) for name, rows in parts.items()}


def statistics(layout: Layout) -> tuple[int, ...]:
    """The `STATISTICS`. A cycle is a way round walls, so an open square is none."""
    floor, padded = np.asarray(layout.floor), np.pad(layout.floor, 1).astype(int)
    sides = floor * (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:])
    squares = (floor[1:, 1:] & floor[1:, :-1] & floor[:-1, 1:] & floor[:-1, :-1]).sum()
    steps = distances(floor, divmod(int(layout.mouse), len(floor))).ravel()
    return (
        floor.sum(),
        (sides == 1).sum(),
        sides.sum() // 2 - floor.sum() + 1 - squares,
        squares,
        min(steps[layout.cats]),
    )


def main(picture: Path) -> None:
    batches = {name: jax.device_get(_batched(name)(_keys(0))) for name in GENERATORS}
    print("| kind | " + " | ".join(STATISTICS) + " |")
    for name, layouts in batches.items():
        columns = np.array([statistics(take(layouts, index)) for index in range(BATCH)]).T
        cells = ["{:.1f} ({:.0f}-{:.0f})".format(column.mean(), *np.percentile(column, [5, 95])) for column in columns]
        print(f"| `{name}` | " + " | ".join(cells) + " |")
    kinds, rows = GENERATORS[1:], 4
    titles = [name + " (held out)" * (name in HELD_OUT) for name in kinds] + [""] * len(kinds) * (rows - 1)
    save_gallery(picture, [take(batches[name], row) for row in range(rows) for name in kinds], titles, len(kinds))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
