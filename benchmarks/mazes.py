"""The maze generators. `python -m benchmarks.mazes PICTURE` draws the gallery and prints each kind's statistics."""

import sys
import time
from functools import cache
from pathlib import Path

import jax
import numpy as np

from benchmarks.timing import Figures, seconds
from mouse_jax.gallery import save_gallery
from mouse_jax.generators import GENERATORS, HELD_OUT, generator, mutate
from mouse_jax.layout import Layout
from policy_jax.batching import take
from policy_jax.grid.paths import distances

BATCH = 1024
STATISTICS = "floor", "dead ends", "loops", "open 2x2 squares", "steps to a cat"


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
    """The `STATISTICS`. A loop is a way round walls: a cycle that is not just an open square."""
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
