"""Checks and times the project on whatever JAX finds: python benchmarks/accelerator.py [--out FILE.json]"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).parent.parent))

import jax
import numpy as np

import hive_jax
import mousehive
from benchmarks import evolution, games, training
from benchmarks.timing import seconds
from mousehive.loading.models import open_model
from mousehive_core.config import read_config
from mousehive_core.files import refuse_existing, write_json
from mousehive_core.model_spec import ModelConfig
from mousehive_core.sampling import Sampling
from policy_jax import Game, devices, loops, rollout
from policy_jax.evaluation.episodes import acting, new_episodes, play_turns, recording
from policy_jax.evaluation.rollouts import sample_turns
from policy_jax.nn.model import new_model

CARD = Path(__file__).parent.parent / "configs/card.yaml"
ANY_MAZE = {"maze": "random"}
# A game, its rules and a player, none of which rounds a float.
INTEGER_PLAYERS: dict[str, tuple[str, dict[str, Any], str]] = {
    "mouse": ("mouse", {}, "random"),
    "any maze": ("mouse", ANY_MAZE, "random"),
    "hive": ("hive", {}, "minimax"),
    "swarm": ("swarm", {}, "random"),
    "battle": ("battle", {}, "tactician"),
}
H100_GOALS = {
    "mouse moves/s": 1.5e9,
    "hive decisions/s": 2e7,
    "transformer games/s": 81_920,
    "training FLOP/s": 0.45 * 989e12,
}


def final_states(game: Game, name: str, count: int, device: jax.Device) -> list[np.ndarray]:
    policy = mousehive.load_policy(name, game)

    def play(root: jax.Array) -> object:
        openings = new_episodes(game, root, jax.numpy.arange(count))
        decide = acting(game, policy)
        return play_turns(game, decide, recording(lambda _: None), openings, game.max_turns)[1].state

    return jax.device_get(jax.tree.leaves(jax.jit(play)(jax.device_put(jax.random.key(0), device))))


def matches_cpu(count: int) -> dict[str, bool]:
    """Whole games end in the same states, bit for bit, here and on the CPU."""
    matches = {}
    for label, (name, rules, player) in INTEGER_PLAYERS.items():
        play = partial(final_states, mousehive.make_game(name, **rules), player, count)
        matches[label] = all(map(np.array_equal, play(jax.devices()[0]), play(jax.devices("cpu")[-1])))
    return matches


def _mouse_moves(batch: int, **rules: Any) -> float:
    return float(np.prod(games.programs_per_second(batch, budget=0.3, **rules)))


def _unrolled_mouse_moves(unroll: int, batch: int) -> float:
    with patch.object(loops, "ROUNDS_PER_KERNEL", unroll):
        jax.clear_caches()
        return _mouse_moves(batch)


def _hive_decisions(batch: int) -> float:
    game = hive_jax.HiveGame()
    states = jax.device_put(sample_turns(game, hive_jax.minimax(game), batch)[0])
    return batch / seconds(partial(jax.jit(partial(hive_jax.search, game.rules)), states), 0.3)


def _games(name: str, player: str, batch: int, rules: dict[str, Any] | None = None, **settings: str) -> float:
    """Of repeated rollouts, since the first also loads its kernels onto the device."""
    game = mousehive.make_game(name, **(rules or {}))
    policy = mousehive.load_policy(player, game, **settings)
    return batch / seconds(lambda: rollout(game, policy, batch).won, 0.3)


def _mouse_turns(batch: int) -> tuple[np.ndarray, np.ndarray]:
    game = mousehive.make_game("mouse")
    states, actions = sample_turns(game, mousehive.load_policy("random"), batch)
    return np.asarray(jax.jit(jax.vmap(game.observe))(states)), actions


def _decoded(batch: int) -> float:
    model, keys = open_model("mouse"), jax.random.split(jax.random.key(0), batch)
    inputs = jax.device_put((model.variables, _mouse_turns(batch)[0], keys))
    return batch / seconds(partial(jax.jit(model.decoder().sample, static_argnums=3), *inputs, Sampling()), 0.3)


def _training_flops(config: ModelConfig, batch: int) -> float:
    model = new_model(mousehive.make_game("mouse"), config)
    return training.step_flops(model, batch) / training.step_seconds(model, *_mouse_turns(batch), "bfloat16", 0.3)


def measurements(
    sizes: tuple[int, ...], config: ModelConfig, training_batch: int, unrolls: tuple[int, ...] = ()
) -> Iterator[tuple[str, int, Callable[[], float]]]:
    """Every path at its first size before any at its second, so that a run that is cut short covers them all."""
    paths = {
        "mouse moves/s": _mouse_moves,
        "hive decisions/s": _hive_decisions,
        "planner games/s": partial(_games, "mouse", "planner"),
        "transformer games/s": partial(_games, "mouse", "transformer"),
        "the same in bfloat16": partial(_games, "mouse", "transformer", precision="bfloat16"),
        "decoded programs/s": _decoded,
        "evolution games/s": lambda batch: evolution.swarm_games_per_second(batch // 16, 16),
        "any maze: moves/s": partial(_mouse_moves, **ANY_MAZE),
        "any maze: planner games/s": partial(_games, "mouse", "planner", rules=ANY_MAZE),
        "any maze: network games/s": partial(_games, "mouse", "mouse-any", rules=ANY_MAZE),
        "swarm network games/s": partial(_games, "swarm", "swarm"),
    }
    yield "training FLOP/s", training_batch, partial(_training_flops, config, training_batch)
    for size in sizes:
        yield from ((name, size, partial(measure, size)) for name, measure in paths.items())
    for unroll in unrolls:
        yield f"mouse moves/s, {unroll} a kernel", max(sizes), partial(_unrolled_mouse_moves, unroll, max(sizes))


def within(limit: float, work: Iterator[tuple[str, int, Callable[[], float]]]) -> Iterator[dict]:
    """Starts no measurement that the slowest one so far says would overrun. A skipped one's value is None.

    A row's `seconds` are nearly all compiling.
    """
    deadline, slowest = time.monotonic() + limit, 0.0
    for name, size, measure in work:
        began = time.monotonic()
        value = measure() if began + slowest < deadline else None
        taken = time.monotonic() - began
        yield {"path": name, "batch": size, "value": value, "seconds": taken}
        slowest = max(slowest, taken)


def table_row(row: dict) -> str:
    value, goal = row["value"], H100_GOALS.get(row["path"])
    share = f"{value / goal:8.1%} of the H100 goal" if value and goal else ""
    return f"{row['path']:26}{row['batch']:>9,}{f'{value:.3g}' if value else 'skipped':>12}  {share}".rstrip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(time.strftime("runs/accelerator-%Y%m%d-%H%M%S.json")))
    parser.add_argument("--seconds", type=float, default=420, help="skip what would end later than this")
    options, began = parser.parse_args(), time.monotonic()
    refuse_existing(options.out)
    if devices.is_cpu(devices.local_mesh()):
        plan = measurements((8192, 1024), ModelConfig(), 256 * jax.device_count())
    else:
        plan = measurements(
            (8192, 262_144, 65_536, 1024),
            ModelConfig(**read_config(CARD)["model"]),
            1024 * jax.device_count(),
            (1, 3, 11),
        )

    report = {"format_version": 1, "device": devices.describe(devices.local_mesh()), "jax": jax.__version__, "rows": []}
    report["matches_cpu"] = matches_cpu(1024)
    print(f"{report['device']}; the same games as on the CPU: {report['matches_cpu']}", flush=True)
    for row in within(options.seconds - (time.monotonic() - began), plan):
        print(table_row(row), flush=True)
        report["rows"].append(row)
        write_json(options.out, report, overwrite=True)
    print(f"Saved {options.out}")
    sys.exit(not all(report["matches_cpu"].values()))


if __name__ == "__main__":
    main()
