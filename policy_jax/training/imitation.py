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
from policy_jax.training.learner import Learner, Metrics, Seed, Sums, TrainState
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
    log_probabilities = jnp.where(scored.log_probabilities == -jnp.inf, 0, scored.log_probabilities)
    avoided = jnp.log1p(-0.999 * jnp.exp(log_probabilities))
    policy_loss = -abs(weight) * jnp.where(weight >= 0, log_probabilities, avoided)
    is_live = decoder.is_live(actions) & counted[:, None]
    per_token = {"loss": policy_loss + value_weight * value_error, "accuracy": scored.is_likeliest, "tokens": is_live}
    return {name: jnp.where(is_live, values, 0).sum(dtype=jnp.float32) for name, values in per_token.items()}


def _means(sums: Sums) -> dict[str, Array]:
    return {name: total / sums["tokens"] for name, total in sums.items() if name != "tokens"}


class Imitation:
    """`sources` has one for each of `seeds`. They are of one kind, and have equally many steps."""

    name = "supervised"

    def __init__(
        self,
        sources: list[Source],
        model: Model,
        settings: SupervisedSettings,
        run: TrainingSettings,
        mesh: Mesh,
        seeds: list[int],
    ) -> None:
        self.sources, self.settings, self.seeds = sources, settings, seeds
        self.steps = sources[0].steps
        self.samples_per_step = settings.batch
        self.reward = {"won": 1.0, "discount": 1.0}
        self.learner = Learner(model, settings, run, self.steps, mesh)
        self.decoder = model.decoder(self.learner.precision, remat=run.remat, training=True)
        self.steps_per_call = self.learner.steps_per_call(self.steps, settings.batch * len(seeds))
        self.call = self.learner.many_steps(self._one_step, self.steps_per_call)
        self.batch_sharding = NamedSharding(mesh, P(None, AXIS))
        self._test = jax.jit(partial(imitation_loss, model.decoder(), settings.value_weight))

    def begin(self, params: PyTree, seed: Seed) -> TrainState:
        return self.learner.begin(params)

    def _loss(self, variables: PyTree, part: Batch, key: Key[Array, ""], loaded: PyTree) -> Sums:
        part = part._replace(observations=self.sources[0].observe(part.observations, loaded))
        return imitation_loss(self.decoder, self.settings.value_weight, variables, part, key)

    def _one_step(
        self, state: TrainState, step: Int[Array, ""], batch: Batch, shared: tuple[Seed, PyTree]
    ) -> tuple[TrainState, Sums]:
        seed, loaded = shared
        key = jax.random.fold_in(root_key(seed, Purpose.OPTIMISER), step)
        state, sums = self.learner.step(self._loss, state, batch, key, loaded)
        return state, _means(sums)

    def _on_devices(self, samples: Samples) -> Batch:
        """A batch for each step of a whole call, with steps as the first axis."""
        length, size = self.steps_per_call, self.settings.batch
        rows = Batch.of(samples, length * size)
        batches = jax.tree.map(lambda column: column.reshape(length, size, *column.shape[1:]), rows)
        return hosts.put(batches, self.batch_sharding)

    def update(self, states: list[TrainState], first: int, count: int) -> tuple[list[TrainState], list[Metrics], int]:
        """The last call is still running while this one's batches are loaded and sent to the devices."""
        batches, shared = [], []
        for source, seed in zip(self.sources, self.seeds, strict=True):
            samples, loaded = source.load(first, count)
            count = len(samples.game) // self.settings.batch  # fewer where a teacher's round ends
            batches.append(self._on_devices(samples))
            shared.append((np.uint32(seed), loaded))
        states, metrics = self.call(states, np.int32(first), np.int32(count), batches, shared)
        return states, metrics, count

    def validate(self, params: list[PyTree]) -> list[dict[str, float]]:
        return [self._validate(own, source.held_out()) for own, source in zip(params, self.sources, strict=True)]

    def _validate(self, params: PyTree, held_out: Samples) -> dict[str, float]:
        rows = len(held_out.game)
        if not rows:
            return {}
        size = min(1 << (rows - 1).bit_length(), VALIDATION_BATCH)  # few sizes, so that seeds share a program
        variables = jax.device_put({"params": params, "tables": self.learner.tables})
        batches = (Batch.of(held_out.rows(slice(first, first + size)), size) for first in range(0, rows, size))
        sums = [self._test(variables, batch, None) for batch in batches]
        means = _means(jax.tree.map(lambda *parts: np.sum(parts), *sums))
        return {f"validation_{name}": float(value) for name, value in means.items()}
