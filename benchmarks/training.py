"""One supervised step, timed as `train` takes it."""

from functools import partial

import jax
import numpy as np

from benchmarks.timing import seconds, threaded
from policy_jax import devices
from policy_jax.model.model import Model, Precision
from policy_jax.training.datasets import Samples
from policy_jax.training.learner import Learner, Progress, put
from policy_jax.training.settings import StageSettings
from policy_jax.training.supervised import imitation_loss


def step_seconds(
    model: Model, observations: np.ndarray, actions: np.ndarray, precision: Precision, budget: float = 2.0
) -> float:
    """Forward, backward, clipping and AdamW."""
    rows, key = len(actions), jax.random.key(0)
    learner = Learner(StageSettings(batch=rows), model.spec.config, 1000, devices.local_mesh(), shard_weights=False)
    batch = put(
        Samples(observations, actions, np.zeros(rows, np.int32), *np.ones((2, rows), np.float32)), learner.split
    )
    loss = partial(imitation_loss, model.decoder(precision), 0.5)
    step = learner.jit(lambda progress, batch: learner.step(loss, progress, model.variables["tables"], batch, key)[0])
    first = jax.jit(lambda params: learner.placed(Progress(params, learner.optimiser.init(params))))(
        model.variables["params"]
    )
    return seconds(threaded(lambda progress: step(progress, batch), first), budget)


def step_flops(model: Model, rows: int) -> int:
    """Of the blocks' matrix products alone: two for each weight and token, and twice that again going back."""
    config, block = model.spec.config, model.variables["params"]["blocks_0"]
    tokens = config.num_layers * model.spec.grammar.choices + (config.num_layers - 1) * config.state_tokens
    return 6 * sum(leaf.size for leaf in jax.tree.leaves(block)) * rows * tokens


def product_flops_per_second(dtype: str, size: int) -> float:
    a = jax.random.normal(jax.random.key(0), (size, size), dtype)
    return 2 * size**3 / seconds(partial(jax.jit(partial(jax.numpy.dot, preferred_element_type="float32")), a, a))
