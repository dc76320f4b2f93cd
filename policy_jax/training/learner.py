"""Gradient steps over every device of every host."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float, Int, Key, PyTree, UInt32

from mousehive_core.errors import UserError
from policy_jax import devices
from policy_jax.batching import take
from policy_jax.devices import AXIS
from policy_jax.loops import even_share, scan_first
from policy_jax.nn.model import Model
from policy_jax.nn.precision import Precision
from policy_jax.nn.shards import Shard, is_shard
from policy_jax.training.optimisers import make_optimiser
from policy_jax.training.settings import StageSettings, TrainingSettings

Seed: TypeAlias = UInt32[Array, ""]
Metrics: TypeAlias = dict[str, Float[Array, " steps"]]
Sums: TypeAlias = dict[str, Float[Array, ""]]
Loss: TypeAlias = Callable[[PyTree, PyTree, Key[Array, ""], PyTree], Sums]
"""`(variables, batch, key, shared) -> sums`: totals over the batch's tokens, among them `loss` and `tokens`."""

MOST_STEPS_PER_CALL = 64


class TrainState(NamedTuple):
    """All that a stage changes.

    Attributes:
        games: reinforcement learning's games in play, split over the devices.
        replay: its levels to replay, copied to each device.
    """

    params: PyTree
    optimiser: PyTree
    games: PyTree = None
    replay: PyTree = None


def largest_divisor(number: int, at_most: int) -> int:
    return max(count for count in range(1, at_most + 1) if number % count == 0)


def side_by_side(work: Callable[..., PyTree], arguments: list[tuple]) -> list[PyTree]:
    """Inside `jit`: `[work(*each) for each in arguments]`, under one `vmap` if there are several."""
    if len(arguments) == 1:
        return [work(*arguments[0])]
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *arguments)
    results = jax.vmap(work)(*stacked)
    return [take(results, index) for index in range(len(arguments))]


