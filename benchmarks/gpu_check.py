"""Compiles every main path for an H100, and holds it to its budget: python -m benchmarks.gpu_check [NAME ...]"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

os.environ["JAX_PLATFORMS"] = "cpu"  # nothing runs, so a real GPU is left alone

import jax
import numpy as np
from jax.stages import Lowered

import mousehive
from benchmarks.gpu_compiler import COLLECTIVES, count_work, flops, h100_mesh, memory_bytes, shapes_on
from mousehive.loading.opponents import load_pool
from mousehive.options import TrainOptions
from mousehive.targets import TARGETS
from mousehive_core.config import merged, read_config
from policy_jax import EvolutionSettings, Game, hosts
from policy_jax.evaluation.chunking import plan_envs
from policy_jax.evaluation.rollouts import chunk_player
from policy_jax.evolution.fitness import PopulationFitness
from policy_jax.evolution.networks import NetworkFitness
from policy_jax.evolution.search import Search
from policy_jax.nn.model import Model, new_model
from policy_jax.training.imitation import Batch, Imitation
from policy_jax.training.learner import TrainState
from policy_jax.training.ppo import PPO

BATCH = 8192
CONFIGS = Path(__file__).parent.parent / "configs"
ANY_MAZE = {"maze": "random"}
SLOW_MACHINE = 2  # a compile fails only at this multiple of its budget


class Budget(NamedTuple):
    """The most that one call may take."""

    launches: float
    megabytes: float
    gigaflops: float
    seconds: float = 30
    memory_gigabytes: float = 80
    host_reads: int = 0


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
    chunks = chunk_player(game, policy.act, mesh, *plan_envs(policy, mesh, BATCH, games_per_env=8))
    arguments = chunks.inputs(policy.params), jax.random.key(0), np.int32(0), np.int32(BATCH)
    return chunks.on_all.lower(*shapes_on(arguments, mesh))


def _generation(fitness: PopulationFitness, start: Any, **settings: Any) -> Lowered:
    mesh = h100_mesh()
    search = Search(fitness, start, EvolutionSettings(**settings), mesh)
    search.generations_per_call = 1
    return search.generations.lower(*shapes_on((jax.eval_shape(search.init), np.int32(1)), mesh))


def swarm_generation() -> Lowered:
    game, swarm = mousehive.make_game("hive"), TARGETS["swarm"]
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
    game, models = mousehive.make_game(options.game, options.rules), []

    def weights() -> Any:
        models.append(new_model(game, options.model))
        return models[0].variables["params"]

    params = jax.eval_shape(weights)
    return options, game, Model(models[0].spec, models[0].variables | {"params": params})


def _one_call(stage: PPO | Imitation, model: Model, inputs: Any = None) -> Lowered:
    learner, params = stage.learner, model.variables["params"]
    state = jax.eval_shape(stage.begin, shapes_on(params, learner.shardings(params)), np.uint32(0))
    state = shapes_on(state, TrainState(*learner.shardings(state[:2]), learner.split))
    first, count, seed = shapes_on((np.int32(0), np.int32(1), np.uint32(0)), learner.mesh)
    if isinstance(stage, PPO):
        return stage.call.lower([state], first, count, [inputs], [seed], stage.pool)
    return stage.call.lower([state], first, count, [inputs], [(seed, None)])


def ppo_update(config: str) -> Lowered:
    options, game, model = _run_of(config, reinforcement={"evaluate_every": 1})
    played: Any = game if options.opponents is None else load_pool(game, options.opponents)
    with patch.object(hosts, "put", shapes_on):  # these devices can hold no pool
        stage = PPO(played, model, options.reinforcement, options, h100_mesh(), seeds=[0])
    return _one_call(stage, model)


class _PlainObservations:
    """Stands in for a dataset."""

    steps = 250

    def observe(self, observations: Any, shared: None) -> Any:
        return observations


def card_step(devices: int, **supervised: int) -> Lowered:
    options, game, model = _run_of("card", supervised=supervised | {"evaluate_every": 1})
    stage = Imitation([_PlainObservations()], model, options.supervised, options, h100_mesh(devices), seeds=[0])

    def rows(dtype: type, *shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((1, options.supervised.batch, *shape), dtype)

    observations, actions = rows(np.float32, model.spec.config.state_dim), rows(np.int32, game.grammar.length)
    batch = Batch(observations, actions, rows(np.float32), rows(np.float32), rows(bool))
    return _one_call(stage, model, shapes_on(batch, stage.batch_sharding))


CARD_STATE_GIGABYTES = 4 * 4 * 177_553_522 / 1e9  # float32 weights, gradients and two moments

# Slowest first, so that the workers end together.
CHECKED: dict[str, tuple[Callable[[], Lowered], Budget]] = {
    # With one state for each part, activations take no room.
    "card-weights-on-8": (partial(card_step, 8, batch=32), Budget(6_500, 8_500, 17, 90, CARD_STATE_GIGABYTES / 4)),
    "any-maze-transformer": (partial(decision, "mouse", "transformer", ANY_MAZE), Budget(1_150, 19_000, 82, 60)),
    "mouse-transformer-rollout": (partial(rollout, "mouse", "transformer"), Budget(7_800, 17_000, 1.6, 60)),
    "hive-ppo-update": (partial(ppo_update, "hive"), Budget(16_000, 3_000, 3, 45)),
    "mouse-transformer": (partial(decision, "mouse", "transformer"), Budget(330, 900, 18)),
    "mouse-transformer-bfloat16": (
        partial(decision, "mouse", "transformer", precision="bfloat16"),
        Budget(330, 500, 19),
    ),
    "mouse-planner-rollout": (partial(rollout, "mouse", "planner"), Budget(2_200, 8_000, 3.3, 45)),
    "eggroll-generation": (eggroll_generation, Budget(5_200, 110_000, 48, memory_gigabytes=2)),
    "any-maze-planner": (partial(decision, "mouse", "planner", ANY_MAZE), Budget(200, 1_100, 2.5)),
    "any-maze-step": (partial(step, "mouse", **ANY_MAZE), Budget(85, 12, 0.12)),
    "new-mazes": (new_mazes, Budget(450, 160, 0.4)),
    "swarm-transformer": (partial(decision, "swarm", "transformer"), Budget(86, 320, 5.7)),
    # mctx asks the host whether to go on, on its way down a tree and on its way up.
    "hive-search": (partial(decision, "hive", "transformer+search"), Budget(2_200, 5_300, 10, host_reads=32)),
    "mouse-step": (partial(step, "mouse"), Budget(24, 10, 0.06)),
    "mouse-planner": (partial(decision, "mouse", "planner"), Budget(80, 1000, 2.5)),
    "swarm-generation": (swarm_generation, Budget(3_800, 7_500, 2)),
    "hive-minimax-rollout": (partial(rollout, "hive", "minimax"), Budget(3_700, 7_600, 2)),
    "hive-minimax": (partial(decision, "hive", "minimax"), Budget(60, 1000, 2)),
    "hive-transformer": (partial(decision, "hive", "transformer"), Budget(48, 240, 5)),
    "swarm-step": (partial(step, "swarm"), Budget(60, 150, 1.8)),
    "hive-step": (partial(step, "hive"), Budget(12, 5, 0.03)),
}
FITS_IN_MEMORY = Budget(np.inf, np.inf, np.inf, np.inf)
ON_REQUEST = {
    "mouse-ppo-update": (partial(ppo_update, "mouse"), Budget(11_500, 1_500, 7.5, 120)),
    "pool-ppo-update": (partial(ppo_update, "swarm"), Budget(21_500, 3_600, 9.6, 120)),
    "card-step-on-1": (partial(card_step, 1), FITS_IN_MEMORY),
    "card-step-on-8": (partial(card_step, 8), FITS_IN_MEMORY),
    "card-step-on-8-in-one-part": (partial(card_step, 8, accumulate=1), FITS_IN_MEMORY),
}


def check(name: str) -> tuple[str, bool]:
    """A line of the report, and whether the path keeps to its budget."""
    lower, budget = (CHECKED | ON_REQUEST)[name]
    lowered, began = lower(), time.process_time()
    compiled = lowered.compile()
    seconds, work = time.process_time() - began, count_work(compiled.as_text())
    sizes = work["bytes"] / 1e6, flops(compiled) / 1e9, seconds, memory_bytes(compiled) / 1e9
    found = Budget(work["launches"], *sizes, work["host_reads"])

    limits = budget._replace(seconds=SLOW_MACHINE * budget.seconds)
    faults = [f"{what} over {limit:g}" for what, limit in limits._asdict().items() if getattr(found, what) > limit]
    traffic = [f"{kind} {work[kind] / 1e9:.3f} GB" for kind in COLLECTIVES if work[kind]]
    line = "{:28}{:9,}{:12,.0f}{:9.2f}{:11.0f}{:11.2f}{:12}".format(name, *found)
    return "  ".join([line, *traffic, *(f"FAILS: {fault}" for fault in faults)]), not faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CHECKED | ON_REQUEST))
    names = parser.parse_args().names or list(CHECKED)
    if unknown := set(names) - (CHECKED | ON_REQUEST).keys():
        parser.error(f"unknown path {unknown.pop()}: see --help")
    print(f"{'compiled, not run':29}launches  MB written    GFLOP  compile s  memory GB  host reads")
    passed = True
    with ProcessPoolExecutor(min(len(names), os.cpu_count() or 1, 4), get_context("spawn")) as workers:
        for line, is_within_budget in workers.map(check, names):
            print(line, flush=True)
            passed &= is_within_budget
    sys.exit(not passed)


if __name__ == "__main__":
    main()
