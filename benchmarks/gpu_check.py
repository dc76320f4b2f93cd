"""Compiles every main path for an H100, and holds it to its budgets: python -m benchmarks.gpu_check [NAME ...]

A path's default program is held to the wait before it runs. The one that a long job unrolls is held to its work.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

os.environ["JAX_PLATFORMS"] = "cpu"  # nothing runs, so a real GPU is left alone
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # compile times are what is measured

import jax
import numpy as np
from jax.sharding import PartitionSpec as P
from jax.stages import Lowered

import mousehive
from benchmarks.gpu_compiler import COLLECTIVES, count_work, flops, h100_mesh, memory_bytes, shapes_on
from mousehive.loading.opponents import load_pool
from mousehive.options import TrainOptions
from mousehive.table import targets
from mousehive_core.config import merged, read_config
from policy_jax import EvolutionSettings, Game
from policy_jax.devices import AXIS, compiling_for
from policy_jax.evaluation.rollouts import chunked_rollout
from policy_jax.evolution.fitness import PopulationFitness
from policy_jax.evolution.networks import NetworkFitness
from policy_jax.evolution.search import WeightSearch
from policy_jax.nn.model import Model, new_model
from policy_jax.pytrees import Traced
from policy_jax.training.gradients import TrainState
from policy_jax.training.imitation import Batch, SupervisedStage
from policy_jax.training.stages import Stage, reinforcement_stage

BATCH = 8192
CONFIGS = Path(__file__).parent.parent / "configs"
ANY_MAZE = {"maze": "random"}
SLOW_MACHINE = 2  # a compile fails only at this multiple of its budget
TURNS = {"default": 1, "long": 10**12}  # of the job that each kind of program is compiled for


class Budget(NamedTuple):
    """The most that one call of a program may take."""

    seconds: float = np.inf
    memory_gigabytes: float = 80
    host_reads: int = 0
    launches: float = np.inf
    megabytes: float = np.inf
    gigaflops: float = np.inf


class Row(NamedTuple):
    """A path and the budgets of its two programs. One with no loop to unroll has only the default program."""

    lower: Callable[[], Lowered]
    default: Budget
    long: Budget | None = None


def work(launches: float, megabytes: float, gigaflops: float, **others: Any) -> Budget:
    """A budget of a quarter more than these counts."""
    return Budget(launches=1.25 * launches, megabytes=1.25 * megabytes, gigaflops=1.25 * gigaflops, **others)


def _states_and_keys(game: Game) -> tuple[Any, Any]:
    keys = jax.eval_shape(lambda: jax.random.split(jax.random.key(0), BATCH))
    return jax.eval_shape(jax.vmap(game.init), keys), keys


def step(name: str, **rules: Any) -> Lowered:
    game = mousehive.make_game(name, **rules)
    states, keys = _states_and_keys(game)
    actions = np.zeros((BATCH, game.grammar.length), np.int32)
    return jax.jit(jax.vmap(game.step)).lower(*shapes_on((states, actions, keys), h100_mesh()))


def new_mazes() -> Lowered:
    game = mousehive.make_game("mouse", maze="random")
    return jax.jit(jax.vmap(game.init)).lower(shapes_on(_states_and_keys(game)[1], h100_mesh()))


def decision(name: str, player: str, rules: dict[str, Any] | None = None, **settings: Any) -> Lowered:
    game = mousehive.make_game(name, **(rules or {}))
    policy = mousehive.load_policy(player, game, **settings)
    return jax.jit(policy.act).lower(*shapes_on((policy.params, *_states_and_keys(game)), h100_mesh()))


def rollout(name: str, player: str) -> Lowered:
    game, mesh = mousehive.make_game(name), h100_mesh()
    policy = mousehive.load_policy(player, game)
    chunks = chunked_rollout(game, policy, mesh, BATCH)
    arguments = chunks.inputs, jax.random.key(0), np.int32(0), np.int32(BATCH)
    return chunks.program.lower(*shapes_on(arguments, mesh))


def _generation(fitness: PopulationFitness, start: Any, **settings: Any) -> Lowered:
    mesh = h100_mesh()
    search = WeightSearch(fitness, start, EvolutionSettings(**settings), mesh)
    search.generations_per_call = 1
    return search.lower(*shapes_on((jax.eval_shape(search.init), np.int32(1)), mesh))


def swarm_generation() -> Lowered:
    game, swarm = mousehive.make_game("hive"), targets()["swarm"]
    fitness = swarm.fitness(game, mousehive.load_policy("minimax", game), 32)
    return _generation(fitness, np.array(swarm.default(game)), population=BATCH // 32)


def eggroll_generation() -> Lowered:
    game = mousehive.make_game("hive")
    policy = mousehive.load_policy("transformer", game)
    fitness = NetworkFitness(game, policy, 1, lambda params: policy.params | {"params": params})
    return _generation(fitness, policy.params["params"], algorithm="eggroll", population=65_536)


def _run_of(config: str, **changes: Any) -> tuple[TrainOptions, Game, Model]:
    """A config's settings and game, and its model with the shapes of weights alone."""
    options = TrainOptions(**merged(read_config(CONFIGS / f"{config}.yaml"), changes), out=Path("unused"))
    game, models = mousehive.make_game(options.game, options.rules, **options.maze_rules), []

    def weights() -> Any:
        models.append(new_model(game, options.model))
        return models[0].variables["params"]

    params = jax.eval_shape(weights)
    return options, game, Model(models[0].spec, models[0].variables | {"params": params})


