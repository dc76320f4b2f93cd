"""`mousehive.train`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, overload

import flax.linen as nn
from pydantic import TypeAdapter

from battle_jax.custom import CustomBattle
from mousehive.api import self_play, sweeps
from mousehive.api.arguments import Config, given, read_options, resuming, take_game
from mousehive.api.callbacks import SILENT, Callbacks
from mousehive.api.runs import SETTINGS_FILE, Run, Runs, Trained
from mousehive.api.starting import first_model
from mousehive.loading import sources
from mousehive.loading.names import as_text, check_same_start
from mousehive.loading.opponents import load_pool
from mousehive.loading.policies import load_policy
from mousehive.options import TrainOptions
from mousehive.options.sweeps import Combination, folder_name, label
from mousehive.options.training import SelfPlayOptions
from mousehive_core.commands import refuse_unused
from mousehive_core.config import dotted, nested
from mousehive_core.errors import UserError, user_errors
from mousehive_core.files import parse_json, reporting_damage, write_json
from policy_jax import Algorithm, Game, Policy, devices, hosts
from policy_jax.data.datasets import MANIFEST, Dataset
from policy_jax.data.recording import generate
from policy_jax.identity import check_same_work
from policy_jax.nn.checkpoints import BEST_FOLDER, RUN_FOLDER, read_info, saved_steps
from policy_jax.nn.model import Model
from policy_jax.opponents import Between
from policy_jax.resuming import Layout, claimed
from policy_jax.training.runs import FAILURE_FILE, IDENTITY_FILE
from policy_jax.training.self_play import SelfPlay, remove_unpaired_checkpoint
from policy_jax.training.settings import SelfPlaySettings
from policy_jax.training.stages import READ_BY_THE_TRAINER, unread_settings
from policy_jax.training.trainer import Trainer, seed_folder, side_by_side


@overload
def train(
    config: Config = None,
    *,
    network: nn.Module | None = None,
    algorithm: Algorithm | None = None,
    seed: int | None = None,
    seeds: None = None,
    sweep: None = None,
    out: str | Path | None = None,
    callbacks: Callbacks = SILENT,
    **changes: Any,
) -> Run: ...
@overload
def train(
    config: Config = None,
    *,
    network: nn.Module | None = None,
    algorithm: Algorithm | None = None,
    seed: None = None,
    seeds: Iterable[int],
    sweep: None = None,
    out: str | Path | None = None,
    callbacks: Callbacks = SILENT,
    **changes: Any,
) -> Runs: ...
@overload
def train(
    config: Config = None,
    *,
    network: nn.Module | None = None,
    algorithm: Algorithm | None = None,
    seed: int | None = None,
    seeds: Iterable[int] | None = None,
    sweep: Mapping[str, Iterable[Any]],
    out: str | Path | None = None,
    callbacks: Callbacks = SILENT,
    **changes: Any,
) -> Runs: ...
def train(
    config: Config = None,
    *,
    network: nn.Module | None = None,
    algorithm: Algorithm | None = None,
    seed: int | None = None,
    seeds: Iterable[int] | None = None,
    sweep: Mapping[str, Iterable[Any]] | None = None,
    out: str | Path | None = None,
    callbacks: Callbacks = SILENT,
    **changes: Any,
) -> Run | Runs:
    """Trains a network by imitation, by PPO, or by one and then the other.

    Args:
        config: a shipped config's name, a YAML file, or a dict.
        network: any Flax module of `(observations, tokens) -> (logits, values)`. It replaces the config's `model`.
        algorithm: a `policy_jax.Algorithm`, which takes PPO's place in the reinforcement stage.
        seeds: in place of `seed`, trains a network for each of these together.
        sweep: values to try for each of some settings: `{"reinforcement.learning_rate": [1e-3, 3e-3]}`. Every
            combination trains with every seed. A key such as `algorithm.rate` names an attribute of `algorithm`.
        out: a folder to save in. If it holds an earlier run, that goes on, unless `resume=False`.
        changes: any of the command's settings, which win over the config's: `reinforcement={"steps": 50}`.
            `game` may be a game object, `data` a result of `generate_data`, and `opponents` may hold policies.
    """
    changes |= given(seed=seed, seeds=seeds, sweep=sweep, out=out)
    game, config = take_game(TrainOptions, config, changes)
    opponents = _take_opponents(changes)
    options = read_options(TrainOptions, config, changes, replaces_model=network is not None)
    if options.watch:
        raise UserError("watch is for the train command: in Python, call mousehive.api.watching.watch")
    with user_errors():
        if opponents and options.opponents:
            opponents = [each or text for each, text in zip(opponents, options.opponents, strict=True)]
        keywords = dict(dotted(nested(changes)))
        return run_training(resuming(options), callbacks, game, network, opponents, algorithm, keywords)


def _take_opponents(changes: dict[str, Any]) -> list[Any] | None:
    """The opponents that are objects, and None for each of the others. In `changes` they become their names."""
    opponents = changes.get("opponents")
    if opponents is None:
        return None
    if isinstance(opponents, Between) or not isinstance(opponents, list | tuple):
        opponents = [opponents]
    objects, names = [], []
    for each in opponents:
        policy = each.policy if isinstance(each, Between) else each
        objects.append(each if callable(policy) else None)
        name = getattr(policy, "name", "custom") if callable(policy) else each
        names.append(as_text(name) if isinstance(name, Path) else name)
    changes["opponents"] = names
    return objects


def run_training(
    options: TrainOptions,
    callbacks: Callbacks,
    game: Game | None = None,
    network: nn.Module | None = None,
    opponents: Sequence[Any] | None = None,
    algorithm: Algorithm | None = None,
    keywords: Collection[str] = (),
) -> Run | Runs:
    """`train`, once its settings are read.

    Args:
        opponents: stands for the options' own, where some are objects.
        keywords: the dotted names of the settings that did not come from a config.
    """
    sweeps.check_takes_effect(options, game, network, algorithm)
    with ExitStack() as held:
        if options.sweep:
            _claim(options, [], held)
        jobs = []
        for combination, own in sweeps.combinations(options):
            if own.self_play:
                own = self_play.with_defaults(own, _stored_settings(own) or {}, is_ppo=algorithm is None)
            sides = _sides(own, game, network, opponents)
            _claim(own, sides, held)
            own_algorithm = sweeps.algorithm_in(combination, algorithm)
            trainers = {side.name: _trainer(side, own_algorithm, callbacks, held) for side in sides}
            jobs.append(_Job(combination, own, sides, trainers))

        running, wholes = _plan(jobs)
        if algorithm is not None:
            _check_algorithm_reads([*keywords, *(options.sweep or ())], running)
        # A resumed run's settings may have changed, and are now accepted.
        if options.sweep:
            _save_settings(options)
        for job in jobs:
            for each in _with_their_folders(job.options, job.sides):
                _save_settings(each)
        _train(wholes, running, options, callbacks)

    runs = [run for job in jobs for run in _results(job)]
    return Runs(tuple(runs)) if options.seeds or options.sweep else runs[0]


class _Side(NamedTuple):
    """What one trainer begins with. Only self-play has two, which are named."""

    name: str
    options: TrainOptions
    game: Game
    models: list[Model]
    opponents: Sequence[Any] | None = None


class _Job(NamedTuple):
    """One combination of a sweep or, without a sweep, all the work. It has a trainer for each side."""

    combination: Combination
    options: TrainOptions
    sides: list[_Side]
    trainers: dict[str, Trainer]


def _sides(
    options: TrainOptions, game: Game | None, network: nn.Module | None, opponents: Sequence[Any] | None
) -> list[_Side]:
    game, models = _first_models(options, game, network)
    if isinstance(game, CustomBattle):  # no game of it can be played
        options = options.model_copy(update={"evaluation_games": 0})
    if not options.self_play:
        return [_Side("", options, game, models, opponents)]
    own, other = self_play.sides(options, game, models[0].network)  # each is an ordinary run, in a folder of its own
    other_start = _first_models(other.options, other.game, other.network)
    sides = _Side(own.name, own.options, game, models, opponents), _Side(other.name, other.options, *other_start)
    return [side._replace(models=[self_play.playing_mixed(side.models[0], side.options)]) for side in sides]


def _claim(options: TrainOptions, sides: list[_Side], held: ExitStack) -> None:
    with hosts.first_host_first():
        if options.out and hosts.is_first():
            held.enter_context(claimed(options.out, _layout(options, sides), options.resume))
            for each in options, *(side.options for side in sides):
                _check_earlier_run(each)
            if not (options.out / SETTINGS_FILE).exists():  # which shows the folder to be a run's
                _save_settings(options)
            if len(sides) > 1:
                remove_unpaired_checkpoint([options.out / side.name for side in sides])


def _plan(jobs: list[_Job]) -> tuple[list[Trainer], list[Trainer | SelfPlay]]:
    """Every trainer that will run, with combinations joined where they can be, and what to call `train` on."""
    sides: list[Trainer] = []
    self_plays: list[SelfPlay] = []
    alike: dict[str, list[Trainer]] = {}
    for job in jobs:
        for trainer in job.trainers.values() if job.combination else ():
            for run in trainer.runs:
                run.labels = {"combination": label(job.combination), "seed": run.seed}
        if job.options.self_play:
            sides += job.trainers.values()
            self_plays.append(SelfPlay(job.trainers, job.options.self_play))
        else:
            alike.setdefault(sweeps.outside_the_stages(job.combination), []).append(job.trainers[""])
    joined = [trainer for trainers in alike.values() for trainer in side_by_side(trainers)]
    return [*sides, *joined], [*self_plays, *joined]


def _check_algorithm_reads(keywords: list[str], trainers: list[Trainer]) -> None:
    """A config may be meant for PPO too, so only the caller's own keywords are refused."""
    given = {key.split(".")[1] for key in keywords if key.startswith("reinforcement.")} - READ_BY_THE_TRAINER
    for trainer in trainers:
        if given:
            given &= unread_settings(trainer.stages[-1], trainer.runs[0].model.variables["params"])
    name = type(trainers[0].algorithm).__name__
    refuse_unused({f"reinforcement.{key}" for key in given}, ["*"], f"beside {name}, which does not read it")


