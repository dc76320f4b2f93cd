"""The trainer. It takes one run or several through the stages, with evaluations and checkpoints."""

import math
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.sharding import Mesh

from mousehive_core.errors import UserError
from mousehive_core.files import local_path
from policy_jax import devices, hosts
from policy_jax.data.datasets import Dataset
from policy_jax.data.loader import DataLoader
from policy_jax.evaluation.episodes import past_max_turns
from policy_jax.evaluation.rollouts import rollout
from policy_jax.game import Game, check_is_game, class_name, levels_of
from policy_jax.identity import ALGORITHM, BEHAVIOUR
from policy_jax.nn.model import Model
from policy_jax.nn.protocol import describe
from policy_jax.policy import Policy
from policy_jax.randomness import Purpose, check_seed
from policy_jax.training.gradients import Metrics, TrainState, largest_divisor
from policy_jax.training.imitation import Source, SupervisedStage, check_can_imitate
from policy_jax.training.learner import Algorithm
from policy_jax.training.runs import Best, RunRecord, RunState, resume_together, run_identity, weight_shapes
from policy_jax.training.settings import SupervisedSettings, TrainingSettings
from policy_jax.training.stages import OVERLONG, Stage, envs_per_batch, reinforcement_stage
from policy_jax.training.teaching import Teacher

OnCount: TypeAlias = Callable[[int], object]
OnEvaluation: TypeAlias = Callable[[dict[str, Any]], object]


def ignore(_: object) -> None:
    """The callback that does nothing."""


def seed_folder(folder: str | Path, seed: int) -> Path:
    return local_path(folder) / f"seed-{seed}"


