"""The two precisions in which a network multiplies."""

from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp

from mousehive_core.errors import UserError

Precision = Literal["float32", "bfloat16"]


def compute_dtype(precision: Precision) -> Any:
    if precision not in get_args(Precision):
        raise UserError(f"precision must be {' or '.join(get_args(Precision))}, not {precision!r}")
    return getattr(jnp, precision)


def precision_of(dtype: Any) -> jax.lax.Precision:
    """Unless told otherwise, a GPU multiplies float32 as TF32, and a TPU as bfloat16."""
    return jax.lax.Precision.HIGHEST if dtype == jnp.float32 else jax.lax.Precision.DEFAULT