def _one_call(stage: Stage, model: Model, batch: Any = None) -> Lowered:
    mesh, seed = stage.descent.mesh, np.uint32(0)

    def begin(traced: Traced, params: Any) -> TrainState:
        return traced.value.begin(params, seed)

    state = jax.eval_shape(begin, stage.traced, model.variables["params"])
    traced, seed, first, count = shapes_on((stage.traced, seed, np.int32(0), np.int32(1)), mesh)
    state = shapes_on(state, stage.descent.shardings(state))
    return stage.program.lower(traced, state, (seed, batch, None), first, count)


def ppo_update(config: str) -> Lowered:
    options, game, model = _run_of(config, reinforcement={"evaluate_every": 1})
    played = game if options.opponents is None else load_pool(game, options.opponents)
    return _one_call(reinforcement_stage(played, model, options, h100_mesh(), seeds=1), model)


def card_step(devices: int, **supervised: int) -> Lowered:
    options, game, model = _run_of("card", supervised=supervised | {"evaluate_every": 1})
    mesh, dataset = h100_mesh(devices), SimpleNamespace(steps=250)

    def rows(dtype: type, *shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(
            (1, options.supervised.batch, *shape), dtype, sharding=jax.NamedSharding(mesh, P(None, AXIS))
        )

    observations, actions = rows(np.float32, model.spec.config.state_dim), rows(np.int32, game.grammar.length)
    batch = Batch(observations, actions, rows(np.float32), rows(np.float32), rows(bool))
    return _one_call(SupervisedStage.of(game, model, options, mesh, [dataset]), model, batch)


CARD_STATE_GIGABYTES = 4 * 4 * 177_553_522 / 1e9  # float32 weights, gradients and two moments


# Slowest first, so that the workers end together.
ROWS = {
    # With one state for each part, activations take no room.
    "card-weights-on-8": Row(
        partial(card_step, 8, batch=32), Budget(35, CARD_STATE_GIGABYTES / 4), work(6_200, 8_100, 17)
    ),
    "mouse-ppo-update": Row(partial(ppo_update, "mouse"), Budget(30, 0.2), work(11_285, 1_500, 7.2)),
    "any-maze-transformer": Row(
        partial(decision, "mouse", "transformer", ANY_MAZE), Budget(16, 1.2), work(1_119, 4_000, 77.6)
    ),
    "mouse-transformer-rollout": Row(partial(rollout, "mouse", "transformer"), Budget(12, 0.3), work(7_344, 15_900, 3)),
    "mouse-planner-rollout": Row(partial(rollout, "mouse", "planner"), Budget(8, 0.25), work(2_104, 5_800, 3.2)),
    "any-maze-step": Row(partial(step, "mouse", **ANY_MAZE), Budget(4, 0.01), work(80, 11, 0.11)),
    "hive-ppo-update": Row(partial(ppo_update, "hive"), work(15_332, 2_700, 2.9, seconds=35, memory_gigabytes=0.1)),
    "eggroll-generation": Row(eggroll_generation, work(4_856, 104_000, 46, seconds=25, memory_gigabytes=2)),
    # mctx asks the host whether to go on, on its way down a tree and on its way up.
    "hive-search": Row(
        partial(decision, "hive", "transformer+search"),
        work(2_088, 5_100, 9.2, seconds=15, memory_gigabytes=0.3, host_reads=32),
    ),
    "any-maze-planner": Row(partial(decision, "mouse", "planner", ANY_MAZE), Budget(4, 0.4), work(183, 961, 2.4)),
    "new-mazes": Row(new_mazes, work(429, 145, 0.4, seconds=11, memory_gigabytes=0.02)),
    "swarm-generation": Row(swarm_generation, work(3_541, 7_000, 1.9, seconds=10, memory_gigabytes=0.3)),
    "mouse-transformer": Row(partial(decision, "mouse", "transformer"), Budget(8, 0.3), work(330, 882, 16.8)),
    "mouse-transformer-bfloat16": Row(
        partial(decision, "mouse", "transformer", precision="bfloat16"), Budget(8, 0.2), work(322, 500, 17.8)
    ),
    "hive-minimax-rollout": Row(
        partial(rollout, "hive", "minimax"), work(3_522, 7_200, 1.9, seconds=8, memory_gigabytes=0.3)
    ),
    "swarm-transformer": Row(partial(decision, "swarm", "transformer"), Budget(8, 0.3), work(82, 304, 5.4)),
    "hive-transformer": Row(
        partial(decision, "hive", "transformer"), work(34, 192, 4.6, seconds=5, memory_gigabytes=0.2)
    ),
    "swarm-step": Row(partial(step, "swarm"), work(57, 143, 1.7, seconds=5, memory_gigabytes=0.2)),
    "mouse-planner": Row(partial(decision, "mouse", "planner"), Budget(4, 0.25), work(68, 283, 1.8)),
    "hive-minimax": Row(partial(decision, "hive", "minimax"), work(45, 138, 1.7, seconds=3, memory_gigabytes=0.2)),
    "mouse-step": Row(partial(step, "mouse"), Budget(3, 0.01), work(21, 5, 0.06)),
    "hive-step": Row(partial(step, "hive"), work(21, 4, 0.02, seconds=3, memory_gigabytes=0.02)),
    "pool-ppo-update": Row(partial(ppo_update, "swarm"), Budget(45, 1), work(20_601, 3_400, 9.2)),
    "card-step-on-1": Row(partial(card_step, 1), Budget()),
    "card-step-on-8": Row(partial(card_step, 8), Budget()),
    "card-step-on-8-in-one-part": Row(partial(card_step, 8, accumulate=1), Budget()),
}
# These are compiled only when their path is named. They are slow, or part of a program that is compiled anyway.
ON_REQUEST = {
    "default": {"pool-ppo-update", "card-step-on-1", "card-step-on-8", "card-step-on-8-in-one-part"},
    "long": {"pool-ppo-update", "mouse-ppo-update", "card-weights-on-8"}
    | {"mouse-step", "any-maze-step", "mouse-planner", "mouse-transformer", "mouse-transformer-bfloat16"},
}


def check(name: str, program: str) -> tuple[str, bool]:
    """A line of the report, and whether the program keeps to its budget."""
    with compiling_for(h100_mesh(), TURNS[program]):
        lowered = ROWS[name].lower()
    began = time.process_time()
    compiled = lowered.compile()
    seconds, counts = time.process_time() - began, count_work(compiled.as_text())
    amounts = counts["host_reads"], counts["launches"], counts["bytes"] / 1e6, flops(compiled) / 1e9
    found = Budget(seconds, memory_bytes(compiled) / 1e9, *amounts)

    budget = getattr(ROWS[name], program)
    limits = budget._replace(seconds=SLOW_MACHINE * budget.seconds)
    faults = [f"{what} over {limit:g}" for what, limit in limits._asdict().items() if getattr(found, what) > limit]
    traffic = [f"{kind} {counts[kind] / 1e9:.3f} GB" for kind in COLLECTIVES if counts[kind]]
    line = "{:28}{:8}{:10.1f}{:11.2f}{:12}{:10,}{:12,.0f}{:9.2f}".format(name, program, *found)
    return "  ".join([line, *traffic, *(f"FAILS: {fault}" for fault in faults)]), not faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ROWS))
    parser.add_argument("--only", choices=TURNS, help="compile only this program of each path")
    options = parser.parse_args()
    if unknown := set(options.names) - ROWS.keys():
        parser.error(f"unknown path {unknown.pop()}: see --help")
    jobs = [
        (name, program)
        for name in options.names or ROWS
        for program in ([options.only] if options.only else TURNS)
        if getattr(ROWS[name], program) and (options.names or name not in ON_REQUEST[program])
    ]
    if not jobs:
        parser.error("these paths have no loop to unroll, so they have only the default program")

    print(f"{'compiled, not run':28}program  compile s  memory GB  host reads  launches  MB written    GFLOP")
    passed = True
    with ProcessPoolExecutor(min(len(jobs), os.cpu_count() or 1, 4), get_context("spawn")) as workers:
        for line, is_within_budget in workers.map(check, *zip(*jobs, strict=True)):
            print(line, flush=True)
            passed &= is_within_budget
    sys.exit(not passed)


if __name__ == "__main__":
    main()
