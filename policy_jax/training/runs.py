"""One seed's run: its model, how far it has come, and what its folder holds."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import PyTree
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from mousehive_core.errors import UserError
from mousehive_core.files import read_json, remove, reporting_damage, write_json
from policy_jax import hosts
from policy_jax.data.datasets import Dataset
from policy_jax.data.recording import describe_source
from policy_jax.game import Game
from policy_jax.identity import ALGORITHM, BEHAVIOUR, cannot_resume, check_same_work, identity_of
from policy_jax.nn import checkpoints
from policy_jax.nn.model import Model
from policy_jax.policy import Policy
from policy_jax.resuming import held
from policy_jax.training.gradients import TrainState
from policy_jax.training.settings import TrainingSettings

if TYPE_CHECKING:
    from policy_jax.training.logs import Logs

CHECKPOINTS_KEPT = 2
IDENTITY_FILE, FAILURE_FILE, FORMAT_VERSION = "identity.json", "not-finite.json", 1
# These change how a run is computed or reported, but not what it computes.
MAY_CHANGE_IN_STAGE = {"evaluate_every", "checkpoint_every", "accumulate", "data"}
MAY_CHANGE: dict[str, Any] = {
    "supervised": MAY_CHANGE_IN_STAGE,
    "reinforcement": MAY_CHANGE_IN_STAGE,
    "remat": True,
    "shard_weights": True,
    "evaluation_games": True,
}


class Best(BaseModel):
    """The step whose weights did best so far, and how they did in so many validation games."""

    step: int
    games: int
    win_rate: float
    mean_score: float

    def rank(self, by: str) -> tuple[float, float, float]:
        return getattr(self, by), self.win_rate, self.mean_score


class RunState(BaseModel):
    """How far a run has come. Every key and every batch follows from the seed and `step`."""

    step: int = 0
    samples: int = 0
    seconds: float = 0.0
    history: list[dict[str, Any]] = []
    teacher_rows: int | None = None
    other_step: int | None = None  # in self-play, the step at which the other side stood
    best: Best | None = None
    keeps_best: bool = False  # a run that release 0.1 began ends with its last weights, as it would have
    holds_levels_out: bool = False  # and one that an earlier release began goes on with all its mazes


def weight_shapes(model: Model) -> PyTree:
    return jax.tree.map(np.shape, model.variables["params"])


def run_identity(
    game: Game, model: Model, settings: TrainingSettings, seed: int, data: Dataset | Policy | None
) -> dict[str, Any]:
    """All that must be the same for a run to resume."""
    identity = settings.model_dump(mode="json", include=set(TrainingSettings.model_fields), exclude=MAY_CHANGE)
    identity["seed"], supervised = seed, settings.supervised
    if isinstance(data, Dataset):
        identity["dataset"] = data.manifest["source"]
    elif data and supervised:
        identity["teacher"] = describe_source(data, supervised.games, seed, supervised.top_k, supervised.winning_only)
    identity |= identity_of(game, data if isinstance(data, Policy) else None, model)
    if isinstance(data, Dataset) and (made_by := data.manifest.get("identity", {}).get(BEHAVIOUR)):
        identity[BEHAVIOUR]["dataset"] = next(iter(made_by.values()))
    return identity


def _add_new_settings(stored: dict[str, Any], wanted: dict[str, Any], settings: BaseModel) -> None:
    """A setting that is newer than a checkpoint had its default there."""
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        if name in wanted and name not in stored:
            stored[name] = to_jsonable_python(field.get_default(call_default_factory=True))
        elif name in wanted and isinstance(value, BaseModel) and isinstance(stored[name], dict):
            _add_new_settings(stored[name], wanted[name], value)


class RunRecord:
    """With no folder, it reads and writes nothing.

    Attributes:
        model: its last weights, from which it goes on.
        best_model: the weights of `position.best`.
        saved: the checkpoints in its folder, oldest first.
        checkpoint: the one that it last loaded or wrote.
        labels: what tells it from the runs beside it, in callbacks and errors: its `combination` and `seed`.
    """

    def __init__(
        self, model: Model, settings: TrainingSettings, seed: int, folder: Path | None, identity: dict[str, Any]
    ) -> None:
        self.model, self.seed, self.folder, self.identity = model, seed, folder, identity
        self.position = RunState(keeps_best=True)
        self.best_model: Model | None = None
        self.is_best_saved = False
        self.saved: list[Path] = []
        self.checkpoint: Path | None = None
        self.logs: Logs | None = None
        self.labels: dict[str, Any] = {}
        if folder and folder.exists():
            with held(folder):
                self.saved = checkpoints.saved_steps(folder)
                self._check_identity(folder, settings)

    @property
    def result(self) -> Model:
        """What the run plays: its best weights or, if it has validated none, its last."""
        return self.best_model or self.model

    def _check_identity(self, folder: Path, settings: TrainingSettings) -> None:
        if self.saved:
            stored, _ = read_progress(self.saved[-1])
        elif (folder / IDENTITY_FILE).exists():
            with reporting_damage(folder / IDENTITY_FILE, "a run's identity"):
                stored = dict(read_json(folder / IDENTITY_FILE, FORMAT_VERSION)["run"])
        else:
            return
        _add_new_settings(stored, self.identity, settings)
        failure_file = folder / FAILURE_FILE
        if failure_file.exists():  # the stage whose loss was not finite may have a new learning rate
            failure = read_json(failure_file, FORMAT_VERSION)
            with reporting_damage(failure_file, "the record of a failed run"):
                stage = failure["stage"]
                if self.identity[stage]:
                    stored[stage]["learning_rate"] = self.identity[stage]["learning_rate"]
                stored.get(BEHAVIOUR, {}).pop(ALGORITHM, None)  # whose first step that rate changes
        check_same_work(folder, stored, self.identity)

    def resume(self, checkpoint: Path) -> None:
        _, self.position = read_progress(checkpoint)
        saved = checkpoints.load_model(checkpoint, self.model.network)
        if weight_shapes(saved) != weight_shapes(self.model):
            raise cannot_resume(checkpoint, "another network", "its weights have other names or shapes")
        self.model = saved
        self.checkpoint = checkpoint
        if best := checkpoints.best_as_of(checkpoint):
            self.best_model, self.is_best_saved = checkpoints.load_model(best, self.model.network), True

    def consider(self, games: int, figures: dict[str, float], by: str) -> None:
        """Keeps the last weights as the best, unless others did better by the figure named. The other breaks a tie."""
        best, new = self.position.best, Best(step=self.position.step, games=games, **figures)
        is_worse = best and new.rank(by) < best.rank(by)
        if self.position.keeps_best and not is_worse:
            self.position.best, self.best_model, self.is_best_saved = new, self.model, False

    def forget_best(self) -> None:
        self.position.best = self.best_model = None

    def restored(self, fresh: TrainState) -> TrainState:
        """The checkpoint's optimiser, games in play and levels, on the devices where `fresh` has its own."""
        assert self.checkpoint
        like, added = fresh._replace(params=None), {}
        if fresh.games and not (self.checkpoint / checkpoints.CHECKSUM_FILE).exists():  # release 0.1 wrote none
            state = fresh.games.state
            added = {name: getattr(state, name) for name in getattr(state, "added_fields", ())}
            like = _with_state_fields(like, dict.fromkeys(added))
        leaves, structure = jax.tree.flatten(like)
        stored = jax.tree.unflatten(structure, checkpoints.restore(self.checkpoint, "training", leaves))
        return _with_state_fields(stored, added)._replace(params=fresh.params)

    def with_params(self, params: PyTree) -> Model:
        return replace(self.model, variables=self.model.variables | {"params": params})

    @contextmanager
    def writing(self, runs: int) -> Iterator[None]:
        """Holds the folder, and opens its logs. `runs` is how many train together."""
        if not (self.folder and hosts.is_first()):
            yield
            return
        from policy_jax.training.logs import Logs  # matplotlib and TensorBoard are slow to import

        with held(self.folder):
            if checkpoints.saved_steps(self.folder) != self.saved:
                raise UserError(f"another process has trained in {self.folder} since this run read it: start again")
            # A kill can leave one seed a checkpoint ahead of the others. It takes those steps again.
            while self.saved and self.saved[-1] != self.checkpoint:
                remove(self.saved.pop())
            if self.saved and not (self.folder / IDENTITY_FILE).exists():  # earlier releases' bests name no step
                for best in checkpoints.saved_steps(self.folder, checkpoints.BEST_FOLDER):
                    if self.position.step < int(best.name):
                        remove(best)
            identity = {"format_version": FORMAT_VERSION, "run": self.identity}
            write_json(self.folder / IDENTITY_FILE, identity, overwrite=True)
            self._keep_newest(self.folder)
            self.logs = Logs(self.folder, self.position.step, runs)
            with closing(self.logs):
                yield

    def log(self, stage: str, values: dict[str, float]) -> None:
        if self.logs:
            self.logs.scalars(stage, self.position.step, values)

    def add_evaluation(self, stage: str, training: dict[str, float], figures: dict[str, float]) -> dict[str, Any]:
        """Returns the history's new row. `training` holds the means of the steps since the last one."""
        position = self.position
        row = {"stage": stage, "step": position.step, "samples": position.samples, "seconds": position.seconds}
        position.history.append(row | training | figures)
        self.log(stage, figures)
        if self.logs:
            self.logs.curve(position.history)
        return position.history[-1]

    def save(self, state: TrainState) -> None:
        """`model` must have the state's weights. Every host calls this."""
        if self.folder and not (self.checkpoint and self.checkpoint.name == str(self.position.step)):
            if self.position.best and not self.is_best_saved:  # first, since the checkpoint names it
                step = self.position.best.step
                checkpoints.write(self.folder / checkpoints.BEST_FOLDER / str(step), self.result, {"step": step})
                self.is_best_saved = True
            self.checkpoint = self.folder / checkpoints.RUN_FOLDER / str(self.position.step)
            info = {"run": self.identity, "position": self.position.model_dump()}
            training = jax.tree.leaves(state._replace(params=None))
            checkpoints.write(self.checkpoint, self.model, info, training)
            self.saved.append(self.checkpoint)

    def remove_outdated(self) -> None:
        if self.folder and hosts.is_first():
            (self.folder / FAILURE_FILE).unlink(missing_ok=True)
            self._keep_newest(self.folder)

    def _keep_newest(self, folder: Path) -> None:
        """The run may resume from any checkpoint that it keeps, so each keeps the best that it names."""
        own = [checkpoint for checkpoint in self.saved if _is_own(checkpoint)]
        bests = [checkpoints.best_as_of(checkpoint) for checkpoint in own]
        for best in checkpoints.saved_steps(folder, checkpoints.BEST_FOLDER):
            if best not in bests[-CHECKPOINTS_KEPT:] and (best in bests or _is_own(best)):
                remove(best)
        for checkpoint in own[:-CHECKPOINTS_KEPT]:
            remove(checkpoint)
            self.saved.remove(checkpoint)

    def allow_new_learning_rate(self, stage: str) -> None:
        if self.folder and hosts.is_first():
            failure = {"format_version": FORMAT_VERSION, "stage": stage}
            write_json(self.folder / FAILURE_FILE, failure, overwrite=True)


