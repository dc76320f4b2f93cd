"""`mousehive.train`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, overload

import flax.linen as nn
from pydantic import TypeAdapter

from mousehive.api import self_play
from mousehive.api.arguments import Config, given, read_options, resuming, take_game, user_errors
from mousehive.api.callbacks import SILENT, Callbacks
from mousehive.api.runs import Run, Runs
from mousehive.api.starting import first_model
from mousehive.loading import sources
from mousehive.loading.names import as_text, check_same_start
from mousehive.loading.opponents import load_pool
from mousehive.loading.policies import load_policy
from mousehive.loading.schemas import without_games
from mousehive.options import TrainOptions
from mousehive.options.training import SelfPlayOptions
from mousehive_core.errors import UserError
from mousehive_core.files import parse_json, reporting_damage, write_json
from policy_jax import Game, Policy, devices, hosts
from policy_jax.data.datasets import MANIFEST, Dataset
from policy_jax.data.recording import generate
from policy_jax.identity import check_same_work
from policy_jax.nn.checkpoints import BEST_FOLDER, RUN_FOLDER, read_info, saved_steps
from policy_jax.nn.model import Model
from policy_jax.opponents import Between
from policy_jax.resuming import Layout, claimed
from policy_jax.training.seeds import SeedsTrainer, seed_folder
from policy_jax.training.self_play import SelfPlay
from policy_jax.training.settings import SelfPlaySettings
from policy_jax.training.trainer import Trainer, TrainingLoop

SETTINGS_FILE = "settings.json"


@overload
def train(
    config: Config = None,
    *,
    network: nn.Module | None = None,
    seed: int | None = None,
    seeds: None = None,
    out: str | Path | None = None,
    callbacks: Callbacks = SILENT,
    **changes: Any,
) -> Run: ...
@overload
def train(
    config: Config = None,
    *,
    network: nn.Module | None = None,
    seed: None = None,
    seeds: Iterable[int],
    out: str | Path | None = None,
    callbacks: Callbacks = SILENT,
    **changes: Any,
) -> Runs: ...
def train(
    config: Config = None,
    *,
    network: nn.Module | None = None,
    seed: int | None = None,
    seeds: Iterable[int] | None = None,
    out: str | Path | None = None,
    callbacks: Callbacks = SILENT,
    **changes: Any,
) -> Run | Runs:
    """Trains a network by imitation, by PPO, or by one and then the other.

    Args:
        config: a shipped config's name, a YAML file, or a dict.
        network: any Flax module of `(observations, tokens) -> (logits, values)`. It replaces the config's `model`.
        seeds: in place of `seed`, trains a network for each of these together.
        out: a folder to save in. If it holds an earlier run, that goes on, unless `resume=False`.
        changes: any of the command's settings, which win over the config's: `reinforcement={"steps": 50}`.
            `game` may be a game object, `data` a result of `generate_data`, and `opponents` may hold policies.
    """
    changes |= given(seed=seed, seeds=seeds, out=out)
    game, config = take_game(TrainOptions, config, changes)
    opponents = _take_opponents(changes)
    options = read_options(TrainOptions, config, changes, replaces_model=network is not None)
    if options.watch:
        raise UserError("watch is for the train command: in Python, call mousehive.api.watching.watch")
    with user_errors():
        if opponents and options.opponents:
            opponents = [each or text for each, text in zip(opponents, options.opponents, strict=True)]
        return run_training(resuming(options), callbacks, game, network, opponents)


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
) -> Run | Runs:
    """`train`, once its settings are read. `opponents` stands for the options' own, where some are objects."""
    game, models = _first_models(options, game, network)
    options = without_games(options, game)
    if options.self_play:
        return _run_self_play(options, callbacks, game, models, opponents)
    with _trainer(options, callbacks, game, models, opponents) as trainer:
        _train(trainer.train, [trainer], options, callbacks)
    runs = _runs(game, trainer)
    return Runs(tuple(runs)) if options.seeds else runs[0]


def _run_self_play(
    options: TrainOptions, callbacks: Callbacks, game: Game, models: list[Model], opponents: Sequence[Any] | None
) -> Run:
    """Each side is an ordinary run, in a folder of its own."""
    assert options.self_play
    own, other = self_play.sides(options, game, models[0].network)
    other_game, other_models = _first_models(other.options, other.game, other.network)
    with ExitStack() as held:
        with hosts.first_host_first():
            _claim(options, Layout(SETTINGS_FILE, f"*/{RUN_FOLDER}/*", (own.name, other.name)), held)
        trainers: list[Any] = [
            held.enter_context(_trainer(own.options, callbacks, game, models, opponents)),
            held.enter_context(_trainer(other.options, callbacks, other_game, other_models)),
        ]
        alternation = SelfPlay(dict(zip((own.name, other.name), trainers, strict=True)), options.self_play)
        _save_settings(options)
        _train(alternation.train, trainers, options, callbacks)
    return replace(_runs(game, trainers[0])[0], other_side=_runs(other_game, trainers[1])[0])


