"""A stage of a run as compiled programs: many steps in each call, for several runs at once."""

from collections.abc import Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, ArrayLike, Int, PyTree, UInt32

from mousehive_core.errors import UserError
from policy_jax import devices, hosts
from policy_jax.game import Game
from policy_jax.loops import even_share, scan_first
from policy_jax.nn.model import Model
from policy_jax.opponents import OpponentPool
from policy_jax.pytrees import Traced
from policy_jax.randomness import Purpose, root_key
from policy_jax.rewards import check_reward
from policy_jax.search import check_can_search
from policy_jax.training.expert_iteration import ExpertIteration
from policy_jax.training.gradients import Descent, Metrics, TrainState
from policy_jax.training.learner import Algorithm, Learner
from policy_jax.training.ppo import PPO
from policy_jax.training.replay import ReplayingLearner
from policy_jax.training.settings import ReinforcementSettings, SearchSettings, SupervisedSettings, TrainingSettings

LONGEST_WARM_UP = 30
WEIGHTS_PER_TURN = 5_000_000  # a larger network's sample counts as several turns, since it repays unrolling sooner
OVERLONG = "games past max_turns"
READ_BY_THE_TRAINER = {"steps", "evaluate_every", "checkpoint_every", "replay", "search"}


def _as_pytree(kind: Any) -> None:
    """So that the floats among some settings can be traced."""
    jax.tree_util.register_pytree_node(
        kind, lambda settings: ([dict(settings)], None), lambda _, keys: kind.model_construct(**keys[0])
    )


for _kind in SupervisedSettings, ReinforcementSettings, SearchSettings:
    _as_pytree(_kind)


class Method(Protocol):
    """A way of learning, for one seed. It is a pytree, whose arrays and floats are traced."""

    @property
    def descent(self) -> Descent: ...

    def begin(self, params: PyTree, seed: UInt32[Array, ""]) -> TrainState: ...

    def step(
        self, state: TrainState, number: Int[Array, ""], seed: UInt32[Array, ""], batch: PyTree, shared: PyTree
    ) -> tuple[TrainState, Metrics]: ...


@partial(jax.jit, static_argnums=1)
def _repeated(tree: PyTree, count: int) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *leaf.shape)), tree)


@partial(jax.jit, donate_argnums=0)
def _with_row(stacked: PyTree, index: Int[Array, ""], tree: PyTree) -> PyTree:
    return jax.tree.map(lambda rows, leaf: jax.lax.dynamic_update_index_in_dim(rows, leaf, index, 0), stacked, tree)


def _stacked(trees: list[PyTree]) -> PyTree:
    """A row at a time, since a program that takes every run's arrays apart would need minutes to compile."""
    stacked = _repeated(trees[0], len(trees))
    for index, tree in enumerate(trees[1:], 1):
        stacked = _with_row(stacked, np.int32(index), tree)
    return stacked


@jax.jit
def _of_run(traced: Traced, stacked: tuple[TrainState, Metrics], index: Int[Array, ""]) -> tuple[TrainState, Metrics]:
    state, metrics = jax.tree.map(lambda rows: jax.lax.dynamic_index_in_dim(rows, index, keepdims=False), stacked)
    return traced.value.descent.placed(state), metrics


@jax.jit
def _begin(traced: Traced, params: PyTree, seed: UInt32[Array, ""]) -> TrainState:
    method: Method = traced.value
    return method.descent.placed(method.begin(params, seed))