def _first_models(options: TrainOptions, game: Game | None, network: nn.Module | None) -> tuple[Game, list[Model]]:
    seeds = options.seeds or (options.seed,)
    starts = [first_model(options.model_copy(update={"seed": seed}), game, network) for seed in seeds]
    return starts[0][0], [model for _, model in starts]


def _trainer(side: _Side, algorithm: Algorithm | None, callbacks: Callbacks, held: ExitStack) -> Trainer:
    _, options, game, models, opponents = side
    opponents = options.opponents if opponents is None else opponents
    played = game if opponents is None else load_pool(game, opponents)
    with hosts.first_host_first():
        data = _open_data(options, game, callbacks, held)
    with callbacks.progress_bar("Preparing", None, 0) as advance:
        return Trainer(played, models, options, options.out, options.seeds or options.seed, data, advance, algorithm)


def _announce(trainer: Trainer, callbacks: Callbacks) -> None:
    copies = f"{len(trainer.runs)} networks of " if len(trainer.runs) > 1 else ""
    callbacks.on_message(f"Training {copies}{trainer.model.weight_count:,} weights on {devices.describe(trainer.mesh)}")
    if mazes := trainer.validation_mazes():
        callbacks.on_message(_validation_note(mazes["count"], mazes["trained_on"]))