def _first_models(options: TrainOptions, game: Game | None, network: nn.Module | None) -> tuple[Game, list[Model]]:
    seeds = options.seeds or (options.seed,)
    starts = [first_model(options.model_copy(update={"seed": seed}), game, network) for seed in seeds]
    return starts[0][0], [model for _, model in starts]


@contextmanager
def _trainer(
    options: TrainOptions, callbacks: Callbacks, game: Game, models: list[Model], opponents: Sequence[Any] | None = None
) -> Iterator[TrainingLoop]:
    """Holds the run's folder, if it has one."""
    opponents = options.opponents if opponents is None else opponents
    played: Any = game if opponents is None else load_pool(game, opponents)
    with ExitStack() as held:
        with hosts.first_host_first():
            _claim(options, _layout(options), held)
            data = _open_data(options, game, callbacks, held)
        trainer: TrainingLoop
        with callbacks.progress_bar("Preparing", None, 0) as advance:
            if options.seeds:
                trainer = SeedsTrainer(played, models, options, options.seeds, data, options.out, advance)
            else:
                trainer = Trainer(played, models[0], options, options.out, options.seed, data, advance)
        _save_settings(options)  # a resumed run's may have changed, and have now been accepted
        copies = f"{len(models)} networks of " if len(models) > 1 else ""
        callbacks.on_message(f"Training {copies}{models[0].weight_count:,} weights on {devices.describe(trainer.mesh)}")
        yield trainer


def _train(
    train: Callable[..., None], trainers: list[TrainingLoop], options: TrainOptions, callbacks: Callbacks
) -> None:
    def done() -> int:
        return sum(trainer.step for trainer in trainers)

    with callbacks.progress_bar("Training", sum(trainer.ends[-1] for trainer in trainers), done()) as advance:
        try:
            train(advance, callbacks.on_evaluation)
        except KeyboardInterrupt:
            if options.out:
                callbacks.on_message(f"Saved step {done()}. Add --resume to the same command to go on.")
            raise


def _runs(game: Game, trainer: TrainingLoop) -> list[Run]:
    runs = []
    for run in trainer.runs:
        history, best = run.position.history, run.position.best.model_dump() if run.position.best else None
        runs.append(Run(run.result.policy(game), history, run.result, game, run.seed, run.folder, best, run.model))
    return runs


def _layout(options: TrainOptions) -> Layout:
    if not options.seeds:
        preparations = "data", "tensorboard", "learning_curve.png", BEST_FOLDER
        return Layout(SETTINGS_FILE, f"{RUN_FOLDER}/*", preparations)
    runs = [seed_folder(Path(), seed).name for seed in options.seeds]
    return Layout(SETTINGS_FILE, f"*/{RUN_FOLDER}/*", preparations=("data", *runs))


def _claim(options: TrainOptions, layout: Layout, held: ExitStack) -> None:
    if options.out and hosts.is_first():
        held.enter_context(claimed(options.out, layout, options.resume))
        if (options.out / SETTINGS_FILE).exists():
            _check_earlier_run(options, options.out)
        else:
            _save_settings(options)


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


def _check_earlier_run(options: TrainOptions, folder: Path) -> None:
    """Its checkpoints know all its settings but `start`, `seeds` and those of self-play."""
    path = folder / SETTINGS_FILE
    stored = parse_json(path)
    with reporting_damage(path, "a training run's settings"):
        if not (stored.get("supervised") or stored.get("reinforcement")):
            raise ValueError("it has no stage")
        start = TypeAdapter(str | None).validate_python(stored.get("start"))
        seeds = TypeAdapter(tuple[int, ...] | None).validate_python(stored.get("seeds"))
        earlier = TypeAdapter(SelfPlayOptions | None).validate_python(stored.get("self_play"))
    check_same_work(folder, _alternation(earlier), _alternation(options.self_play))
    if seeds != options.seeds:
        began = f"the seeds {' '.join(map(str, seeds))}" if seeds else "no --seeds"
        raise UserError(f"cannot resume {folder} with other seeds: it began with {began}")
    if saved_steps(seed_folder(folder, seeds[0]) if seeds else folder):
        check_same_start(start, options.start, folder)
