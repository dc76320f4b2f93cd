"""One supervised step, timed as `train` takes it."""

from functools import partial
from types import SimpleNamespace

import jax
import numpy as np

from benchmarks.timing import seconds, threaded
from mousehive.loading.models import game_of
from policy_jax import devices
from policy_jax.data.datasets import Samples
from policy_jax.nn.model import Model
from policy_jax.nn.precision import Precision
from policy_jax.training.gradients import TrainState
from policy_jax.training.imitation import SupervisedStage
from policy_jax.training.settings import TrainingSettings


def step_seconds(
    model: Model, observations: np.ndarray, actions: np.ndarray, precision: Precision, budget: float = 2.0
) -> float:
    """Forward with dropout, backward, clipping and AdamW."""
    rows, mesh = len(actions), devices.local_mesh()
    samples = Samples(observations, actions, np.arange(rows), *np.ones((2, rows), np.float32))
    settings = {"data": "given", "batch": rows, "evaluate_every": 1}
    run = TrainingSettings(supervised=settings, precision=precision)
    source = SimpleNamespace(steps=1000, load=lambda first, count: (samples, None))
    stage = SupervisedStage.of(game_of(model.spec), model, run, mesh, [source])
    inputs, traced = stage.load([0], 0, 1)[0][0], jax.device_put(stage.traced, jax.NamedSharding(mesh, jax.P()))

    def step(state: TrainState) -> TrainState:
        with stage.compiling():
            return stage.program(traced, state, inputs, np.int32(0), np.int32(1))[0]

    return seconds(threaded(step, stage.begin(model.variables["params"], 0)), budget)


def step_flops(model: Model, rows: int) -> int:
    """Of the blocks' matrix products alone: two for each weight and token, and twice that again going back."""
    config, block = model.spec.config, model.variables["params"]["blocks_0"]
    tokens = config.num_layers * model.spec.grammar.choices + (config.num_layers - 1) * config.state_tokens
    return 6 * sum(leaf.size for leaf in jax.tree.leaves(block)) * rows * tokens


def product_flops_per_second(dtype: str, size: int) -> float:
    a = jax.random.normal(jax.random.key(0), (size, size), dtype)
    return 2 * size**3 / seconds(partial(jax.jit(partial(jax.numpy.dot, preferred_element_type="float32")), a, a))
