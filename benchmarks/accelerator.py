"""Checks and times the project on whatever JAX finds: python benchmarks/accelerator.py [--out FILE.json]"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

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
from policy_jax import Game, devices, rollout
from policy_jax.evaluation.episodes import acting, new_episodes, play_turns, recording
from policy_jax.evaluation.rollouts import sample_turns
from policy_jax.nn.model import new_model

ROOT = Path(__file__).parent.parent
ANY_MAZE = {"maze": "random"}
PPO_STEPS, MINIBATCHES = 16, 16  # between two evaluations, and in each step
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
    "training FLOP/s": 0.42 * 989e12,
    "mouse-any PPO samples/s": 1e6,
    "mouse PPO samples/s": 3e6,
    "hive PPO samples/s": 8e6,
}
COMMANDS = (
    "rollout --batch 8192",
    "rollout --batch 8192 --policy transformer",
    "rollout --batch 8192 --policy mouse-any --maze random",
    "train --config quick --out run",
    "train --config mouse-any --reinforcement.steps 1 --evaluation-games 64 --out run",
)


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


def _ppo_samples(name: str, envs: int) -> float:
    """Between two evaluations, so that compiling is left out."""
    config = read_config(ROOT / f"configs/{name}.yaml") | {"supervised": None, "evaluation_games": 64}
    batch = envs * int(config["reinforcement"]["turns"]) // MINIBATCHES
    sizes = {"lanes": envs, "batch": batch, "steps": 3 * PPO_STEPS, "evaluate_every": PPO_STEPS}
    *_, before, after = mousehive.train(config, reinforcement=sizes).history
    return (after["samples"] - before["samples"]) / (after["seconds"] - before["seconds"])


def command_seconds(command: str, cache: str) -> float:
    """From start to exit, in a new process and an empty folder."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache, "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'pi'}"}
    arguments = [sys.executable, "-m", "mousehive", *command.split()]
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        subprocess.run(arguments, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - began


def starts() -> Iterator[dict]:
    """Each command with an empty compile cache, and then again with the cache that it left."""
    for command in COMMANDS:
        with tempfile.TemporaryDirectory() as cache:
            yield {"command": command, "cold": command_seconds(command, cache), "warm": command_seconds(command, cache)}


def measurements(
    sizes: tuple[int, ...], config: ModelConfig, training_batch: int, envs: int = 8192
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
    yield from ((name, sizes[0], partial(measure, sizes[0])) for name, measure in paths.items())
    for name in "mouse-any", "mouse", "hive":
        yield f"{name} PPO samples/s", envs, partial(_ppo_samples, name, envs)
    for size in sizes[1:]:
        yield from ((name, size, partial(measure, size)) for name, measure in paths.items())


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


def time_starts(out: Path) -> None:
    rows = []
    for row in starts():
        print("{cold:6.1f} s cold{warm:6.1f} s warm  mousehive {command}".format(**row), flush=True)
        rows.append(row)
    # Only now may this process take the GPU's memory.
    write_json(out, _machine() | {"starts": rows})


def time_paths(out: Path, limit: float, is_long: bool) -> bool:
    """Whether the games matched the CPU's."""
    mesh, began = devices.local_mesh(), time.monotonic()
    if devices.is_cpu(mesh):
        plan = measurements((8192, 1024), ModelConfig(), 256 * mesh.size, envs=64)
    else:
        card = ModelConfig(**read_config(ROOT / "configs/card.yaml")["model"])
        plan = measurements((8192, 262_144, 65_536, 1024), card, 1024 * mesh.size)

    report = _machine() | {"long": is_long, "rows": [], "matches_cpu": matches_cpu(1024)}
    print(f"{report['device']}; the same games as on the CPU: {report['matches_cpu']}", flush=True)
    if is_long:
        devices.LONG_JOB_TURNS = 0
    with devices.compiling_for(mesh, turns=0):
        for row in within(limit - (time.monotonic() - began), plan):
            print(table_row(row), flush=True)
            report["rows"].append(row)
            write_json(out, report, overwrite=True)
    return all(report["matches_cpu"].values())


def _machine() -> dict[str, Any]:
    return {"format_version": 1, "device": devices.describe(devices.local_mesh()), "jax": jax.__version__}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(time.strftime("runs/accelerator-%Y%m%d-%H%M%S.json")))
    parser.add_argument("--seconds", type=float, help="skip the paths that would end later than this (420)")
    parser.add_argument("--long", action="store_true", help="time the unrolled programs that long jobs get")
    parser.add_argument("--starts", action="store_true", help="time whole commands, cold and warm, and not the paths")
    options = parser.parse_args()
    if options.starts and (options.long or options.seconds):
        parser.error("--starts runs the commands as they are, so it takes neither --long nor --seconds")
    refuse_existing(options.out)
    if options.starts:
        time_starts(options.out)
    elif not time_paths(options.out, options.seconds or 420, options.long):
        sys.exit(f"Saved {options.out}, but some games differ from the CPU's")
    print(f"Saved {options.out}")


if __name__ == "__main__":
    main()