def _validation_note(mazes: int, trained_on: int) -> str:
    if not trained_on:
        return f"Mazes held out for validation: {mazes:,}"
    return (
        f"Validation plays mazes that the network trained on ({trained_on:,} of {mazes:,}), so its figures may flatter"
    )


def _train(
    wholes: list[Trainer | SelfPlay], trainers: list[Trainer], options: TrainOptions, callbacks: Callbacks
) -> None:
    def done() -> int:
        return sum(trainer.step for trainer in trainers)

    for trainer in trainers:
        _announce(trainer, callbacks)
    with callbacks.progress_bar("Training", sum(trainer.ends[-1] for trainer in trainers), done()) as advance:
        try:
            for whole in wholes:
                whole.train(advance, callbacks.on_evaluation)
        except KeyboardInterrupt:
            if options.out:
                callbacks.on_message(f"Saved step {done()}. Resume the run to go on.")
            raise


def _results(job: _Job) -> list[Run]:
    runs, *others = (_runs(side, job.trainers[side.name], job.combination) for side in job.sides)
    return [replace(runs[0], other_side=others[0][0])] if others else runs


def _runs(side: _Side, trainer: Trainer, combination: Combination) -> list[Run]:
    runs, mazes = [], trainer.validation_mazes()
    for run in trainer.runs:
        players = Trained(side.game, run.result, run.model)
        runs.append(Run(players, run.position, run.seed, run.folder, combination, side.name or None, mazes))
    return runs


def _with_their_folders(options: TrainOptions, sides: list[_Side]) -> list[TrainOptions]:
    """The settings of the whole, and then those of each run within it."""
    if not options.out:
        return []
    if not options.seeds:
        return [options, *(side.options for side in sides if side.name)]
    alone = ({"seed": seed, "seeds": None, "out": seed_folder(options.out, seed)} for seed in options.seeds)
    return [options, *(options.model_copy(update=changes) for changes in alone)]


