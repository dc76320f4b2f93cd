"""Learning to imitate a dataset's actions, and to predict whether their games were won."""

from collections.abc import Iterator
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Key, PyTree

from policy_jax.model.decoding import Decoder
from policy_jax.model.model import Model
from policy_jax.randomness import Purpose, root_key
from policy_jax.training.datasets import Samples
from policy_jax.training.learner import Learner, Progress, Sums, put
from policy_jax.training.settings import SupervisedSettings, TrainingSettings
from policy_jax.training.streaming import Stream

VALIDATION_BATCH = 256


def imitation_loss(
    decoder: Decoder, value_weight: float, variables: PyTree, batch: Samples, key: Key[Array, ""] | None
) -> Sums:
    actions = jnp.asarray(batch.actions)
    scored = decoder.score(variables, jnp.asarray(batch.observations), actions, key)
    won, weight = batch.won[:, None], batch.weight[:, None]
    value_error = jnp.where(jnp.isnan(won), 0, scored.values - jnp.nan_to_num(won)) ** 2
    # Pushing a probability down by its log would never stop, so an avoided action's loss is -log(1 - p).
    avoided = jnp.log1p(-0.999 * jnp.exp(scored.log_probabilities))
    policy_loss = -abs(weight) * jnp.where(weight >= 0, scored.log_probabilities, avoided)
    per_token = {"loss": policy_loss + value_weight * value_error, "accuracy": scored.is_likeliest, "tokens": 1.0}
    is_live = decoder.is_live(actions) & (batch.game >= 0)[:, None]
    return {name: jnp.where(is_live, values, 0.0).sum() for name, values in per_token.items()}


def _means(sums: Sums) -> dict[str, Array]:
    return {name: total / sums["tokens"] for name, total in sums.items() if name != "tokens"}


class Supervised:
    name = "supervised"

    def __init__(
        self, stream: Stream, model: Model, settings: SupervisedSettings, run: TrainingSettings, mesh: Mesh, seed: int
    ) -> None:
        self.stream, self.settings, self.seed, self.tables = stream, settings, seed, model.variables["tables"]
        self.steps, self.samples_per_step = -(-settings.epochs * stream.rows // settings.batch), settings.batch
        self.reward = {"won": 1.0, "discount": 1.0}
        self.learner = Learner(settings, model.spec.config, self.steps, mesh, run.shard_weights)
        learning = model.decoder(run.precision, remat=run.remat, training=True)
        self._loss = partial(imitation_loss, learning, settings.value_weight)
        self._test = jax.jit(partial(imitation_loss, model.decoder(run.precision), settings.value_weight))
        self.learn = self.learner.jit(self._learn)
        self._batches: Iterator[Samples] | None = None

    def begin(self, params: PyTree) -> Progress:
        return self.learner.placed(Progress(params, self.learner.optimiser.init(params)))

    def _learn(self, progress: Progress, batch: Samples, step: int) -> tuple[Progress, dict[str, Array]]:
        key = jax.random.fold_in(root_key(self.seed, Purpose.OPTIMISER), step)
        progress, sums = self.learner.step(self._loss, progress, self.tables, batch, key)
        return progress, _means(sums)

    def update(self, progress: Progress, step: int) -> tuple[Progress, dict[str, Array]]:
        self._batches = self._batches or self.stream.batches(self.settings.batch, step)
        return self.learn(progress, put(next(self._batches), self.learner.split), step)

    @cached_property
    def _held_out(self) -> Samples:
        return self.stream.held_out()

    def validate(self, params: PyTree) -> dict[str, float]:
        rows, sums = len(self._held_out.game), []
        variables = jax.device_put({"params": params, "tables": self.tables})
        for index in np.arange(0, rows, VALIDATION_BATCH)[:, None] + np.arange(min(rows, VALIDATION_BATCH)):
            batch = self._held_out.rows(index % rows)
            sums.append(self._test(variables, batch._replace(game=np.where(index < rows, 0, -1)), None))
        means = _means(jax.tree.map(lambda *parts: np.sum(parts), *sums)) if sums else {}
        return {f"validation_{name}": float(value) for name, value in means.items()}