@lru_cache(maxsize=32)
def _program(name: str, mesh: Mesh, length: int, is_long: bool, static: Hashable) -> jax.stages.Wrapped:
    """One for each `static` part of a method, so that those long unused are freed."""

    def train(
        traced: Traced, state: TrainState, inputs: tuple, first: Int[Array, ""], count: Int[Array, ""]
    ) -> tuple[TrainState, Metrics]:
        numbers = first + jnp.arange(length, dtype=jnp.int32)
        leaves, structure = jax.tree.flatten(traced)

        def of_one_run(
            state: TrainState, seed: Array, batches: PyTree, shared: PyTree, own_leaves: dict[int, Array] | None = None
        ) -> tuple[TrainState, Metrics]:
            own = dict(enumerate(leaves)) | (own_leaves or {})
            method: Method = jax.tree.unflatten(structure, own.values()).value

            def step(state: TrainState, row: tuple[Array, PyTree]) -> tuple[TrainState, Metrics]:
                state, metrics = method.step(state, row[0], seed, row[1], shared)
                return method.descent.placed(state), metrics

            state, metrics = scan_first(count, step, state, (numbers, batches))
            return method.descent.placed(state), metrics

        is_stacked = jnp.ndim(inputs[0]) > 0  # the seed
        state, metrics = (jax.vmap(of_one_run) if is_stacked else of_one_run)(state, *inputs)
        devices.say_compiling(f"the {name} stage")
        return state, jax.lax.with_sharding_constraint(metrics, NamedSharding(mesh, P()))

    tuning = devices.tuning(mesh)
    options = tuning.compiler_options | ({} if is_long else tuning.quick_options)
    return jax.jit(train, donate_argnums=1, compiler_options=options)