def _is_own(checkpoint: Path) -> bool:
    """Whether a run wrote this folder under this name, and so may delete it. A user may have put others beside it."""
    if not (checkpoint / checkpoints.INFO_FILE).exists():
        return False
    info = checkpoints.read_info(checkpoint)
    return str(info.get("position", info).get("step")) == checkpoint.name


def _with_state_fields(training: TrainState, fields: dict[str, Any]) -> TrainState:
    if not fields:
        return training
    return training._replace(games=training.games._replace(state=training.games.state._replace(**fields)))


def read_progress(checkpoint: Path) -> tuple[dict[str, Any], RunState]:
    """A checkpoint's identity and position."""
    info = checkpoints.read_info(checkpoint)
    with reporting_damage(checkpoint, "a checkpoint of a training run"):
        return dict(info["run"]), RunState.model_validate(info["position"])


def resume_together(runs: list[RunRecord]) -> None:
    """Loads the newest step that every run has saved. A kill can fall between one seed's checkpoint and the next's."""
    steps_of_each = [{int(checkpoint.name) for checkpoint in run.saved} for run in runs]
    common = set.intersection(*steps_of_each)
    if common:
        for run in runs:
            run.resume(run.saved[-1].with_name(str(max(common))))
    elif all(steps_of_each) or any(len(steps) > 1 for steps in steps_of_each):
        places = ", ".join(
            f"{run.folder} at step {max(steps, default=0)}" for run, steps in zip(runs, steps_of_each, strict=True)
        )
        raise UserError(f"cannot resume these seeds together, since they share no checkpoint: {places}")
