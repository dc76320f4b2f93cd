"""One gradient step over every device of every host."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float, Key, PyTree

from mousehive_pi.errors import UserError
from mousehive_pi.model_spec import ModelConfig
from policy_jax import devices
from policy_jax.devices import AXIS
from policy_jax.training.settings import StageSettings

Sums: TypeAlias = dict[str, Float[Array, ""]]
Loss: TypeAlias = Callable[[PyTree, PyTree, Key[Array, ""]], Sums]
"""`(variables, batch, key) -> sums`: totals over the batch's tokens, among them `loss` and `tokens`."""

MAX_GRADIENT_NORM, WARM_UP_SHARE, LAST_RATE_SHARE = 1.0, 0.02, 0.02
CPU_TOKENS_AT_ONCE = 2048  # about what a core's cache holds at the default width


class Progress(NamedTuple):
    """All that a stage changes. `games` holds reinforcement learning's games in play."""

    params: PyTree
    optimiser: PyTree
    games: PyTree = None


def make_optimiser(settings: StageSettings, updates: int) -> optax.GradientTransformation:
    peak, warm_up = settings.learning_rate, int(WARM_UP_SHARE * updates)
    falling = {
        "cosine": optax.cosine_decay_schedule(peak, updates - warm_up, LAST_RATE_SHARE),
        "linear": optax.linear_schedule(peak, peak * LAST_RATE_SHARE, updates - warm_up),
        "constant": optax.constant_schedule(peak),
    }[settings.schedule]
    rate = optax.join_schedules([optax.linear_schedule(peak / 10, peak, max(warm_up, 1)), falling], [warm_up])
    rule = optax.adamw(
        rate,
        b2=0.99,
        weight_decay=settings.weight_decay,
        mask=lambda params: jax.tree.map(lambda leaf: leaf.ndim > 1, params),
    )
    if settings.optimiser == "muon":

        def hidden_matrices(params: PyTree) -> PyTree:
            def choose(path: tuple, leaf: Array) -> optax.contrib.MuonDimensionNumbers | None:
                is_hidden = path[-1].key == "kernel" and "head" not in path[0].key
                return optax.contrib.MuonDimensionNumbers() if is_hidden else None

            return jax.tree.map_with_path(choose, params)

        rule = optax.contrib.muon(
            rate,
            weight_decay=settings.weight_decay,
            adam_b2=0.99,
            muon_weight_dimension_numbers=hidden_matrices,
            consistent_rms=0.2,
        )
    return optax.chain(optax.clip_by_global_norm(MAX_GRADIENT_NORM), rule)


def put(tree: PyTree, shardings: PyTree) -> PyTree:
    """Places data that every host has a copy of."""
    return jax.tree.map(
        lambda leaf, sharding: jax.make_array_from_callback(np.shape(leaf), sharding, np.asarray(leaf).__getitem__),
        tree,
        jax.tree.broadcast(shardings, tree),
    )


def largest_divisor(number: int, at_most: int) -> int:
    return max(count for count in range(1, at_most + 1) if number % count == 0)


def _part_count(rows: int, accumulate: int, config: ModelConfig) -> int:
    """Into how many equal parts a device splits its rows. A CPU is faster with more than were asked for."""
    if not devices.on_cpu():
        return accumulate
    rows //= accumulate
    tokens = rows * (config.state_tokens + config.max_program_length)
    return accumulate * largest_divisor(rows, -(-tokens // CPU_TOKENS_AT_ONCE))


class Learner:
    """Batches are split over the mesh. Weights are copied to each device or, if sharded, gathered for each step."""

    def __init__(
        self, settings: StageSettings, config: ModelConfig, updates: int, mesh: Mesh, shard_weights: bool
    ) -> None:
        if settings.batch % (mesh.size * settings.accumulate):
            raise UserError(
                f"a batch of {settings.batch} does not split over {mesh.size} devices x {settings.accumulate} parts"
            )
        self.settings, self.mesh, self.shard_weights = settings, mesh, shard_weights
        self.parts = _part_count(settings.batch // mesh.size, settings.accumulate, config)
        self.optimiser = make_optimiser(settings, updates)
        self.copied, self.split = NamedSharding(mesh, P()), NamedSharding(mesh, P(AXIS))

    def _weight_sharding(self, leaf: Array) -> NamedSharding:
        axes = [axis for axis, size in enumerate(leaf.shape) if size % self.mesh.size == 0]
        return NamedSharding(self.mesh, P(*[None] * axes[0], AXIS)) if self.shard_weights and axes else self.copied

    def jit(self, update: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """Compiles an update, which may reuse the memory of its first argument."""
        return jax.jit(update, donate_argnums=0, compiler_options=devices.compiler_options())

    def placed(self, progress: Progress) -> Progress:
        """Inside `jit`: puts each leaf where it belongs."""
        params, optimiser = jax.tree.map(self._weight_sharding, progress[:2])
        return jax.lax.with_sharding_constraint(
            progress, Progress(params, optimiser, jax.tree.map(lambda _: self.split, progress.games))
        )

    def on_each_device(self, work: Callable[..., PyTree], *, result_is_split: bool) -> Callable[..., PyTree]:
        """Maps `work(shared, own)` over the mesh, with `own` split along its first axis."""
        return jax.shard_map(
            work,
            mesh=self.mesh,
            in_specs=(P(), P(AXIS)),
            out_specs=P(AXIS) if result_is_split else P(),
            check_vma=False,
        )

    def step(
        self, loss: Loss, progress: Progress, tables: PyTree, batch: PyTree, key: Key[Array, ""]
    ) -> tuple[Progress, Sums]:
        def own_share(shared: tuple, batch: PyTree) -> tuple[PyTree, Sums]:
            params, key = shared

            def gradient(part: PyTree, key: Key[Array, ""]) -> tuple[PyTree, Sums]:
                def mean_loss(params: PyTree) -> tuple[Array, Sums]:
                    sums = loss({"params": params, "tables": tables}, part, key)
                    return sums["loss"] / self.settings.batch, sums

                return jax.grad(mean_loss, has_aux=True)(params)

            parts = jax.tree.map(lambda leaf: leaf.reshape(self.parts, -1, *leaf.shape[1:]), batch)
            keys = jax.random.split(jax.random.fold_in(key, jax.lax.axis_index(AXIS)), self.parts)
            names = jax.eval_shape(loss, {"params": params, "tables": tables}, batch, key)
            zeros = jax.tree.map(jnp.zeros_like, (params, names))
            total = jax.lax.scan(
                lambda total, inputs: (optax.tree.add(total, gradient(*inputs)), None), zeros, (parts, keys)
            )[0]
            return jax.lax.psum(total, AXIS)

        gradients, sums = self.on_each_device(own_share, result_is_split=False)((progress.params, key), batch)
        gradients = jax.lax.with_sharding_constraint(gradients, jax.tree.map(self._weight_sharding, gradients))
        updates, optimiser = self.optimiser.update(gradients, progress.optimiser, progress.params)
        params = optax.apply_updates(progress.params, updates)
        # Weights that overflow must stop the run now, before they can be saved.
        sums["loss"] = jnp.where(jnp.isfinite(optax.tree.norm(params)), sums["loss"], jnp.nan)
        return self.placed(Progress(params, optimiser, progress.games)), sums