@dataclass(frozen=True, eq=False)
class Stage:
    """Its lists have an item for each run.

    Attributes:
        reward: what its value head learns to predict.
        work_per_step: weights x samples learned from, over all the runs.
        alone: if it was `joined`, the stage that each run had before.
    """

    name: str
    method: Any
    steps: int
    samples_per_step: int
    reward: dict[str, float]
    work_per_step: int
    most_steps_per_call: int
    alone: tuple[Self, ...] = field(default=(), kw_only=True)

    @classmethod
    def joined(cls, stages: list[Self], run_counts: list[int]) -> Self:
        """One stage for the runs of all these, which must have the same `static`."""
        alone = tuple(stage for stage, count in zip(stages, run_counts, strict=True) for _ in range(count))
        return replace(stages[0], work_per_step=sum(stage.work_per_step for stage in stages), alone=alone)

    def of_run(self, index: int) -> Self:
        return self.alone[index] if self.alone else self

    @property
    def descent(self) -> Descent:
        return self.method.descent

    @cached_property
    def steps_per_call(self) -> int:
        """As many as take under a second, and about evenly fill the time between evaluations or checkpoints."""
        mesh, settings = self.descent.mesh, self.descent.settings
        fitting = devices.tuning(mesh).work_per_call * mesh.size // self.work_per_step
        most = min(max(fitting, 1), self.most_steps_per_call)
        return even_share(min(self.steps, settings.evaluate_every, settings.checkpoint_every), most)

    @cached_property
    def traced(self) -> Traced:
        return Traced(jax.tree.map(lambda leaf: np.float32(leaf) if isinstance(leaf, float) else leaf, self.method))

    @cached_property
    def static(self) -> Hashable:
        """All of its method but the values of the traced arrays."""
        leaves, structure = jax.tree.flatten(self.traced)
        return structure, tuple(leaf.shape for leaf in leaves)

    @cached_property
    def program(self) -> jax.stages.Wrapped:
        """`(traced, state, inputs, first, count)`. Call it within `compiling`.

        The inputs are a seed, batches and their states, and then any leaves of `traced` that the run has of its own.
        For several runs, the state and the inputs are stacked.
        """
        with self.compiling():
            return _program(self.name, self.descent.mesh, self.steps_per_call, devices.unrolls(), self.static)

    @cached_property
    def _own_leaves(self) -> list[dict[int, Array]]:
        """By their places in `traced`, only those that differ between runs. `vmap` then copies none of the rest."""
        shared, leaves = jax.tree.leaves(self.traced), [jax.tree.leaves(stage.traced) for stage in self.alone]
        places = [i for i, leaf in enumerate(shared) if not all(np.array_equal(leaf, own[i]) for own in leaves)]
        return hosts.put([{i: own[i] for i in places} for own in leaves], NamedSharding(self.descent.mesh, P()))

    @cached_property
    def _on_devices(self) -> Traced:
        return hosts.put(self.traced, NamedSharding(self.descent.mesh, P()))

    def compiling(self) -> AbstractContextManager[None]:
        turns_per_step = max(self.samples_per_step, self.work_per_step // WEIGHTS_PER_TURN)
        return devices.compiling_for(self.descent.mesh, self.steps * turns_per_step)

    def begin(self, params: PyTree, seed: int) -> TrainState:
        params = hosts.put(params, self.descent.shardings(TrainState(params, None)).params)
        with self.compiling():
            return _begin(self._on_devices, params, np.uint32(seed))

    def load(self, seeds: list[int], first: int, count: int) -> tuple[list[tuple], int]:
        """Each run's inputs for up to `count` steps, and for how many."""
        return [(np.uint32(seed), None, None) for seed in seeds], count

    def advance(
        self, states: list[TrainState], seeds: list[int], first: int, count: int
    ) -> tuple[list[TrainState], list[Metrics], int]:
        """Starts up to `count` steps, using up `states`. Returns the next states, the metrics, and how many steps."""
        inputs, count = self.load(seeds, first, count)
        if self.alone:
            inputs = [(*each, own) for each, own in zip(inputs, self._own_leaves, strict=True)]
        traced, runs, span = (
            self._on_devices,
            list(zip(states, inputs, strict=True)),
            np.array([first, count], np.int32),
        )
        with self.compiling():
            if len(runs) == 1:
                results = [self.program(traced, *runs[0], *span)]
            else:
                stacked = self.program(traced, *_stacked(runs), *span)
                results = [_of_run(traced, stacked, np.int32(index)) for index in range(len(runs))]
        return [state for state, _ in results], [metrics for _, metrics in results], count

    def validate(self, params: list[PyTree]) -> list[dict[str, float]]:
        """The stage's own figures, beside those of validation games."""
        return [{} for _ in params]


class Reinforcement(NamedTuple):
    """The `Method` that runs an `Algorithm`."""

    algorithm: Algorithm
    game: Game
    descent: Descent
    steps: Int[ArrayLike, ""]
    default_warm_up: Int[ArrayLike, ""]
    learner: type[Learner]

    def _learner(self, number: Int[Array, ""], seed: UInt32[Array, ""]) -> Learner:
        counts = number, jnp.asarray(self.steps), jnp.asarray(self.default_warm_up)
        return self.learner(self.game, self.descent, *counts, root_key(seed, Purpose.TRAINING))

    def begin(self, params: PyTree, seed: UInt32[Array, ""]) -> TrainState:
        learner = self._learner(jnp.int32(0), seed)
        state = learner.begin(params)
        return state._replace(own=jax.tree.map(jnp.asarray, self.algorithm.init(learner, state)))

    def step(
        self, state: TrainState, number: Int[Array, ""], seed: UInt32[Array, ""], *_: None
    ) -> tuple[TrainState, Metrics]:
        key = jax.random.fold_in(root_key(seed, Purpose.OPTIMISER), number)
        result = self.algorithm.update(
            self._learner(number, seed), state._replace(tally=jnp.zeros(3, jnp.float32)), key
        )
        after, metrics = _checked_update(type(self.algorithm).__name__, state, result)
        ended, won, overlong = jnp.asarray(result[0].tally)
        return after, metrics | {"training_win_rate": won / jnp.maximum(ended, 1), OVERLONG: overlong}


def _checked_update(name: str, before: TrainState, result: Any) -> tuple[TrainState, Metrics]:
    is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], TrainState)
    if not is_pair or not isinstance(result[1], dict) or "loss" not in result[1]:
        raise UserError(f"{name}.update must return its state, and a dict of numbers with one named 'loss'")
    after, metrics = result[0]._replace(tally=None), result[1]
    if jax.tree.map(jnp.shape, after) != jax.tree.map(jnp.shape, before):
        raise UserError(f"{name}.update must keep the shapes of its state, and of what {name}.init gave as `own`")
    after = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), after, before)
    return after, {figure: jnp.mean(jnp.asarray(value), dtype=jnp.float32) for figure, value in metrics.items()}