class Learner:
    """Batches are split over the mesh. Each device has a copy of the weights or, if they are sharded, a share."""

    def __init__(self, model: Model, settings: StageSettings, run: TrainingSettings, updates: int, mesh: Mesh) -> None:
        if settings.batch % (mesh.size * settings.accumulate):
            raise UserError(
                f"a batch of {settings.batch} does not split over {mesh.size} devices x {settings.accumulate} parts"
            )
        self.settings, self.mesh = settings, mesh
        self.tuning = devices.tuning(mesh)
        self.tables = model.variables["tables"]
        self.weight_count = model.weight_count
        self.shard_weights = run.shard_weights and mesh.size > 1
        self.precision: Precision = self.tuning.training_precision if run.precision == "auto" else run.precision
        self.optimiser = make_optimiser(settings, updates)
        self.copied, self.split = NamedSharding(mesh, P()), NamedSharding(mesh, P(AXIS))

        rows = settings.batch // (mesh.size * settings.accumulate)
        parts_that_fit = math.ceil(rows * model.tokens_per_sample / self.tuning.tokens_at_once)
        self.parts = settings.accumulate * largest_divisor(rows, parts_that_fit)

    def steps_per_call(self, steps: int, samples_per_step: int) -> int:
        """As many as take under a second, and about evenly fill the time between evaluations or checkpoints.

        `samples_per_step` counts those of every seed.
        """
        work = self.weight_count * samples_per_step // self.mesh.size
        most = min(max(self.tuning.work_per_call // work, 1), MOST_STEPS_PER_CALL)
        return even_share(min(steps, self.settings.evaluate_every, self.settings.checkpoint_every), most)

    def _is_sharded(self, path: tuple, leaf: Array) -> bool:
        """Kernels are nearly all of a network. The optimiser's arrays have their weights' names."""
        is_kernel = getattr(path[-1], "key", None) == "kernel" and leaf.ndim == 2
        return self.shard_weights and is_kernel and leaf.shape[1] % self.mesh.size == 0

    def _specs(self, weights: PyTree) -> PyTree:
        return jax.tree.map_with_path(lambda *leaf: P(None, AXIS) if self._is_sharded(*leaf) else P(), weights)

    def shardings(self, weights: PyTree) -> PyTree:
        return jax.tree.map(lambda spec: NamedSharding(self.mesh, spec), self._specs(weights))

    def placed(self, state: TrainState) -> TrainState:
        """Inside `jit`: puts each leaf where it belongs."""
        games = jax.tree.map(lambda _: self.split, state.games)
        replay = jax.tree.map(lambda _: self.copied, state.replay)
        return jax.lax.with_sharding_constraint(
            state, TrainState(self.shardings(state.params), self.shardings(state.optimiser), games, replay)
        )

    def begin(self, params: PyTree, games: PyTree = None, replay: PyTree = None) -> TrainState:
        return self.placed(TrainState(params, self.optimiser.init(params), games, replay))

    def on_each_device(self, work: Callable[[PyTree], PyTree], own: PyTree) -> PyTree:
        """`work` on each device's rows of `own`."""
        return jax.shard_map(work, mesh=self.mesh, in_specs=P(AXIS), out_specs=P(AXIS), check_vma=False)(own)

    def with_weights(
        self, work: Callable[..., PyTree], params: PyTree, own: PyTree, *shared: PyTree, out_specs: PyTree
    ) -> PyTree:
        """`work(params, rows, *shared)` on each device, where a sharded kernel is a `Shard`."""
        specs = self._specs(params)

        def on_one(params: PyTree, own: PyTree, shared: tuple) -> PyTree:
            params = jax.tree.map(lambda leaf, spec: leaf if spec == P() else Shard(leaf), params, specs)
            return work(params, own, *shared)

        spread = jax.shard_map(
            on_one, mesh=self.mesh, in_specs=(specs, P(AXIS), P()), out_specs=out_specs, check_vma=False
        )
        return spread(params, own, shared)

    def _gradients(
        self, loss: Loss, params: PyTree, batch: PyTree, key: Key[Array, ""], shared: PyTree
    ) -> tuple[PyTree, Sums]:
        @jax.jit
        def gradient(params: PyTree, part: PyTree, key: Key[Array, ""], shared: PyTree) -> tuple[PyTree, Sums]:
            def mean_loss(params: PyTree) -> tuple[Array, Sums]:
                sums = loss({"params": params, "tables": self.tables}, part, key, shared)
                return sums["loss"] / self.settings.batch, sums

            return jax.grad(mean_loss, has_aux=True)(params)

        def summed_over_devices(node: Array | Shard) -> Array:
            return node.columns if isinstance(node, Shard) else jax.lax.psum(node, AXIS)  # a shard's is summed already

        def own_share(params: PyTree, batch: PyTree, key: Key[Array, ""], shared: PyTree) -> tuple[PyTree, Sums]:
            def add_part(total: PyTree, inputs: tuple) -> tuple[PyTree, None]:
                return optax.tree.add(total, gradient(params, *inputs, shared)), None

            parts = jax.tree.map(lambda leaf: leaf.reshape(self.parts, -1, *leaf.shape[1:]), batch)
            keys = jax.random.split(jax.random.fold_in(key, jax.lax.axis_index(AXIS)), self.parts)
            shapes = jax.eval_shape(gradient, params, jax.tree.map(lambda leaf: leaf[0], parts), keys[0], shared)
            total = jax.lax.scan(add_part, jax.tree.map(jnp.zeros_like, shapes), (parts, keys))[0]
            return jax.tree.map(summed_over_devices, total, is_leaf=is_shard)

        return self.with_weights(own_share, params, batch, key, shared, out_specs=(self._specs(params), P()))

    def step(
        self, loss: Loss, state: TrainState, batch: PyTree, key: Key[Array, ""], shared: PyTree
    ) -> tuple[TrainState, Sums]:
        gradients, sums = self._gradients(loss, state.params, batch, key, shared)
        with jax.default_matmul_precision("highest" if self.precision == "float32" else None):  # for Muon
            updates, optimiser = self.optimiser.update(gradients, state.optimiser, state.params)
        params = optax.apply_updates(state.params, updates)
        # Weights that overflow must stop the run now, before they can be saved.
        sums["loss"] = jnp.where(jnp.isfinite(optax.tree.norm(params)), sums["loss"], jnp.nan)
        return self.placed(state._replace(params=params, optimiser=optimiser)), sums

    def many_steps(self, one_step: Callable[..., tuple[TrainState, Sums]], length: int) -> jax.stages.Wrapped:
        """Compiles up to `length` steps of every seed as one call, `(states, first, count, inputs, shared, *common)`.

        It returns the states and the metrics. `states`, which are donated, `inputs` and `shared` have an item for each
        seed. `one_step` takes one state, the step's number, its row of `inputs`, its `shared`, and all of `common`.
        """

        def steps(
            states: list[TrainState],
            first: Int[Array, ""],
            count: Int[Array, ""],
            inputs: list,
            shared: list,
            *common: PyTree,
        ) -> tuple[list[TrainState], list[Metrics]]:
            numbers = first + jnp.arange(length, dtype=jnp.int32)

            def of_one_seed(state: TrainState, inputs: PyTree, shared: PyTree) -> tuple[TrainState, Metrics]:
                rows = numbers, inputs
                return scan_first(count, lambda state, row: one_step(state, *row, shared, *common), state, rows)

            results = side_by_side(of_one_seed, list(zip(states, inputs, shared, strict=True)))
            states = [self.placed(state) for state, _ in results]
            return states, [jax.lax.with_sharding_constraint(metrics, self.copied) for _, metrics in results]

        return jax.jit(steps, donate_argnums=0, compiler_options=self.tuning.compiler_options)
