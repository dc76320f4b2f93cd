"""`mousehive.train`."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, overload

import flax.linen as nn
from pydantic import TypeAdapter

from battle_jax.custom import CustomBattle
from mousehive.api import self_play
from mousehive.api.arguments import Config, given, read_options, resuming, take_game
from mousehive.api.callbacks import SILENT, Callbacks
from mousehive.api.runs import Run, Runs
from mousehive.api.starting import first_model
from mousehive.loading import sources
from mousehive.loading.names import as_text, check_same_start
from mousehive.loading.opponents import load_pool
from mousehive.loading.policies import load_policy
from mousehive.options import TrainOptions
from mousehive.options.training import SelfPlayOptions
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
from policy_jax.training.self_play import SelfPlay
from policy_jax.training.settings import SelfPlaySettings
from policy_jax.training.trainer import Trainer, seed_folder

SETTINGS_FILE = "settings.json"


@overload
def train(
    config: Config = None,
    *,
    network: nn.Module | None = None,
    algorithm: Algorithm | None = None,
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
    algorithm: Algorithm | None = None,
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
    algorithm: Algorithm | None = None,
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
        algorithm: a `policy_jax.Algorithm`, which takes PPO's place in the reinforcement stage.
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
        return run_training(resuming(options), callbacks, game, network, opponents, algorithm)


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
) -> Run | Runs:
    """`train`, once its settings are read. `opponents` stands for the options' own, where some are objects."""
    game, models = _first_models(options, game, network)
    if isinstance(game, CustomBattle):  # no game of it can be played
        options = options.model_copy(update={"evaluation_games": 0})
    sides = [_Side("", options, game, models, opponents)]
    if options.self_play:  # each side is an ordinary run, in a folder of its own
        own, other = self_play.sides(options, game, models[0].network)
        other_start = _first_models(other.options, other.game, other.network)
        sides = [_Side(own.name, own.options, game, models, opponents), _Side(other.name, other.options, *other_start)]

    with ExitStack() as held:
        with hosts.first_host_first():
            if options.out and hosts.is_first():
                held.enter_context(claimed(options.out, _layout(options, sides), options.resume))
                for each in options, *(side.options for side in sides):
                    _check_earlier_run(each)
                if not (options.out / SETTINGS_FILE).exists():  # which shows the folder to be a run's
                    _save_settings(options)
        trainers = {side.name: _trainer(side, algorithm, callbacks, held) for side in sides}
        whole = SelfPlay(trainers, options.self_play) if options.self_play else trainers[""]
        for each in _with_their_folders(options, sides):  # a resumed run's may have changed, and are now accepted
            _save_settings(each)
        _train(whole.train, list(trainers.values()), options, callbacks)

    runs, *others = (_runs(side.game, trainers[side.name]) for side in sides)
    if options.seeds:
        return Runs(tuple(runs))
    return replace(runs[0], other_side=others[0][0]) if others else runs[0]


class _Side(NamedTuple):
    """What one trainer begins with. Only self-play has two, which are named."""

    name: str
    options: TrainOptions
    game: Game
    models: list[Model]
    opponents: Sequence[Any] | None = None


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
        trainer = Trainer(played, models, options, options.out, options.seeds or options.seed, data, advance, algorithm)
    copies = f"{len(models)} networks of " if len(models) > 1 else ""
    callbacks.on_message(f"Training {copies}{models[0].weight_count:,} weights on {devices.describe(trainer.mesh)}")
    if mazes := trainer.validation_mazes():
        callbacks.on_message(_validation_note(mazes["count"], mazes["trained_on"]))
    return trainer


def _validation_note(mazes: int, trained_on: int) -> str:
    if not trained_on:
        return f"Mazes held out for validation: {mazes:,}"
    return (
        f"Validation plays mazes that the network trained on ({trained_on:,} of {mazes:,}), so its figures may flatter"
    )


def _train(train: Callable[..., None], trainers: list[Trainer], options: TrainOptions, callbacks: Callbacks) -> None:
    def done() -> int:
        return sum(trainer.step for trainer in trainers)

    with callbacks.progress_bar("Training", sum(trainer.ends[-1] for trainer in trainers), done()) as advance:
        try:
            train(advance, callbacks.on_evaluation)
        except KeyboardInterrupt:
            if options.out:
                callbacks.on_message(f"Saved step {done()}. Resume the run to go on.")
            raise


def _runs(game: Game, trainer: Trainer) -> list[Run]:
    runs, mazes = [], trainer.validation_mazes()
    for run in trainer.runs:
        history, best = run.position.history, run.position.best.model_dump() if run.position.best else None
        policy = run.result.policy(game)
        runs.append(
            Run(policy, history, run.result, game, run.seed, run.folder, best, run.model, validation_mazes=mazes)
        )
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


def _check_earlier_run(options: TrainOptions) -> None:
    """A run's identity has all its settings but the name of its `start`, its `seeds` and those of self-play."""
    assert options.out
    folder, path = options.out, options.out / SETTINGS_FILE
    if not path.exists():
        return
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
