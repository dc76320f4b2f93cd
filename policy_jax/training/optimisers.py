"""AdamW and Muon, with their schedules."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, PyTree

from policy_jax.training.settings import StageSettings

MAX_GRADIENT_NORM, FIRST_RATE_SHARE, LAST_RATE_SHARE = 1.0, 0.1, 0.02
WARM_UP_PARTS = 50  # the rate rises for the first of this many parts of a stage


def _learning_rate(settings: StageSettings, done: Float[ArrayLike, ""], in_all: Float[ArrayLike, ""]) -> Array:
    """After so many gradient steps of a stage. Optax's own schedules cannot take a traced length."""
    done, in_all = jnp.float32(done), jnp.float32(in_all)
    warm_up = in_all // WARM_UP_PARTS
    progress = (done - warm_up) / (in_all - warm_up)
    left = {"cosine": (1 + jnp.cos(jnp.pi * progress)) / 2, "linear": 1 - progress, "constant": 1}[settings.schedule]
    falling = LAST_RATE_SHARE + (1 - LAST_RATE_SHARE) * left
    rising = FIRST_RATE_SHARE + (1 - FIRST_RATE_SHARE) * done / jnp.maximum(warm_up, 1)
    return settings.learning_rate * jnp.where(done < warm_up, rising, falling)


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


def make_optimiser(
    settings: StageSettings, done: Float[ArrayLike, ""], in_all: Float[ArrayLike, ""]
) -> optax.GradientTransformation:
    def rate(
        _: ArrayLike,
    ) -> Array:  # as a schedule, since checkpoints hold the count of steps that Optax keeps for one
        return _learning_rate(settings, done, in_all)

    decay = settings.weight_decay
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
