"""Runs training stages, with evaluation, checkpoints and resuming."""

import math
import shutil
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any, Protocol

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, PyTree
from pydantic import BaseModel

from mousehive_core.errors import UserError
from mousehive_core.files import local_path, read_json, reporting_damage, write_json
from policy_jax import devices, hosts
from policy_jax.data.datasets import Dataset
from policy_jax.data.loader import DataLoader
from policy_jax.data.recording import describe_source
from policy_jax.evaluation.rollouts import rollout
from policy_jax.game import Game
from policy_jax.nn import checkpoints
from policy_jax.nn.model import Model
from policy_jax.policy import Policy
from policy_jax.randomness import Purpose
from policy_jax.resuming import check_same_work
from policy_jax.training.imitation import Imitation, Source
from policy_jax.training.learner import Learner, TrainState, largest_divisor
from policy_jax.training.ppo import PPO
from policy_jax.training.settings import StageSettings, SupervisedSettings, TrainingSettings
from policy_jax.training.teaching import Teacher

CHECKPOINTS_KEPT = 2
FAILURE_FILE, FAILURE_VERSION = "not-finite.json", 1
# These change how a run is computed or reported, but not what it computes.
MAY_CHANGE = {"evaluate_every", "checkpoint_every", "accumulate", "data"}
MAY_CHANGE_IN_RUN = {"supervised": MAY_CHANGE, "reinforcement": MAY_CHANGE} | dict.fromkeys(
    ("remat", "shard_weights", "evaluation_games"), True
)


class Stage(Protocol):
    """One way of learning. `reward` says what it teaches the value head to predict."""

    name: str
    steps: int
    steps_per_call: int
    samples_per_step: int
    learner: Learner
    reward: dict[str, float]

    @property
    def settings(self) -> StageSettings: ...

    def begin(self, params: PyTree) -> TrainState: ...

    def update(self, state: TrainState, first: int, count: int) -> tuple[TrainState, dict[str, Array], int]:
        """Starts up to `count` steps. Returns the state to come, each step's metrics, and how many steps."""

    def validate(self, params: PyTree) -> dict[str, float]: ...


class RunState(BaseModel):
    """How far a run has come. Every key and every batch follows from the seed and `step`."""

    step: int = 0
    samples: int = 0
    seconds: float = 0.0
    history: list[dict[str, Any]] = []
    teacher_rows: int | None = None


