"""Gradient steps over every device of every host."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, ArrayLike, Float, Key, PyTree

from mousehive_core.errors import UserError
from policy_jax import devices
from policy_jax.devices import AXIS
from policy_jax.nn.decoding import Decoder
from policy_jax.nn.model import Model
from policy_jax.nn.precision import Precision
from policy_jax.nn.shards import Shard, is_shard
from policy_jax.pytrees import Traced, as_pytree
from policy_jax.training.optimisers import make_optimiser
from policy_jax.training.settings import StageSettings, TrainingSettings

Metrics: TypeAlias = dict[str, Float[Array, "..."]]
Totals: TypeAlias = dict[str, Float[Array, "*steps 2"]]
"""For each figure of a loss, its sum and how many numbers went into that."""


class TrainState(NamedTuple):
    """All that training changes, and that a checkpoint saves.

    Attributes:
        params: the network's weights.
        games: the games in play, which `Learner.collect` moves on.
        replay: the levels that are kept for replay.
        own: whatever `Algorithm.init` gave, such as a target network or a replay buffer.
        tally: within a step, how many games have ended, been won, and outlasted their `max_turns`.
    """

    params: PyTree
    optimiser: PyTree
    games: PyTree = None
    replay: PyTree = None
    own: PyTree = None
    tally: Float[Array, "3"] | None = None


def totals_of(figures: dict[str, Any], sown: dict[str, Float[Array, " batch"]]) -> Totals:
    """Sums a loss's figures where its entry `counted` is true. What the network has sown adds to `loss`."""
    if not isinstance(figures, dict) or "loss" not in figures:
        raise UserError("a loss function must return a dict of arrays, with one named 'loss'")
    counted = figures.get("counted", True)

    def total(values: ArrayLike, counted: ArrayLike) -> Float[Array, "2"]:
        values, counted = jnp.broadcast_arrays(values, counted)
        return jnp.stack([jnp.where(counted, values, 0).sum(dtype=jnp.float32), counted.sum(dtype=jnp.float32)])

    totals = {name: total(values, counted) for name, values in figures.items() if name != "counted"}
    for name, values in sown.items():
        totals[f"{name}_loss" if name in totals else name] = total(values, True)
        totals["loss"] = totals["loss"].at[0].add(values.sum())
    return totals


def means_of(totals: Totals) -> Metrics:
    return {name: total[..., 0].sum() / total[..., 1].sum().clip(1) for name, total in totals.items()}


def largest_divisor(number: int, at_most: int) -> int:
    return max(count for count in range(1, at_most + 1) if number % count == 0)


