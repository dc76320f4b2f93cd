"""Learning to imitate actions, and to predict whether their games were won."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, PyTree, UInt32

from mousehive_core.errors import UserError
from policy_jax import devices, hosts
from policy_jax.batching import take
from policy_jax.data.datasets import Samples
from policy_jax.data.recording import network_inputs
from policy_jax.devices import AXIS
from policy_jax.game import Game, State
from policy_jax.nn.decoding import Decoder
from policy_jax.nn.model import Model
from policy_jax.randomness import Purpose, root_key
from policy_jax.training.gradients import Descent, Metrics, Totals, TrainState, means_of, totals_of
from policy_jax.training.settings import TrainingSettings
from policy_jax.training.stages import Stage

VALIDATION_BATCH, MOST_STEPS_PER_CALL = 256, 64


class Source(Protocol):
    """Where batches come from. A step's batch depends only on the seed and the step."""

    @property
    def steps(self) -> int: ...

    def load(self, first: int, count: int) -> tuple[Samples, State | None]:
        """The rows of up to `count` steps. If there are states too, the rows' observations are indices into those."""

    def held_out(self) -> Samples: ...


class Batch(NamedTuple):
    """`Samples` as the loss takes them. Rows that only fill a batch are not `counted`."""

    observations: ArrayLike
    actions: Int[ArrayLike, "rows length"]
    won: Float[ArrayLike, " rows"]
    weight: Float[ArrayLike, " rows"]
    counted: Bool[ArrayLike, " rows"]
    legal: Bool[ArrayLike, "rows length used"] | None = None

    @classmethod
    def of(cls, samples: Samples, rows: int) -> "Batch":
        counted = np.arange(rows) < len(samples.game)
        if not counted.all():
            samples = samples.rows(np.arange(rows) % len(samples.game))
        return cls(samples.observations, samples.actions, samples.won, samples.weight, counted, samples.legal)


def imitation_loss(
    decoder: Decoder, value_weight: ArrayLike, variables: PyTree, batch: Batch, key: Key[Array, ""] | None
) -> Totals:
    observations, actions, won, weight, counted, legal = jax.tree.map(jnp.asarray, batch)
    if legal is not None:  # from the used tokens to all of them, since the grammar rules out the others
        used = decoder.grammar.used_tokens
        legal = legal[..., np.searchsorted(used, np.arange(decoder.grammar.vocabulary)).clip(max=len(used) - 1)]
    scored = decoder.score(variables, observations, actions, key, legal=legal)
    won, weight = won[:, None], weight[:, None]
    value_error = jnp.where(jnp.isnan(won), 0, scored.values - jnp.nan_to_num(won)) ** 2
    log_probabilities = jnp.where(scored.log_probabilities == -jnp.inf, 0, scored.log_probabilities)  # if illegal
    # Pushing a probability down by its log would never stop, so an avoided action's loss is -log(1 - p).
    avoided = jnp.log1p(-0.999 * jnp.exp(log_probabilities))
    policy_loss = -abs(weight) * jnp.where(weight >= 0, log_probabilities, avoided)
    figures = {
        "loss": policy_loss + value_weight * value_error,
        "accuracy": scored.is_likeliest,
        "counted": decoder.is_live(actions) & counted[:, None],
    }
    sown = decoder.sown_losses(variables, observations, actions, key)
    return totals_of(figures, {name: values * counted for name, values in sown.items()})


_validation_loss = jax.jit(imitation_loss, static_argnums=0)


class Imitation(NamedTuple):
    """The `Method` of the supervised stage."""

    game: Game
    descent: Descent
    steps: Float[ArrayLike, ""]

    def begin(self, params: PyTree, seed: UInt32[Array, ""]) -> TrainState:
        return self.descent.begin(params)

    def step(
        self, state: TrainState, number: Int[Array, ""], seed: UInt32[Array, ""], batch: Batch, states: State | None
    ) -> tuple[TrainState, Metrics]:
        key = jax.random.fold_in(root_key(seed, Purpose.OPTIMISER), number)
        state, totals = self.descent.step(state, partial(self._loss, states), batch, key, number, self.steps)
        return state, means_of(totals)

    def _loss(self, states: State | None, variables: PyTree, part: Batch, key: Key[Array, ""]) -> Totals:
        if states is not None:
            observations, legal = network_inputs(self.game, take(states, part.observations))
            part = part._replace(observations=observations, legal=legal)
        return imitation_loss(self.descent.decoder, self.descent.settings.value_weight, variables, part, key)


@dataclass(frozen=True, eq=False)
class SupervisedStage(Stage):
    """`sources` has one for each run, all with equally many steps. `judge` is the network in float32."""

    sources: list[Source]
    judge: Decoder

    @classmethod
    def of(cls, game: Game, model: Model, run: TrainingSettings, mesh: Mesh, sources: list[Source]) -> Stage:
        assert run.supervised is not None
        steps, batch = sources[0].steps, run.supervised.batch
        method = Imitation(game, Descent.of(model, run.supervised, run, mesh), np.float32(steps))
        reward, work = {"won": 1.0, "discount": 1.0}, model.weight_count * batch * len(sources)
        return cls("supervised", method, steps, batch, reward, work, MOST_STEPS_PER_CALL, sources, model.decoder())

    @classmethod
    def joined(cls, stages: list[Self], run_counts: list[int]) -> Self:
        sources = [source for stage in stages for source in stage.sources]
        return replace(super().joined(stages, run_counts), sources=sources)

    def load(self, seeds: list[int], first: int, count: int) -> tuple[list[tuple], int]:
        """The last call is still running while this one's batches are loaded and sent to the devices."""
        inputs, length, size = [], self.steps_per_call, self.samples_per_step
        for source, seed in zip(self.sources, seeds, strict=True):
            samples, states = source.load(first, count)
            count = len(samples.game) // size  # fewer where a teacher's round ends
            rows = Batch.of(samples, length * size)
            batches = jax.tree.map(lambda column: column.reshape(length, size, *column.shape[1:]), rows)
            inputs.append(
                (np.uint32(seed), hosts.put(batches, NamedSharding(self.descent.mesh, P(None, AXIS))), states)
            )
        return inputs, count

    def validate(self, params: list[PyTree]) -> list[dict[str, float]]:
        return [self.of_run(i)._validate(params[i], source.held_out()) for i, source in enumerate(self.sources)]

    def _validate(self, params: PyTree, held_out: Samples) -> dict[str, float]:
        rows = len(held_out.game)
        if not rows:
            return {}
        size = min(1 << (rows - 1).bit_length(), VALIDATION_BATCH)  # few sizes, so that seeds share a program
        variables = jax.device_put({"params": params, "tables": self.descent.tables})
        batches = (Batch.of(held_out.rows(slice(first, first + size)), size) for first in range(0, rows, size))
        weight = np.float32(self.descent.settings.value_weight)
        with devices.compiling_for(self.descent.mesh, 0):
            totals = [_validation_loss(self.judge, weight, variables, batch, None) for batch in batches]
        means = means_of(jax.tree.map(lambda *parts: np.stack(parts), *totals))
        return {f"validation_{name}": float(value) for name, value in means.items()}


def check_can_imitate(model: Model) -> None:
    if model.decoder().has_memory:
        raise UserError(
            "a network with memory cannot learn by imitation, which shuffles the turns of its games: "
            "drop the supervised stage"
        )