@contextmanager
def _stop_requests() -> Iterator[Callable[[], bool]]:
    """Holds back Ctrl-C and SIGTERM, and yields a test of whether any host has had one."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if current_thread() is main_thread() else ()
    previous = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield lambda: hosts.any_host(bool(received))
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _mesh(settings: TrainingSettings) -> Mesh:
    """As many devices as the batches split over evenly: 8 of 10 cores, say."""
    sizes = [stage.batch // stage.accumulate for stage in (settings.supervised, settings.reinforcement) if stage]
    common = math.gcd(*sizes, settings.reinforcement.lanes if settings.reinforcement else 0)
    return devices.job_mesh(at_most=largest_divisor(common, devices.job_mesh().size))


class Trainer:
    """Trains `model` in `folder`, going on from the newest checkpoint there if it has one.

    Args:
        data: what the supervised stage imitates: a dataset, or a teacher that plays as the stage goes.
        on_games: called with a number of games whenever the teacher has played them.
    """

    def __init__(
        self,
        game: Game,
        model: Model,
        settings: TrainingSettings,
        folder: Path | None = None,
        seed: int = 0,
        data: Dataset | Policy | None = None,
        on_games: Callable[[int], object] = lambda _: None,
    ) -> None:
        self.game, self.model, self.settings, self.seed = game, model, settings, seed
        self.folder, self.mesh = local_path(folder) if folder else None, _mesh(settings)
        self.identity = self._identity(data)
        self.position = RunState()
        self.checkpoint = next(reversed(checkpoints.saved_steps(self.folder)), None) if self.folder else None
        if self.checkpoint:
            self._resume(self.checkpoint)

        self.stages: list[Stage] = []
        if settings.supervised and data:
            source = self._source(settings.supervised, data, on_games)
            self.stages.append(Imitation(source, model, settings.supervised, settings, self.mesh, seed))
        if settings.reinforcement:
            self.stages.append(PPO(game, model, settings.reinforcement, settings, self.mesh, seed))
        if not self.stages:
            raise UserError("there is nothing to do: give `supervised` or `reinforcement` settings")
        self.ends = list(accumulate(stage.steps for stage in self.stages))

    def _identity(self, data: Dataset | Policy | None) -> dict[str, Any]:
        """All that must be the same for a run to resume."""
        keys, supervised = set(TrainingSettings.model_fields), self.settings.supervised
        identity = self.settings.model_dump(mode="json", include=keys, exclude=MAY_CHANGE_IN_RUN)
        identity |= {"seed": self.seed, "game": self.model.spec.game}
        if isinstance(data, Dataset):
            identity["dataset"] = data.manifest["source"]
        elif data and supervised:
            top_k, winning_only = supervised.top_k, supervised.winning_only
            identity["teacher"] = describe_source(data, supervised.games, self.seed, top_k, winning_only)
        return identity

    def _resume(self, checkpoint: Path) -> None:
        assert self.folder
        info = checkpoints.read_info(checkpoint)
        with reporting_damage(checkpoint, "a checkpoint of a training run"):
            stored, self.position = dict(info["run"]), RunState.model_validate(info["position"])
        if (path := self.folder / FAILURE_FILE).exists():
            failure = read_json(path, FAILURE_VERSION)
            with reporting_damage(path, "the record of a failed run"):
                if stage := self.identity[failure["stage"]]:
                    stored[failure["stage"]]["learning_rate"] = stage["learning_rate"]
        check_same_work(self.folder, stored, self.identity)
        self.model = checkpoints.load_model(checkpoint)

    def _source(
        self, settings: SupervisedSettings, data: Dataset | Policy, on_games: Callable[[int], object]
    ) -> Source:
        if isinstance(data, Dataset):
            return DataLoader(data, settings, self.seed)
        teacher = Teacher(self.game, data, settings, self.mesh, self.seed, self.position.teacher_rows, on_games)
        self.position.teacher_rows = teacher.rows
        return teacher

    def run(
        self,
        on_steps: Callable[[int], object] = lambda _: None,
        on_evaluation: Callable[[dict], object] = lambda _: None,
    ) -> Model:
        """Returns the trained model. After Ctrl-C or SIGTERM it saves, and raises KeyboardInterrupt."""
        self.logs = None
        if self.folder and hosts.is_first():
            from policy_jax.training.logs import Logs

            self.logs = Logs(self.folder, self.position.step)
        stop_requests = _stop_requests() if self.folder else nullcontext(lambda: False)
        with stop_requests as should_stop, closing(self.logs.writer) if self.logs else nullcontext():
            for stage, end in zip(self.stages, self.ends, strict=True):
                if self.position.step < end:
                    self._run_stage(stage, end - stage.steps, should_stop, on_steps, on_evaluation)
        return self.model

    def _open(self, stage: Stage, first: int) -> TrainState:
        params = self.model.variables["params"]
        state = jax.jit(stage.begin)(hosts.put(params, stage.learner.shardings(params)))
        if self.checkpoint and self.position.step > first:
            leaves, structure = jax.tree.flatten(state[1:])
            restored = checkpoints.restore(self.checkpoint, "training", leaves)
            state = TrainState(state.params, *jax.tree.unflatten(structure, restored))
        return state

    def _run_stage(
        self,
        stage: Stage,
        first: int,
        should_stop: Callable[[], bool],
        on_steps: Callable[[int], object],
        on_evaluation: Callable[[dict], object],
    ) -> None:
        state, step = self._open(stage, first), self.position.step - first
        self.model = replace(self.model, spec=replace(self.model.spec, reward=stage.reward))
        running: deque[tuple[dict[str, Array], int]] = deque()
        recent: list[dict[str, float]] = []

        def next_multiple(interval: int) -> int:
            return min(step - step % interval + interval, stage.steps)

        while step < stage.steps:
            began = time.perf_counter()
            evaluates_at = next_multiple(stage.settings.evaluate_every)
            saves_at = next_multiple(stage.settings.checkpoint_every)
            count = min(stage.steps_per_call, evaluates_at - step, saves_at - step)
            state, metrics, count = stage.update(state, step, count)
            running.append((metrics, count))
            step += count

            # One call is left running while the one before it is logged, so that the devices never wait.
            is_stopping = should_stop()
            must_wait = is_stopping or step in (evaluates_at, saves_at)
            while len(running) > (0 if must_wait else 1):
                logged = self._log(stage, *running.popleft())
                recent += logged
                on_steps(len(logged))
            if step == evaluates_at:
                on_evaluation(self._evaluate(stage, state, recent))
                recent = []
            self.position.seconds += time.perf_counter() - began
            if step == saves_at or is_stopping:
                self._save(state)
            if is_stopping:
                raise KeyboardInterrupt

    def _log(self, stage: Stage, metrics: dict[str, Array], count: int) -> list[dict[str, float]]:
        columns = hosts.fetch(metrics)
        rows = [{name: float(column[step]) for name, column in columns.items()} for step in range(count)]
        for row in rows:
            self.position.step += 1
            self.position.samples += stage.samples_per_step
            if not math.isfinite(row["loss"]):
                raise self._failure(stage)
            if self.logs:
                self.logs.scalars(stage.name, self.position.step, row)
        return rows

    def _failure(self, stage: Stage) -> UserError:
        problem = f"the loss is not finite at step {self.position.step}"
        lower = f"a lower --{stage.name}.learning-rate"
        if not (self.folder and self.checkpoint):
            return UserError(f"{problem}, and nothing was saved yet: try {lower}")
        if hosts.is_first():
            failure = {"format_version": FAILURE_VERSION, "stage": stage.name}
            write_json(self.folder / FAILURE_FILE, failure, overwrite=True)
        return UserError(f"{problem}; the last good checkpoint is {self.checkpoint}: go on with --resume and {lower}")

    def _evaluate(self, stage: Stage, state: TrainState, recent: list[dict[str, float]]) -> dict[str, Any]:
        params = jax.tree.map(lambda leaf: np.array(hosts.fetch(leaf)), state.params)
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

    def _save(self, state: TrainState) -> None:
        if not self.folder:
            return
        self.checkpoint = self.folder / checkpoints.RUN_FOLDER / str(self.position.step)
        model = replace(self.model, variables=self.model.variables | {"params": state.params})
        info = {"run": self.identity, "position": self.position.model_dump()}
        checkpoints.write(self.checkpoint, model, info, jax.tree.leaves(state[1:]))
        if hosts.is_first():
            (self.folder / FAILURE_FILE).unlink(missing_ok=True)
            for old in checkpoints.saved_steps(self.folder)[:-CHECKPOINTS_KEPT]:
                shutil.rmtree(old)
