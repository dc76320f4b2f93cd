"""Runs training stages, with evaluation, checkpoints and resuming."""

import math
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any, Protocol

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh
from jaxtyping import Array, PyTree

from mousehive_pi.errors import UserError
from mousehive_pi.files import local_path
from mousehive_pi.settings import check_unchanged
from policy_jax import devices
from policy_jax.game import Game
from policy_jax.model import checkpoints
from policy_jax.model.model import Model
from policy_jax.randomness import Purpose
from policy_jax.rollouts import rollout
from policy_jax.training.datasets import Dataset
from policy_jax.training.learner import Learner, Progress, largest_divisor, put
from policy_jax.training.logs import Logs
from policy_jax.training.reinforcement import Reinforcement
from policy_jax.training.settings import StageSettings, TrainingSettings
from policy_jax.training.streaming import Stream
from policy_jax.training.supervised import Supervised

CHECKPOINTS_KEPT = 2
# These change how a run is computed or reported, but not what it computes.
MAY_CHANGE = {"evaluate_every", "checkpoint_every", "accumulate", "data"}
MAY_CHANGE_IN_RUN = {"supervised": MAY_CHANGE, "reinforcement": MAY_CHANGE} | dict.fromkeys(
    ("remat", "shard_weights", "evaluation_games"), True
)


class Stage(Protocol):
    """One way of learning. `reward` says what it teaches the value head to predict."""

    name: str
    steps: int
    samples_per_step: int
    learner: Learner
    reward: dict[str, float]

    @property
    def settings(self) -> StageSettings: ...

    def begin(self, params: PyTree) -> Progress: ...

    def update(self, progress: Progress, step: int) -> tuple[Progress, dict[str, Array]]: ...

    def validate(self, params: PyTree) -> dict[str, float]: ...


@dataclass
class Position:
    """How far a run has come. Every key and every batch follows from the seed and `step`."""

    step: int = 0
    samples: int = 0
    seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)