def training_mesh(settings: TrainingSettings, has_memory: bool = False) -> Mesh:
    """As many devices as the batches split over evenly: 8 of 10 cores, say."""
    sizes = [stage.batch // stage.accumulate for stage in (settings.supervised, settings.reinforcement) if stage]
    if stage := settings.reinforcement:
        sizes.append(max(envs_per_batch(stage) // stage.accumulate, 1) if has_memory else stage.lanes)
    return devices.job_mesh(at_most=largest_divisor(math.gcd(*sizes), devices.job_mesh().size))


@contextmanager
def writing(runs: list[RunRecord]) -> Iterator[Callable[[], bool]]:
    """Holds the runs' folders and logs. Yields a test of whether the user has asked for a stop."""
    with ExitStack() as stack:
        with hosts.first_host_first():
            for run in runs:
                stack.enter_context(run.writing(len(runs)))
        yield stack.enter_context(hosts.stop_requests()) if runs[0].folder else lambda: False


def _check_seeds(models: Sequence[Model], seeds: list[int]) -> None:
    for seed in seeds:
        check_seed(seed)
    if not seeds:
        raise UserError("there are no seeds to train: give at least one")
    if len(set(seeds)) < len(seeds):
        raise UserError(f"seed {max(seeds, key=seeds.count)} is given twice, and would only repeat its run")
    if len(models) != len(seeds):
        raise UserError(f"each seed needs a model, but there are {len(seeds)} seeds and {len(models)} models")
    first = models[0]
    for seed, model in zip(seeds, models, strict=True):
        is_same = model.spec.config == first.spec.config and model.spec.network == first.spec.network
        if not is_same or weight_shapes(model) != weight_shapes(first):
            raise UserError(f"seeds that train together need one network, but seed {seed} has another than {seeds[0]}")


def _check_algorithm(algorithm: Algorithm | None, settings: TrainingSettings) -> None:
    if algorithm is not None and not isinstance(algorithm, Algorithm):
        raise UserError(f"algorithm must be an instance of a policy_jax.Algorithm, such as Mine(), not {algorithm!r}")
    if algorithm is not None and not settings.reinforcement:
        raise UserError("algorithm has no effect without a reinforcement stage: give reinforcement.steps")


class Trainer:
    """Trains a model or, under `vmap` in one compiled program, a model for each of several seeds.

    Args:
        folder: where the run is saved. It goes on from the newest checkpoint there. With none, nothing is written.
            With several seeds, each is an ordinary run named `seed-N` in it.
        data: what the supervised stage imitates: a dataset, or a teacher that plays as the stage goes.
        on_games: called with a number of games whenever the teacher has played them.
        algorithm: takes PPO's place in the reinforcement stage.

    Attributes:
        runs: a record for each seed.
        ends: the step at which each stage ends.
        other_side: in self-play, the other side's trainer. Evaluations also play it, and the two are saved together.
    """

    def __init__(
        self,
        game: Game,
        model: Model | Sequence[Model],
        settings: TrainingSettings,
        folder: str | Path | None = None,
        seed: int | Iterable[int] = 0,
        data: Dataset | Policy | None = None,
        on_games: OnCount = ignore,
        algorithm: Algorithm | None = None,
    ) -> None:
        models, seeds = [model] if isinstance(model, Model) else model, seed if isinstance(seed, Iterable) else [seed]
        seeds = list(seeds)
        check_is_game(game)
        _check_seeds(models, seeds)
        _check_algorithm(algorithm, settings)
        self.game, self.settings, self.algorithm = game, settings, algorithm
        self.seeds, self._first_model = [int(each) for each in seeds], models[0]
        self.mesh = training_mesh(settings, models[0].decoder().has_memory)
        training_game, self.validation_game = game.split_for_validation()

        self.stages: list[Stage] = []
        if settings.supervised:
            check_can_imitate(models[0])
        if settings.reinforcement:
            self.stages.append(self._reinforcement(training_game))
        self.runs = []
        for own_model, own_seed in zip(models, self.seeds, strict=True):
            place = folder and (seed_folder(folder, own_seed) if isinstance(seed, Iterable) else local_path(folder))
            identity = self._identity(own_model, own_seed, data) if place else {}
            self.runs.append(RunRecord(own_model, settings, own_seed, place or None, identity))
            self.runs[-1].labels = {"seed": own_seed} if len(seeds) > 1 else {}
            # A dataset has games of every level, so none can be held out.
            self.runs[-1].position.holds_levels_out = settings.evaluation_games > 0 and not isinstance(data, Dataset)
        resume_together(self.runs)
        if training_game != game and not self.position.holds_levels_out:
            training_game = self.validation_game = game
            self.stages = [self._reinforcement(game)] if settings.reinforcement else []
        for run in self.runs:
            run.model = run.model.after_training_in(training_game)

        if settings.supervised and data:
            sources = self._sources(training_game, settings.supervised, data, on_games)
            self.stages.insert(0, SupervisedStage.of(training_game, models[0], settings, self.mesh, sources))
        if not self.stages:
            raise UserError("there is nothing to do: give `supervised` or `reinforcement` settings")
        self.ends = list(accumulate(stage.steps for stage in self.stages))
        self.other_side: Trainer | None = None
        self._states: list[TrainState] = []
        self._since_evaluation: list[list[dict[str, float]]] = []

    @property
    def step(self) -> int:
        """How many steps are done, over all stages."""
        return self.position.step

    @property
    def model(self) -> Model:
        """The model that has done best in validation so far. Of several seeds, the first one's."""
        return self.runs[0].result

    @property
    def position(self) -> RunState:
        """How far the run has come, with its history."""
        return self.runs[0].position

    def validation_mazes(self) -> dict[str, Any] | None:
        """How many fixed mazes validation plays, how many of them the model trains on, and the others' names."""
        levels, trained_on = levels_of(self.validation_game), set(self.runs[0].model.spec.trained_on or ())
        if not (levels and self.settings.evaluation_games):
            return None
        named = zip(self.validation_game.kinds, levels, strict=False)
        held_out = [name for name, level in named if level not in trained_on]
        return {"count": len(levels), "trained_on": len(levels) - len(held_out), "held_out": held_out}

    def _reinforcement(self, game: Game) -> Stage:
        return reinforcement_stage(game, self._first_model, self.settings, self.mesh, len(self.seeds), self.algorithm)

    def _identity(self, model: Model, seed: int, data: Dataset | Policy | None) -> dict[str, Any]:
        identity = run_identity(self.game, model, self.settings, seed, data)
        if self.algorithm is not None:
            attributes = {name: describe(value) for name, value in vars(self.algorithm).items()}
            identity[ALGORITHM] = {ALGORITHM: class_name(type(self.algorithm))} | attributes
            identity[BEHAVIOUR][ALGORITHM] = self._first_step_figures
        return identity

    @cached_property
    def _first_step_figures(self) -> list[list[float]]:
        """What a user's algorithm logs in a trial step, which is how its code is known. It compiles nothing more."""
        stage, params = self.stages[-1], self._first_model.variables["params"]
        states = [stage.begin(params, 0) for _ in self.seeds]
        _, metrics, _ = stage.advance(states, [0] * len(states), stage.steps - 1, 1)
        return [[float(np.nan_to_num(column[0]))] for column in hosts.fetch(metrics)[0].values()]

    def _sources(
        self, game: Game, settings: SupervisedSettings, data: Dataset | Policy, on_games: OnCount
    ) -> list[Source]:
        if isinstance(data, Dataset):
            return [DataLoader(data, settings, seed) for seed in self.seeds]
        # Seeds must take the same steps, so the first seed's games decide how many a round gets.
        teacher = Teacher(game, data, settings, self.mesh, self.seeds[0], self.position.teacher_rows, on_games)
        for run in self.runs:
            run.position.teacher_rows = teacher.rows
        return [teacher, *(teacher.with_seed(seed) for seed in self.seeds[1:])]

    def face(self, game: Game) -> None:
        """Changes the game of the reinforcement stage, as to other opponents. Validation keeps the first game."""
        training_game = game.split_for_validation()[0] if self.position.holds_levels_out else game
        self.stages[-1] = self._reinforcement(training_game)

    def run(self, on_steps: OnCount = ignore, on_evaluation: OnEvaluation = ignore) -> Model:
        """As `train`, and returns the model that did best in validation."""
        self.train(on_steps, on_evaluation)
        return self.model

    def train(self, on_steps: OnCount = ignore, on_evaluation: OnEvaluation = ignore, until: int | None = None) -> None:
        """With a folder, Ctrl-C or SIGTERM saves and then raises KeyboardInterrupt.

        Args:
            on_steps: called with a number of steps, as they end.
            on_evaluation: called with each new row of a history and, if there are several runs, its `seed`.
            until: a step at which to evaluate, save and return. The next call goes on from there.
        """
        with writing(self.runs) as should_stop:
            self.learn(self.ends[-1] if until is None else until, should_stop, on_steps, on_evaluation)
            if self._since_evaluation:
                self._evaluate(self.stages[bisect_left(self.ends, self.step)], on_evaluation)
            if until is not None:
                self._save()

    def learn(
        self, until: int, should_stop: Callable[[], bool], on_steps: OnCount, on_evaluation: OnEvaluation
    ) -> None:
        """Within `writing`, trains up to a step. It evaluates and saves only where the settings say so."""
        for stage, end in zip(self.stages, self.ends, strict=True):
            first, last = end - stage.steps, min(end, until)
            if self.step < last:
                self._run_stage(stage, self.step - first, last - first, should_stop, on_steps, on_evaluation)

    def _begin(self, stage: Stage, is_resuming: bool) -> list[TrainState]:
        states = []
        for index, run in enumerate(self.runs):
            own = stage.of_run(index)
            state = own.begin(run.model.variables["params"], run.seed)
            states.append(run.restored(state) if is_resuming else state)
            run.model = replace(run.model, spec=replace(run.model.spec, reward=own.reward))
        return states

    def _set_weights_to_beat(self, stage: Stage, run: RunRecord) -> None:
        """The weights that PPO starts from are a candidate for the best. Imitation's are not: it may copy anyone."""
        games, best = self.settings.evaluation_games, run.position.best
        if not games:
            run.forget_best()
        elif best and best.games != games:  # a resumed run has changed their number
            run.position.best = Best(step=best.step, games=games, **self._play(run.result, run.seed))
        elif not best and run.position.keeps_best and not isinstance(stage, SupervisedStage):
            run.consider(games, self._play(run.model, run.seed), self.settings.best_by)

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
        if step == 0 or not self._states:
            self._states = self._begin(stage, is_resuming=step > 0)
        running: deque[tuple[list[Metrics], int]] = deque()

        def next_multiple(interval: int) -> int:
            return min(step - step % interval + interval, stage.steps)

        while step < last:
            began = time.perf_counter()
            evaluates_at = next_multiple(stage.descent.settings.evaluate_every)
            saves_at = next_multiple(stage.descent.settings.checkpoint_every)
            count = min(stage.steps_per_call, evaluates_at - step, saves_at - step, last - step)
            self._states, metrics, count = stage.advance(self._states, self.seeds, step, count)
            running.append((metrics, count))
            step += count

            # One call is left running while the one before it is logged, so that the devices never wait.
            is_stopping = should_stop()
            must_wait = is_stopping or step in (evaluates_at, saves_at, last)
            while len(running) > (0 if must_wait else 1):
                metrics, count = running.popleft()
                self._since_evaluation += self._log(stage, hosts.fetch(metrics), count)
                on_steps(count)
            if must_wait:
                self._fetch_weights(stage)
            began = self._count_time(began)
            if step == evaluates_at:
                self._evaluate(stage, on_evaluation)
                self._count_time(began)
            if step == saves_at or is_stopping:
                self._save()
            if is_stopping:
                raise KeyboardInterrupt

    def _count_time(self, began: float) -> float:
        now = time.perf_counter()
        for run in self.runs:
            run.position.seconds += now - began
        return now

    def _log(self, stage: Stage, metrics: list[Metrics], count: int) -> list[list[dict[str, float]]]:
        """Returns the metrics by step, and then by run."""
        steps = []
        for step in range(count):
            rows = []
            for run, columns in zip(self.runs, metrics, strict=True):
                row = {name: float(column[step]) for name, column in columns.items()}
                run.position.step += 1
                run.position.samples += stage.samples_per_step
                if row.pop(OVERLONG, 0):
                    raise past_max_turns(self.game)
                if not math.isfinite(row["loss"]):
                    raise self._failure(stage, run)
                run.log(stage.name, row)
                rows.append(row)
            steps.append(rows)
        return steps

    def _fetch_weights(self, stage: Stage) -> None:
        """A copy, since the next call overwrites the states. Weights that overflow must be neither played nor saved."""
        params = jax.tree.map(np.array, hosts.fetch([state.params for state in self._states]))
        for run, own in zip(self.runs, params, strict=True):
            if not all(np.isfinite(np.vdot(leaf, leaf)) for leaf in jax.tree.leaves(own)):
                raise self._failure(stage, run, "norm of the weights")
            run.model = run.with_params(own)

    def _failure(self, stage: Stage, failed: RunRecord, figure: str = "loss") -> UserError:
        owner = ", ".join(f"{name} {value}" for name, value in failed.labels.items())
        problem = f"the {figure}{owner and f' of {owner}'} is not finite at step {failed.position.step}"
        if "combination" in failed.labels:
            advice = ", and go on with --resume" if failed.folder else ""
            return UserError(f"{problem}: take its value out of the sweep{advice}")
        lower = f"a lower --{stage.name}.learning-rate"
        if not failed.folder:
            return UserError(f"{problem}: try a lower {stage.name}.learning_rate")
        for run in self.runs:
            run.allow_new_learning_rate(stage.name)
        if not failed.checkpoint:
            return UserError(f"{problem}, and nothing was saved yet: try {lower}")
        return UserError(f"{problem}; the last good checkpoint is {failed.checkpoint}: go on with --resume and {lower}")

    def _evaluate(self, stage: Stage, on_evaluation: OnEvaluation) -> None:
        validation = stage.validate([run.model.variables["params"] for run in self.runs])
        steps, self._since_evaluation = self._since_evaluation, []
        for index, run in enumerate(self.runs):
            rows = [step[index] for step in steps]
            means = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
            figures = self._play(run.model, run.seed)
            if figures:
                run.consider(self.settings.evaluation_games, figures, self.settings.best_by)
                figures |= self._head_to_head(run)
            evaluation = run.add_evaluation(stage.name, means, validation[index] | figures)
            on_evaluation(run.labels | evaluation)

    def _head_to_head(self, run: RunRecord) -> dict[str, float]:
        if self.other_side is None:
            return {}
        game = self.validation_game.against(self.other_side.runs[0].model.policy(self.validation_game.other_side()))
        return {f"head_to_head_{name}": value for name, value in self._play(run.model, run.seed, game).items()}

    def _play(self, model: Model, seed: int, game: Game | None = None) -> dict[str, float]:
        """The validation game, unless another is given, against each opponent alone."""
        games, whole = self.settings.evaluation_games, game or self.validation_game
        if not games:
            return {}
        apart, shares = zip(*whole.one_by_one(), strict=True)
        each = math.ceil(games / len(apart))
        played = [rollout(game, model.policy(game), each, seed, purpose=Purpose.VALIDATION) for game in apart]
        figures = {
            "win_rate": float(np.dot(shares, [results.win_rate for results in played])),
            "mean_score": float(np.dot(shares, [results.mean_score for results in played])),
        }
        is_alone = apart[0] is whole
        return figures if is_alone else figures | {"worst_win_rate": min(results.win_rate for results in played)}

    def _save(self) -> None:
        """In self-play each side has learned from the other as it now stands, so that is saved too, and first."""
        sides = [self.other_side, self] if self.other_side else [self]
        for side in sides:
            for run, state in zip(side.runs, side._states, strict=False):  # one that has not begun has no state
                run.position.other_step = side.other_side.step if side.other_side else None
                run.save(state)
        # Only now, so that a kill at any moment leaves a step that every run has.
        for side in sides:
            for run in side.runs:
                run.remove_outdated()


def side_by_side(trainers: Sequence[Trainer]) -> list[Trainer]:
    """Joins the trainers that differ only in traced numbers and are at the same step, to train under one `vmap`.

    They must all have the same game, network and `evaluation_games`. The given trainers' runs hold the results.
    """
    groups: dict[Hashable, list[Trainer]] = {}
    for trainer in trainers:
        likeness = trainer.step, *((stage.steps, stage.static) for stage in trainer.stages)
        groups.setdefault(likeness, []).append(trainer)
    return [_joined(group) if len(group) > 1 else group[0] for group in groups.values()]


def _joined(trainers: list[Trainer]) -> Trainer:
    whole, run_counts = copy(trainers[0]), [len(trainer.runs) for trainer in trainers]
    whole.runs = [run for trainer in trainers for run in trainer.runs]
    whole.seeds = [run.seed for run in whole.runs]
    by_stage = zip(*(trainer.stages for trainer in trainers), strict=True)
    whole.stages = [stages[0].joined(list(stages), run_counts) for stages in by_stage]
    return whole


def train_seeds(
    game: Game,
    models: Sequence[Model],
    settings: TrainingSettings,
    seeds: Iterable[int],
    data: Dataset | Policy | None = None,
    folder: str | Path | None = None,
    on_games: OnCount = ignore,
    on_steps: OnCount = ignore,
    on_evaluation: OnEvaluation = ignore,
) -> list[tuple[Model, list[dict[str, Any]]]]:
    """Each seed's trained model and history, which are those of a `Trainer` with that seed, to rounding.

    The exception is the length of a teacher's stage. Each seed has its own games, and all take as many steps as
    the first seed's games need.
    """
    trainer = Trainer(game, models, settings, folder, seeds, data, on_games)
    trainer.train(on_steps, on_evaluation)
    return [(run.result, run.position.history) for run in trainer.runs]