class _WatchedSettings:
    """Stands in for settings, and notes which of them are read."""

    def __init__(self, settings: ReinforcementSettings) -> None:
        self.settings, self.read = settings, set[str]()

    def __getattr__(self, name: str) -> Any:
        self.read.add(name)
        return getattr(self.settings, name)


def unread_settings(stage: Stage, params: PyTree) -> set[str]:
    """The reinforcement keys that do nothing in this stage, found by tracing one step. It compiles nothing."""
    method: Reinforcement = stage.traced.value
    watched = _WatchedSettings(method.descent.settings)

    def first_step(traced: Traced, params: PyTree) -> tuple[TrainState, Metrics]:
        seed = jnp.uint32(0)
        return traced.value.step(traced.value.begin(params, seed), jnp.int32(0), seed)

    with stage.compiling():
        jax.eval_shape(first_step, Traced(method._replace(descent=method.descent._replace(settings=watched))), params)
    return ReinforcementSettings.model_fields.keys() - watched.read - READ_BY_THE_TRAINER


def envs_per_batch(settings: ReinforcementSettings) -> int:
    """A network with memory learns from all the turns of an env at once."""
    if settings.batch % settings.turns:
        raise UserError(f"a network with memory needs a batch that is a multiple of its {settings.turns} turns")
    return settings.batch // settings.turns


def _check_reinforcement(game: Game, descent: Descent) -> None:
    settings, device_count = descent.settings, descent.mesh.size
    if settings.lanes % device_count:
        raise UserError(f"{settings.lanes} lanes do not split over {device_count} devices")
    if descent.decoder.has_memory and envs_per_batch(settings) % (device_count * settings.accumulate):
        parts = f"{device_count} devices x {settings.accumulate} parts"
        raise UserError(
            f"with memory a batch holds {envs_per_batch(settings)} whole envs, which do not split over {parts}"
        )
    if settings.search:
        check_can_search(descent.decoder)
        if game.grammar.length > 1:
            raise UserError(f"reinforcement.search needs actions of one token, and the {game.name} game's are longer")
    if isinstance(game, OpponentPool):
        if settings.futures or settings.search:
            name = "futures" if settings.futures else "search"
            raise UserError(f"reinforcement.{name} simulates one opponent, so it cannot be used against a pool")
        if (lanes := settings.lanes // device_count) < len(game.opponents):
            raise UserError(f"{len(game.opponents)} opponents need as many lanes on each device, not {lanes}")


def reinforcement_stage(
    game: Game, model: Model, run: TrainingSettings, mesh: Mesh, seeds: int, algorithm: Algorithm | None = None
) -> Stage:
    """`model` is the one that the run starts from, and `seeds` how many train together."""
    settings = run.reinforcement
    assert settings is not None
    if algorithm is not None and settings.search:
        raise UserError("reinforcement.search has no effect beside algorithm, which takes its place")
    descent = Descent.of(model, settings, run, mesh)
    _check_reinforcement(game, descent)
    check_reward(game, settings.reward)

    reward = settings.reward | {"discount": settings.discount}
    # Values that promise too much make the end of a game look like a loss, and a policy learns to put it off.
    has_other_values = run.supervised is not None or model.spec.reward not in ({}, reward)
    warm_up = min(settings.steps // 10, LONGEST_WARM_UP) if has_other_values and not settings.search else 0
    algorithm = algorithm or (ExpertIteration() if settings.search else PPO())
    learner = ReplayingLearner if settings.replay else Learner
    method = Reinforcement(algorithm, game, descent, np.int32(settings.steps), np.int32(warm_up), learner)
    samples = settings.lanes * settings.turns
    work = model.weight_count * samples * settings.epochs * seeds
    return Stage("reinforcement", method, settings.steps, samples, reward, work, devices.tuning(mesh).updates_per_call)
