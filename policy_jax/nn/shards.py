"""Weights that are split over the devices, and whole only while their layer multiplies by them."""

from collections.abc import Callable

import flax.struct
import jax
from jaxtyping import Array, Float, PyTree

from policy_jax.devices import AXIS


@flax.struct.dataclass
class Shard:
    """Inside `shard_map`: one device's share of a kernel's columns."""

    columns: Float[Array, "inputs share"]

    def multiply(self, product: Callable[[Array, Array], Array], rows: Float[Array, "rows inputs"]) -> Array:
        """`product(rows, kernel)`. The backward pass gathers the kernel again, and scatters its gradient."""

        @jax.checkpoint
        def gathered_product(rows: Array, columns: Array) -> Array:
            # The barrier holds the gather back until this layer's turn.
            rows, columns = jax.lax.optimization_barrier((rows, columns))
            return product(rows, jax.lax.all_gather(columns.astype(rows.dtype), AXIS, axis=1, tiled=True))

        return gathered_product(rows, self.columns)


def is_shard(node: object) -> bool:
    return isinstance(node, Shard)


def gathered(params: PyTree) -> PyTree:
    """Whole arrays, for layers that know nothing of shards. The backward pass scatters their gradients."""

    def whole(node: Array | Shard) -> Array:
        return jax.lax.all_gather(node.columns, AXIS, axis=1, tiled=True) if isinstance(node, Shard) else node

    return jax.tree.map(whole, params, is_leaf=is_shard)


def is_sharded(variables: PyTree) -> bool:
    return any(map(is_shard, jax.tree.leaves(variables, is_leaf=is_shard)))
