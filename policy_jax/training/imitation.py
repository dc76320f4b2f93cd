"""Learning to imitate actions, and to predict whether their games were won."""

from functools import partial
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, PyTree

from policy_jax import hosts
from policy_jax.data.datasets import Samples
from policy_jax.devices import AXIS
from policy_jax.nn.decoding import Decoder
from policy_jax.nn.model import Model
from policy_jax.randomness import Purpose, root_key
from policy_jax.training.learner import Learner, Sums, TrainState
from policy_jax.training.settings import SupervisedSettings, TrainingSettings

VALIDATION_BATCH = 256


class Source(Protocol):
    """Where batches come from. A step's batch depends only on the seed and the step."""

    @property
    def steps(self) -> int: ...

    def load(self, first: int, count: int) -> tuple[Samples, PyTree]:
        """The rows of up to `count` steps, and whatever `observe` needs on the device."""

    def observe(self, observations: ArrayLike, shared: PyTree) -> Float[Array, "rows ..."]:
        """Inside `jit`: observations, from what those rows hold in their place."""

    def held_out(self) -> Samples: ...


class Batch(NamedTuple):
    """`Samples` as the loss takes them. Rows that only fill a batch are not `counted`."""

    observations: ArrayLike
    actions: Int[ArrayLike, "rows length"]
    won: Float[ArrayLike, " rows"]
    weight: Float[ArrayLike, " rows"]
    counted: Bool[ArrayLike, " rows"]

    @classmethod
    def of(cls, samples: Samples, rows: int) -> "Batch":
        counted = np.arange(rows) < len(samples.game)
        if not counted.all():
            samples = samples.rows(np.arange(rows) % len(samples.game))
        return cls(samples.observations, samples.actions, samples.won, samples.weight, counted)


def imitation_loss(
    decoder: Decoder, value_weight: float, variables: PyTree, batch: Batch, key: Key[Array, ""] | None
) -> Sums:
    observations, actions, won, weight, counted = map(jnp.asarray, batch)
    scored = decoder.score(variables, observations, actions, key)
    won, weight = won[:, None], weight[:, None]
    value_error = jnp.where(jnp.isnan(won), 0, scored.values - jnp.nan_to_num(won)) ** 2
    # Pushing a probability down by its log would never stop, so an avoided action's loss is -log(1 - p).
    avoided = jnp.log1p(-0.999 * jnp.exp(scored.log_probabilities))
    policy_loss = -abs(weight) * jnp.where(weight >= 0, scored.log_probabilities, avoided)
    is_live = decoder.is_live(actions) & counted[:, None]
    per_token = {"loss": policy_loss + value_weight * value_error, "accuracy": scored.is_likeliest, "tokens": is_live}
    return {name: jnp.where(is_live, values, 0).sum(dtype=jnp.float32) for name, values in per_token.items()}


def _means(sums: Sums) -> dict[str, Array]:
    return {name: total / sums["tokens"] for name, total in sums.items() if name != "tokens"}


class Imitation:
    name = "supervised"

    def __init__(
        self, source: Source, model: Model, settings: SupervisedSettings, run: TrainingSettings, mesh: Mesh, seed: int
    ) -> None:
        self.source, self.settings, self.seed = source, settings, seed
        self.steps, self.samples_per_step = source.steps, settings.batch
        self.reward = {"won": 1.0, "discount": 1.0}
        self.learner = Learner(model, settings, run, self.steps, mesh)
        self.decoder = model.decoder(self.learner.precision, remat=run.remat, training=True)
        self.steps_per_call = self.learner.steps_per_call(self.steps, settings.batch)
        self.call = self.learner.many_steps(self._one_step, self.steps_per_call)
        self.batch_sharding = NamedSharding(mesh, P(None, AXIS))
        self._test = jax.jit(partial(imitation_loss, model.decoder(), settings.value_weight))

    def begin(self, params: PyTree) -> TrainState:
        return self.learner.begin(params)

    def _one_step(
        self, state: TrainState, step: Int[Array, ""], batch: Batch, shared: PyTree
    ) -> tuple[TrainState, dict[str, Array]]:
        def loss(variables: PyTree, part: Batch, key: Key[Array, ""], shared: PyTree) -> Sums:
            part = part._replace(observations=self.source.observe(part.observations, shared))
            return imitation_loss(self.decoder, self.settings.value_weight, variables, part, key)

        key = jax.random.fold_in(root_key(self.seed, Purpose.OPTIMISER), step)
        state, sums = self.learner.step(loss, state, batch, key, shared)
        return state, _means(sums)

    def update(self, state: TrainState, first: int, count: int) -> tuple[TrainState, dict[str, Array], int]:
        """The last call is still running while this one's batches are loaded and sent to the devices."""
        samples, shared = self.source.load(first, count)
        length, size = self.steps_per_call, self.settings.batch
        rows, count = Batch.of(samples, length * size), len(samples.game) // size
        batches = hosts.put(jax.tree.map(lambda x: x.reshape(length, size, *x.shape[1:]), rows), self.batch_sharding)
        state, metrics = self.call(state, np.int32(first), np.int32(count), batches, shared)
        return state, metrics, count

    def validate(self, params: PyTree) -> dict[str, float]:
        held_out = self.source.held_out()
        rows, size = len(held_out.game), min(len(held_out.game), VALIDATION_BATCH)
        if not rows:
            return {}
        variables = jax.device_put({"params": params, "tables": self.learner.tables})
        batches = (Batch.of(held_out.rows(slice(first, first + size)), size) for first in range(0, rows, size))
        sums = [self._test(variables, batch, None) for batch in batches]
        means = _means(jax.tree.map(lambda *parts: np.sum(parts), *sums))
        return {f"validation_{name}": float(value) for name, value in means.items()}