class Descent(NamedTuple):
    """Gradient descent on one network. Batches are split over the mesh, and the weights are copied or sharded.

    Attributes:
        parts: how many pieces of a device's share of a batch are worth making, to fit its memory or cache.
    """

    decoder: Decoder
    tables: PyTree
    settings: Any
    mesh: Mesh
    shard_weights: bool
    precision: Precision
    parts: int

    @classmethod
    def of(cls, model: Model, settings: StageSettings, run: TrainingSettings, mesh: Mesh) -> "Descent":
        if settings.batch % (mesh.size * settings.accumulate):
            raise UserError(
                f"a batch of {settings.batch} does not split over {mesh.size} devices x {settings.accumulate} parts"
            )
        tuning, rows = devices.tuning(mesh), settings.batch // (mesh.size * settings.accumulate)
        precision = tuning.training_precision if run.precision == "auto" else run.precision
        decoder = model.decoder(precision, remat=run.remat, training=True)
        parts = math.ceil(rows * model.tokens_per_sample / tuning.tokens_at_once)
        is_sharded = run.shard_weights and mesh.size > 1
        return cls(decoder, model.variables["tables"], settings, mesh, is_sharded, precision, parts)

    def _spec(self, path: tuple, leaf: Array) -> P:
        """Kernels are nearly all of a network. The optimiser's arrays have their weights' names."""
        is_kernel = bool(path) and getattr(path[-1], "key", None) == "kernel" and leaf.ndim == 2
        return P(None, AXIS) if self.shard_weights and is_kernel and leaf.shape[1] % self.mesh.size == 0 else P()

    def shardings(self, state: TrainState) -> TrainState:
        """Where each array belongs. One with a row for each env lies with those envs."""
        envs = state.games and state.games.turn.shape

        def as_weights(path: tuple, leaf: Array) -> NamedSharding:
            return NamedSharding(self.mesh, self._spec(path, leaf))

        def by_env(path: tuple, leaf: Array) -> NamedSharding:
            return NamedSharding(self.mesh, P(AXIS)) if leaf.shape[:1] == envs else as_weights(path, leaf)

        games, own = jax.tree.map_with_path(by_env, (state.games, state.own))
        return jax.tree.map_with_path(as_weights, state)._replace(games=games, own=own)

    def placed(self, state: TrainState) -> TrainState:
        return jax.lax.with_sharding_constraint(state, self.shardings(state))

    def begin(self, params: PyTree) -> TrainState:
        return TrainState(params, make_optimiser(self.settings, 0, 1).init(params))

    def on_each_device(self, work: Callable[..., PyTree], params: PyTree, rows: PyTree, out_specs: PyTree) -> PyTree:
        """`work(variables, its share of the rows)`, where a sharded kernel is a `Shard`.

        The arrays of a `partial` go to the devices with it. JAX cannot index an array that `work` only closes over.
        """
        specs = jax.tree.map_with_path(self._spec, params)

        def on_one(params: PyTree, shared: Traced, rows: PyTree) -> PyTree:
            work, tables = shared.value
            params = jax.tree.map(lambda leaf, spec: leaf if spec == P() else Shard(leaf), params, specs)
            return work({"params": params, "tables": tables}, rows)

        in_specs = specs, P(), P(AXIS)
        spread = jax.shard_map(on_one, mesh=self.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)
        return spread(params, Traced((as_pytree(work), self.tables)), rows)

    def _gradients(
        self, loss: Callable[..., Totals], params: PyTree, batch: PyTree, key: Key[Array, ""]
    ) -> tuple[PyTree, Totals]:
        def summed_over_devices(node: Array | Shard) -> Array:
            return node.columns if isinstance(node, Shard) else jax.lax.psum(node, AXIS)  # a shard's is summed already

        def own_share(loss: Callable, key: Key[Array, ""], variables: PyTree, batch: PyTree) -> tuple[PyTree, Totals]:
            def mean_loss(params: PyTree, part: PyTree, key: Key[Array, ""]) -> tuple[Array, Totals]:
                totals = loss(variables | {"params": params}, part, key)
                return totals["loss"][0] / self.settings.batch, totals

            def add_part(total: PyTree, inputs: tuple) -> tuple[PyTree, Totals]:
                gradient, totals = jax.grad(mean_loss, has_aux=True)(variables["params"], *inputs)
                return optax.tree.add(total, gradient), totals

            accumulate = self.settings.accumulate
            count = accumulate * largest_divisor(len(jax.tree.leaves(batch)[0]) // accumulate, self.parts)
            parts = jax.tree.map(lambda leaf: leaf.reshape(count, -1, *leaf.shape[1:]), batch)
            keys = jax.random.split(jax.random.fold_in(key, jax.lax.axis_index(AXIS)), count)
            gradient, totals = jax.lax.scan(add_part, optax.tree.zeros_like(variables["params"]), (parts, keys))
            totals = jax.tree.map(lambda rows: rows.sum(0), totals)
            return jax.tree.map(summed_over_devices, (gradient, totals), is_leaf=is_shard)

        specs = jax.tree.map_with_path(self._spec, params), P()
        return self.on_each_device(partial(own_share, loss, key), params, batch, specs)

    def step(
        self,
        state: TrainState,
        loss: Callable[[PyTree, PyTree, Key[Array, ""]], Totals],
        batch: PyTree,
        key: Key[Array, ""],
        done: Float[ArrayLike, ""],
        in_all: Float[ArrayLike, ""],
    ) -> tuple[TrainState, Totals]:
        """One step down `loss(variables, part of the batch, key)`, at the learning rate after `done` of `in_all`."""
        gradients, totals = self._gradients(loss, state.params, batch, key)
        optimiser = make_optimiser(self.settings, done, in_all)
        with jax.default_matmul_precision("highest" if self.precision == "float32" else None):  # for Muon
            updates, moments = optimiser.update(gradients, state.optimiser, state.params)
        return self.placed(state._replace(params=optax.apply_updates(state.params, updates), optimiser=moments)), totals
