"""One supervised step, timed as `train` takes it."""

from functools import partial

import jax
import numpy as np
from jaxtyping import PyTree

from benchmarks.timing import seconds, threaded
from policy_jax import devices, hosts
from policy_jax.nn.model import Model
from policy_jax.nn.precision import Precision
from policy_jax.training.imitation import Batch, imitation_loss
from policy_jax.training.learner import Learner, Sums
from policy_jax.training.settings import StageSettings, TrainingSettings


def step_seconds(
    model: Model, observations: np.ndarray, actions: np.ndarray, precision: Precision, budget: float = 2.0
) -> float:
    """Forward with dropout, backward, clipping and AdamW."""
    rows, key = len(actions), jax.random.key(0)
    learner = Learner(
        model, StageSettings(batch=rows), TrainingSettings(precision=precision), 1000, devices.local_mesh()
    )
    batch = hosts.put(Batch(observations, actions, *np.ones((2, rows), np.float32), np.ones(rows, bool)), learner.split)

    def loss(variables: PyTree, part: Batch, key: jax.Array, _: None) -> Sums:
        return imitation_loss(model.decoder(precision, training=True), 0.5, variables, part, key)

    call = learner.many_steps(lambda state, _, __, batch: learner.step(loss, state, batch, key, None), length=1)
    first = jax.jit(learner.begin)(model.variables["params"])
    return seconds(threaded(lambda state: call(state, np.int32(0), np.int32(1), [None], [batch])[0], [first]), budget)


def step_flops(model: Model, rows: int) -> int:
    """Of the blocks' matrix products alone: two for each weight and token, and twice that again going back."""
    config, block = model.spec.config, model.variables["params"]["blocks_0"]
    tokens = config.num_layers * model.spec.grammar.choices + (config.num_layers - 1) * config.state_tokens
    return 6 * sum(leaf.size for leaf in jax.tree.leaves(block)) * rows * tokens


def product_flops_per_second(dtype: str, size: int) -> float:
    a = jax.random.normal(jax.random.key(0), (size, size), dtype)
    return 2 * size**3 / seconds(partial(jax.jit(partial(jax.numpy.dot, preferred_element_type="float32")), a, a))