@contextmanager
def _stop_requests() -> Iterator[Callable[[], bool]]:
    """Holds back Ctrl-C and SIGTERM, and yields a test of whether any host has had one."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if current_thread() is main_thread() else ()
    previous = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        if jax.process_count() == 1:
            yield lambda: bool(received)
        else:
            yield lambda: bool(multihost_utils.process_allgather(np.array(len(received))).any())
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _mesh(settings: TrainingSettings) -> Mesh:
    """As many devices as the batches split over evenly: 8 of 10 cores, say. A job on several hosts needs them all."""
    devices.use_all_cores()
    sizes = [stage.batch // stage.accumulate for stage in (settings.supervised, settings.reinforcement) if stage]
    common = math.gcd(*sizes, settings.reinforcement.lanes if settings.reinforcement else 0)
    count = largest_divisor(common, jax.device_count())
    return Mesh(np.array(jax.devices()[: count if jax.process_count() == 1 else None]), (devices.AXIS,))


class Trainer:
    """Trains `model` in `folder`, going on from the newest checkpoint there if it has one."""

    def __init__(
        self,
        game: Game,
        model: Model,
        settings: TrainingSettings,
        folder: Path,
        seed: int = 0,
        dataset: Dataset | None = None,
    ) -> None:
        folder = local_path(folder)
        self.game, self.model, self.settings, self.folder, self.seed = game, model, settings, folder, seed
        self.mesh = mesh = _mesh(settings)
        self.stages: list[Stage] = []
        if (supervised := settings.supervised) and dataset:
            stream = Stream(dataset, supervised.validation, supervised.winning_only, seed)
            self.stages.append(Supervised(stream, model, supervised, settings, mesh, seed))
        if settings.reinforcement:
            self.stages.append(Reinforcement(game, model, settings.reinforcement, settings, mesh, seed))
        if not self.stages:
            raise UserError("there is nothing to do: give `supervised` or `reinforcement` settings")
        self.ends = list(accumulate(stage.steps for stage in self.stages))
        self.identity = settings.model_dump(
            mode="json", include=set(TrainingSettings.model_fields), exclude=MAY_CHANGE_IN_RUN
        )
        self.identity |= {"seed": seed, "game": model.spec.game, "dataset": dataset and dataset.manifest["source"]}
        self.position, self.checkpoint = Position(), next(reversed(checkpoints.saved_steps(folder)), None)
        if self.checkpoint:
            info = checkpoints.read_info(self.checkpoint)
            check_unchanged(info["run"], self.identity, folder)
            self.position, self.model = Position(**info["position"]), checkpoints.load_model(self.checkpoint)

    def run(
        self, on_step: Callable[[], object] = lambda: None, on_evaluation: Callable[[dict], object] = lambda _: None
    ) -> Model:
        """Returns the trained model. After Ctrl-C or SIGTERM it saves, and raises KeyboardInterrupt."""
        self.logs = Logs(self.folder, self.position.step) if jax.process_index() == 0 else None
        with _stop_requests() as should_stop, closing(self.logs.writer) if self.logs else nullcontext():
            for stage, end in zip(self.stages, self.ends, strict=True):
                if self.position.step < end:
                    self._run_stage(stage, end - stage.steps, should_stop, on_step, on_evaluation)
        return self.model

    def _open(self, stage: Stage, first: int) -> Progress:
        progress = jax.jit(stage.begin)(put(self.model.variables["params"], stage.learner.copied))
        if self.checkpoint and self.position.step > first:
            leaves, structure = jax.tree.flatten(progress[1:])
            progress = Progress(
                progress.params,
                *jax.tree.unflatten(structure, checkpoints.restore(self.checkpoint, "training", leaves)),
            )
        return progress

    def _run_stage(
        self,
        stage: Stage,
        first: int,
        should_stop: Callable[[], bool],
        on_step: Callable[[], object],
        on_evaluation: Callable[[dict], object],
    ) -> None:
        position, progress, recent = self.position, self._open(stage, first), []
        self.model = replace(self.model, spec=replace(self.model.spec, reward=stage.reward))
        for step in range(position.step - first + 1, stage.steps + 1):
            began = time.perf_counter()
            progress, on_device = stage.update(progress, step - 1)
            metrics = {name: float(value) for name, value in jax.device_get(on_device).items()}
            if not math.isfinite(metrics["loss"]):
                kept = f"the last good checkpoint is {self.checkpoint}" if self.checkpoint else "nothing was saved yet"
                raise UserError(f"the loss is not finite at step {first + step}; {kept}. Try a lower learning rate")
            recent.append(metrics)
            position.step += 1
            position.samples += stage.samples_per_step
            if step % stage.settings.evaluate_every == 0 or step == stage.steps:
                on_evaluation(self._evaluate(stage, progress, recent))
                recent = []
            if self.logs:
                self.logs.scalars(stage.name, position.step, metrics)
            position.seconds += time.perf_counter() - began
            is_stopping = should_stop()
            if step % stage.settings.checkpoint_every == 0 or step == stage.steps or is_stopping:
                self._save(progress)
            if is_stopping:
                raise KeyboardInterrupt
            on_step()

    def _evaluate(self, stage: Stage, progress: Progress, recent: list[dict[str, float]]) -> dict[str, Any]:
        """Every host evaluates for itself, so that none waits on another for long."""
        params = jax.tree.map(
            np.array, jax.jit(lambda params: params, out_shardings=stage.learner.copied)(progress.params)
        )
        self.model = replace(self.model, variables=self.model.variables | {"params": params})
        figures = stage.validate(params)
        if games := self.settings.evaluation_games:
            results = rollout(self.game, self.model.policy(self.game), games, self.seed, purpose=Purpose.VALIDATION)
            figures |= {"win_rate": results.win_rate, "mean_score": results.mean_score}
        position = self.position
        row = {"stage": stage.name, "step": position.step, "samples": position.samples, "seconds": position.seconds}
        position.history.append(row | {name: float(np.mean([m[name] for m in recent])) for name in recent[0]} | figures)
        if self.logs:
            self.logs.scalars(stage.name, position.step, figures)
            self.logs.draw(position.history)
        return position.history[-1]

    def _save(self, progress: Progress) -> None:
        self.checkpoint = self.folder / checkpoints.RUN_FOLDER / str(self.position.step)
        model = replace(self.model, variables=self.model.variables | {"params": progress.params})
        checkpoints.write(
            self.checkpoint,
            model,
            {"run": self.identity, "position": vars(self.position)},
            jax.tree.leaves(progress[1:]),
        )
        if jax.process_index() == 0:
            for old in checkpoints.saved_steps(self.folder)[:-CHECKPOINTS_KEPT]:
                shutil.rmtree(old)
