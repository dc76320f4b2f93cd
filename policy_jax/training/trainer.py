"""The training loop. It takes one seed or several through the stages, with evaluations and checkpoints."""

import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PyTree

from mousehive_core.errors import UserError
from mousehive_core.files import local_path
from policy_jax import devices, hosts
from policy_jax.data.datasets import Dataset
from policy_jax.data.loader import DataLoader
from policy_jax.evaluation.rollouts import rollout
from policy_jax.game import Game
from policy_jax.nn.model import Model
from policy_jax.opponents import OpponentPool
from policy_jax.policy import Policy
from policy_jax.randomness import Purpose, check_seed
from policy_jax.training.expert_iteration import ExpertIteration
from policy_jax.training.imitation import Imitation, Source
from policy_jax.training.learner import Learner, Metrics, Seed, TrainState, largest_divisor
from policy_jax.training.ppo import PPO
from policy_jax.training.runs import Best, Run, RunState, resume_together
from policy_jax.training.settings import StageSettings, SupervisedSettings, TrainingSettings
from policy_jax.training.stopping import stop_requests
from policy_jax.training.teaching import Teacher

OnCount: TypeAlias = Callable[[int], object]
OnEvaluation: TypeAlias = Callable[[dict[str, Any]], object]


class Stage(Protocol):
    """One way of learning. Its lists have an item for each seed. `reward` is what its value head learns to predict."""

    name: str
    steps: int
    steps_per_call: int
    samples_per_step: int
    learner: Learner
    reward: dict[str, float]

    @property
    def settings(self) -> StageSettings: ...

    def begin(self, params: PyTree, seed: Seed) -> TrainState: ...

    def update(self, states: list[TrainState], first: int, count: int) -> tuple[list[TrainState], list[Metrics], int]:
        """Starts up to `count` steps. Returns the states to come, each step's metrics, and how many steps."""

    def validate(self, params: list[PyTree]) -> list[dict[str, float]]: ...


def ignore(_: object) -> None:
    """The callback that does nothing."""


