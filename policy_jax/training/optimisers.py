"""AdamW and Muon, with their schedules."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from policy_jax.training.settings import StageSettings

MAX_GRADIENT_NORM, WARM_UP_SHARE, LAST_RATE_SHARE = 1.0, 0.02, 0.02


def _schedule(settings: StageSettings, updates: int) -> optax.Schedule:
    peak, warm_up = settings.learning_rate, int(WARM_UP_SHARE * updates)
    falling = {
        "cosine": optax.cosine_decay_schedule(peak, updates - warm_up, LAST_RATE_SHARE),
        "linear": optax.linear_schedule(peak, peak * LAST_RATE_SHARE, updates - warm_up),
        "constant": optax.constant_schedule(peak),
    }[settings.schedule]
    return optax.join_schedules([optax.linear_schedule(peak / 10, peak, max(warm_up, 1)), falling], [warm_up])


def _names(path: tuple) -> list[str]:
    """Of the modules that hold a weight, outermost first, and then of the weight."""
    return [str(entry.key) for entry in path if isinstance(entry, jax.tree_util.DictKey)]


def _hidden_matrices(params: PyTree) -> PyTree:
    """For Muon: every Flax kernel outside the heads. A convolution's is a matrix from a patch to its features."""

    def choose(path: tuple, leaf: Array) -> optax.contrib.MuonDimensionNumbers | None:
        names = _names(path)
        if names[-1] != "kernel" or leaf.ndim < 2 or "head" in names[0]:
            return None
        last = leaf.ndim - 1
        return optax.contrib.MuonDimensionNumbers(reduction_axis=tuple(range(last)), output_axis=last)

    return jax.tree.map_with_path(choose, params)


def make_optimiser(settings: StageSettings, updates: int) -> optax.GradientTransformation:
    rate, decay = _schedule(settings, updates), settings.weight_decay
    if settings.optimiser == "muon":
        rule = optax.contrib.muon(
            rate,
            weight_decay=decay,
            adam_b2=0.99,
            adam_weight_decay=decay,
            muon_weight_dimension_numbers=_hidden_matrices,
            consistent_rms=0.2,
        )
    else:
        rule = optax.adamw(rate, b2=0.99, weight_decay=decay)
    clipped = optax.chain(optax.clip_by_global_norm(MAX_GRADIENT_NORM), rule)

    def update(gradients: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        # Both rules read the weights only to decay them, and Muon's Adam half takes no mask.
        matrices = jax.tree.map(lambda leaf: leaf if leaf.ndim > 1 else jnp.zeros_like(leaf), params)
        # Muon's code and its rank promotion are Optax's, not the user's to put right.
        with jax.numpy_rank_promotion("allow"):
            return clipped.update(gradients, state, matrices)

    return optax.GradientTransformation(clipped.init, update)