def _layout(options: TrainOptions, sides: list[_Side]) -> Layout:
    if options.sweep:
        folders = tuple(folder_name(combination) for combination, _ in options.combinations)
        return Layout(SETTINGS_FILE, f"**/{RUN_FOLDER}/[0-9]*", folders)
    if runs := [each.out.name for each in _with_their_folders(options, sides)[1:] if each.out]:
        return Layout(SETTINGS_FILE, f"*/{RUN_FOLDER}/[0-9]*", preparations=("data", *runs))
    preparations = "data", "tensorboard", "learning_curve.png", RUN_FOLDER, BEST_FOLDER, IDENTITY_FILE, FAILURE_FILE
    return Layout(SETTINGS_FILE, f"{RUN_FOLDER}/[0-9]*", preparations)


def _open_data(options: TrainOptions, game: Game, callbacks: Callbacks, held: ExitStack) -> Dataset | Policy | None:
    settings = options.supervised
    if settings is None:
        return None
    if settings.data:
        # A battle log or a .pt file is first turned into a dataset, which needs somewhere to lie.
        folder = options.out or Path(held.enter_context(TemporaryDirectory()))
        dataset = sources.open_data(settings.data, game, folder / "data")
        callbacks.on_message(
            f"{dataset.total('samples'):,} samples; {dataset.total('rewritten'):,} were rewritten to fit the decoder, "
            f"and {dataset.total('skipped'):,} left out"
        )
        return dataset

    teacher = load_policy(str(settings.teacher), game, **given(weights=settings.teacher_weights))
    if not (options.out and _began_with_a_dataset(options.out)):
        return teacher
    with callbacks.progress_bar("The teacher plays", settings.games, 0) as advance:
        folder = options.out / "data"
        return generate(
            game, teacher, folder, settings.games, options.seed, settings.top_k, settings.winning_only, advance
        )


def _began_with_a_dataset(run: Path) -> bool:
    """Release 0.1 wrote its teacher's games to files, and its runs must go on with the same batches."""
    saved = saved_steps(run)
    if saved:
        return bool(read_info(saved[-1]).get("run", {}).get("dataset"))
    return (run / "data" / MANIFEST).exists()


def _save_settings(options: TrainOptions) -> None:
    if options.out and hosts.is_first():
        settings = options.model_dump(mode="json", exclude_unset=True, exclude={"out", "resume", "cluster"})
        write_json(options.out / SETTINGS_FILE, settings, overwrite=True)


def _alternation(settings: SelfPlaySettings | None) -> dict[str, Any]:
    return {"self_play": settings and settings.model_dump(include=set(SelfPlaySettings.model_fields))}


def _stored_settings(options: TrainOptions) -> dict[str, Any] | None:
    path = options.out and options.out / SETTINGS_FILE
    if not (path and path.exists()):
        return None
    stored = parse_json(path)
    with reporting_damage(path, "a training run's settings"):
        if not (stored.get("supervised") or stored.get("reinforcement")):
            raise ValueError("it has no stage")
        return self_play.migrated(stored)


def _check_earlier_run(options: TrainOptions) -> None:
    """A run's identity has all its settings but the name of its `start`, its `seeds`, `sweep` and `self_play`."""
    assert options.out
    folder, stored = options.out, _stored_settings(options)
    if stored is None:
        return
    with reporting_damage(folder / SETTINGS_FILE, "a training run's settings"):
        start = TypeAdapter(str | None).validate_python(stored.get("start"))
        seeds = TypeAdapter(tuple[int, ...] | None).validate_python(stored.get("seeds"))
        earlier = TypeAdapter(SelfPlayOptions | None).validate_python(stored.get("self_play"))
        swept = TypeAdapter(dict[str, Any]).validate_python(stored.get("sweep") or {})
    if swept.keys() != set(options.sweep or ()):
        began = f"a sweep over {' and '.join(swept)}" if swept else "no --sweep"
        raise UserError(f"cannot resume {folder} with another sweep: it began with {began}")
    if seeds != options.seeds:
        began = f"the seeds {' '.join(map(str, seeds))}" if seeds else "no --seeds"
        raise UserError(f"cannot resume {folder} with other seeds: it began with {began}")
    if options.sweep:  # each combination's own folder is checked for the rest
        return
    check_same_work(folder, _alternation(earlier), _alternation(options.self_play))
    if saved_steps(seed_folder(folder, seeds[0]) if seeds else folder):
        check_same_start(start, options.start, folder)