def training_mesh(settings: TrainingSettings) -> Mesh:
    """As many devices as the batches split over evenly: 8 of 10 cores, say."""
    sizes = [stage.batch // stage.accumulate for stage in (settings.supervised, settings.reinforcement) if stage]
    if settings.reinforcement:
        sizes.append(settings.reinforcement.lanes)
    return devices.job_mesh(at_most=largest_divisor(math.gcd(*sizes), devices.job_mesh().size))


class TrainingLoop:
    """Takes runs of one network and one config through the same steps. `Trainer` describes the arguments.

    Attributes:
        ends: the step at which each stage ends.
    """

    def __init__(
        self,
        game: Game,
        models: list[Model],
        settings: TrainingSettings,
        folders: list[Path | None],
        seeds: list[int],
        data: Dataset | Policy | None = None,
        on_games: OnCount = ignore,
    ) -> None:
        for seed in seeds:
            check_seed(seed)
        self.game, self.settings, self.mesh = game, settings, training_mesh(settings)
        self.runs = [
            Run(game, model, settings, seed, data, folder)
            for model, seed, folder in zip(models, seeds, folders, strict=True)
        ]
        resume_together(self.runs)

        self.stages: list[Stage] = []
        if settings.supervised and data:
            sources = self._sources(settings.supervised, data, on_games)
            self.stages.append(Imitation(sources, models[0], settings.supervised, settings, self.mesh, seeds))
        if settings.reinforcement:
            method = ExpertIteration if settings.reinforcement.search else PPO
            self.stages.append(method(game, models[0], settings.reinforcement, settings, self.mesh, seeds))
        if not self.stages:
            raise UserError("there is nothing to do: give `supervised` or `reinforcement` settings")
        self.ends = list(accumulate(stage.steps for stage in self.stages))
        self._paused: list[TrainState] | None = None

    @property
    def step(self) -> int:
        """How many steps are done, over all stages."""
        return self.runs[0].position.step

    def _sources(self, settings: SupervisedSettings, data: Dataset | Policy, on_games: OnCount) -> list[Source]:
        if isinstance(data, Dataset):
            return [DataLoader(data, settings, run.seed) for run in self.runs]
        # Seeds must take the same steps, so the first seed's games decide how many a round gets.
        first, *others = self.runs
        teacher = Teacher(self.game, data, settings, self.mesh, first.seed, first.position.teacher_rows, on_games)
        for run in self.runs:
            run.position.teacher_rows = teacher.rows
        return [teacher, *(teacher.with_seed(run.seed) for run in others)]

    def face(self, pool: OpponentPool) -> None:
        """Changes whom the reinforcement stage plays against. Validation keeps the game that the loop was given."""
        stage = self.stages[-1]
        assert isinstance(stage, PPO)
        stage.face(pool)

    def train(self, on_steps: OnCount = ignore, on_evaluation: OnEvaluation = ignore, until: int | None = None) -> None:
        """With folders, Ctrl-C or SIGTERM saves and then raises KeyboardInterrupt.

        Args:
            on_steps: called with a number of steps, as they end.
            on_evaluation: called with each new row of a history and, if there are several runs, its `seed`.
            until: a step at which to evaluate, save and return. The next call goes on from there.
        """
        with ExitStack() as stack:
            with hosts.first_host_first():
                for run in self.runs:
                    stack.enter_context(run.writing())
            should_stop = stack.enter_context(stop_requests()) if self.runs[0].folder else lambda: False
            for stage, end in zip(self.stages, self.ends, strict=True):
                first, last = end - stage.steps, end if until is None else min(end, until)
                if self.step < last:
                    self._run_stage(stage, self.step - first, last - first, should_stop, on_steps, on_evaluation)

    def _begin(self, stage: Stage, is_resuming: bool) -> list[TrainState]:
        begin, states = jax.jit(stage.begin), []
        for run in self.runs:
            params = run.model.variables["params"]
            state = begin(hosts.put(params, stage.learner.shardings(params)), np.uint32(run.seed))
            states.append(run.restored(state) if is_resuming else state)
            run.model = replace(run.model, spec=replace(run.model.spec, reward=stage.reward))
        return states

    def _set_weights_to_beat(self, stage: Stage, run: Run) -> None:
        """The weights that PPO starts from are a candidate for the best. Imitation's are not: it may copy anyone."""
        games, best = self.settings.evaluation_games, run.position.best
        if not games:
            run.forget_best()
        elif best and best.games != games:  # a resumed run has changed their number
            run.position.best = Best(step=best.step, games=games, **self._play(run.result, run.seed))
        elif not best and run.position.keeps_best and not isinstance(stage, Imitation):
            run.consider(games, self._play(run.model, run.seed))

    def _run_stage(
        self,
        stage: Stage,
        step: int,
        last: int,
        should_stop: Callable[[], bool],
        on_steps: OnCount,
        on_evaluation: OnEvaluation,
    ) -> None:
        """`step` and `last` count from the start of the stage."""
        for run in self.runs:
            self._set_weights_to_beat(stage, run)
        states, self._paused = self._paused or self._begin(stage, is_resuming=step > 0), None
        running: deque[tuple[list[Metrics], int]] = deque()
        since_evaluation: list[list[dict[str, float]]] = []

        def next_multiple(interval: int) -> int:
            return min(step - step % interval + interval, last)

        while step < last:
            began = time.perf_counter()
            evaluates_at = next_multiple(stage.settings.evaluate_every)
            saves_at = next_multiple(stage.settings.checkpoint_every)
            count = min(stage.steps_per_call, evaluates_at - step, saves_at - step)
            states, metrics, count = stage.update(states, step, count)
            running.append((metrics, count))
            step += count

            # One call is left running while the one before it is logged, so that the devices never wait.
            is_stopping = should_stop()
            must_wait = is_stopping or step in (evaluates_at, saves_at)
            while len(running) > (0 if must_wait else 1):
                metrics, count = running.popleft()
                since_evaluation += self._log(stage, hosts.fetch(metrics), count)
                on_steps(count)
            if step == evaluates_at:
                self._evaluate(stage, states, since_evaluation, on_evaluation)
                since_evaluation = []
            seconds = time.perf_counter() - began
            for run in self.runs:
                run.position.seconds += seconds
            if step == saves_at or is_stopping:
                self._save(states)
            if is_stopping:
                raise KeyboardInterrupt
        if last < stage.steps:
            self._paused = states

    def _log(self, stage: Stage, metrics: list[Metrics], count: int) -> list[list[dict[str, float]]]:
        """Returns the metrics by step, and then by run."""
        steps = []
        for step in range(count):
            rows = []
            for run, columns in zip(self.runs, metrics, strict=True):
                row = {name: float(column[step]) for name, column in columns.items()}
                run.position.step += 1
                run.position.samples += stage.samples_per_step
                if not math.isfinite(row["loss"]):
                    raise self._failure(stage, run)
                run.log(stage.name, row)
                rows.append(row)
            steps.append(rows)
        return steps

    def _failure(self, stage: Stage, failed: Run) -> UserError:
        loss = "the loss" if len(self.runs) == 1 else f"the loss of seed {failed.seed}"
        problem = f"{loss} is not finite at step {failed.position.step}"
        lower = f"a lower --{stage.name}.learning-rate"
        if not failed.folder:
            return UserError(f"{problem}: try a lower {stage.name}.learning_rate")
        if not failed.checkpoint:
            return UserError(f"{problem}, and nothing was saved yet: try {lower}")
        for run in self.runs:
            run.allow_new_learning_rate(stage.name)
        return UserError(f"{problem}; the last good checkpoint is {failed.checkpoint}: go on with --resume and {lower}")

    def _evaluate(
        self, stage: Stage, states: list[TrainState], steps: list[list[dict[str, float]]], on_evaluation: OnEvaluation
    ) -> None:
        # A copy, since the next call overwrites the states.
        params = jax.tree.map(np.array, hosts.fetch([state.params for state in states]))
        validation = stage.validate(params)
        for index, run in enumerate(self.runs):
            run.model = run.with_params(params[index])
            rows = [step[index] for step in steps]
            means = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
            figures = self._play(run.model, run.seed)
            if figures:
                run.consider(self.settings.evaluation_games, figures)
            evaluation = run.add_evaluation(stage.name, means, validation[index] | figures)
            on_evaluation(evaluation if len(self.runs) == 1 else {"seed": run.seed} | evaluation)

    def _play(self, model: Model, seed: int) -> dict[str, float]:
        games = self.settings.evaluation_games
        if not games:
            return {}
        if not isinstance(self.game, OpponentPool):
            results = rollout(self.game, model.policy(self.game), games, seed, purpose=Purpose.VALIDATION)
            return {"win_rate": results.win_rate, "mean_score": results.mean_score}
        pools, shares = zip(*self.game.one_by_one(), strict=True)
        policy, each = model.policy(self.game.game), math.ceil(games / len(pools))
        played = [rollout(pool, policy, each, seed, purpose=Purpose.VALIDATION) for pool in pools]
        return {
            "win_rate": float(np.dot(shares, [results.win_rate for results in played])),
            "mean_score": float(np.dot(shares, [results.mean_score for results in played])),
            "worst_win_rate": min(results.win_rate for results in played),
        }

    def _save(self, states: list[TrainState]) -> None:
        for run, state in zip(self.runs, states, strict=True):
            run.save(state)
        # Only now, so that a kill at any moment leaves a step that every run has.
        for run in self.runs:
            run.remove_outdated()


class Trainer(TrainingLoop):
    """Trains one model.

    Args:
        folder: where the run is saved. It goes on from the newest checkpoint there. With none, nothing is written.
        data: what the supervised stage imitates: a dataset, or a teacher that plays as the stage goes.
        on_games: called with a number of games whenever the teacher has played them.
    """

    def __init__(
        self,
        game: Game,
        model: Model,
        settings: TrainingSettings,
        folder: str | Path | None = None,
        seed: int = 0,
        data: Dataset | Policy | None = None,
        on_games: OnCount = ignore,
    ) -> None:
        super().__init__(game, [model], settings, [local_path(folder) if folder else None], [seed], data, on_games)

    @property
    def model(self) -> Model:
        """The model that has done best in validation so far."""
        return self.runs[0].result

    @property
    def position(self) -> RunState:
        """How far the run has come, with its history."""
        return self.runs[0].position

    def run(self, on_steps: OnCount = ignore, on_evaluation: OnEvaluation = ignore) -> Model:
        """As `train`, and returns the model that did best in validation."""
        self.train(on_steps, on_evaluation)
        return self.model
