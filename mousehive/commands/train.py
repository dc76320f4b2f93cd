"""`mousehive train`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from pydantic import TypeAdapter

from mousehive.folders import Layout, claimed
from mousehive.names import check_same_start, rollout_command
from mousehive.networks import starting_point
from mousehive.options import TrainOptions
from mousehive.policies import load_policy
from mousehive.sources import game_of, open_data
from mousehive.terminal import progress_bar
from mousehive_pi.errors import UserError
from mousehive_pi.files import parse_json, reporting_damage, write_json
from policy_jax import Game, devices
from policy_jax.model.checkpoints import RUN_FOLDER, saved_steps
from policy_jax.training.datasets import Dataset
from policy_jax.training.loop import Trainer
from policy_jax.training.recording import generate

SETTINGS_FILE = "settings.json"
LAYOUT = Layout(SETTINGS_FILE, f"{RUN_FOLDER}/*", preparations=("data", "tensorboard", "learning_curve.png"))


def _dataset(options: TrainOptions, game: Game) -> Dataset | None:
    settings, folder = options.supervised, options.out / "data"
    if settings is None:
        return None
    if settings.data:
        dataset = open_data(settings.data, game, folder)
        counts = {name: dataset.total(name) for name in ("samples", "rewritten", "skipped")}
        print(
            "{samples:,} samples; {rewritten:,} were rewritten to fit the decoder, and {skipped:,} left out".format(
                **counts
            )
        )
        return dataset
    pinned = {"weights": settings.teacher_weights} if settings.teacher_weights else {}
    teacher = load_policy(str(settings.teacher), game, **pinned)
    with progress_bar("The teacher plays", settings.games) as advance:
        return generate(
            game, teacher, folder, settings.games, options.seed, settings.top_k, settings.winning_only, advance
        )


def _print_evaluation(row: dict[str, Any]) -> None:
    figures = "  ".join(
        f"{name} {value:.4g}" for name, value in row.items() if name not in ("stage", "step", "samples", "seconds")
    )
    print(f"{row['stage']} step {row['step']}, {row['seconds']:.0f} s:  {figures}", flush=True)


def _save_settings(options: TrainOptions) -> None:
    settings = options.model_dump(mode="json", exclude_unset=True, exclude={"out", "resume", "cluster"})
    write_json(options.out / SETTINGS_FILE, settings, overwrite=True)


def _check_earlier_run(options: TrainOptions) -> None:
    """Its checkpoints know all its settings but `start`."""
    stored = parse_json(path := options.out / SETTINGS_FILE)
    with reporting_damage(path, "a training run's settings"):
        if not (stored.get("supervised") or stored.get("reinforcement")):
            raise ValueError("it has no stage")
        start = TypeAdapter(str | None).validate_python(stored.get("start"))
    if saved_steps(options.out):
        check_same_start(start, options.start, options.out)


@contextmanager
def _process_zero_first() -> Iterator[None]:
    """In a job of several hosts, the others enter once process 0 is through, and fail if it did."""
    if jax.process_index() > 0:
        if not multihost_utils.broadcast_one_to_all(np.int32(0)):
            raise UserError("process 0 could not start the run: see its error")
        yield
        return
    is_through = False
    try:
        yield
        is_through = True
    finally:
        if jax.process_count() > 1:
            multihost_utils.broadcast_one_to_all(np.int32(is_through))


def train(options: TrainOptions) -> Trainer:
    data = options.supervised and options.supervised.data
    game, model = starting_point(options, options.start, options.model, game_of(data) if data else None)
    with ExitStack() as claim:
        with _process_zero_first():
            if jax.process_index() == 0:
                claim.enter_context(claimed(options.out, LAYOUT, options.resume))
                if (options.out / SETTINGS_FILE).exists():
                    _check_earlier_run(options)
                else:
                    _save_settings(options)
            dataset = _dataset(options, game)

        trainer = Trainer(game, model, options, options.out, options.seed, dataset)
        if jax.process_index() == 0:
            _save_settings(options)  # a resumed run's may have changed, and have now been accepted
        print(f"Training {model.weight_count:,} weights on {devices.describe(trainer.mesh)}", flush=True)
        with progress_bar("Training", trainer.ends[-1], trainer.position.step) as advance:
            try:
                trainer.run(lambda: advance(1), _print_evaluation)
            except KeyboardInterrupt:
                print(f"Saved step {trainer.position.step}. Add --resume to the same command to go on.")
                raise
    return trainer


def run(options: TrainOptions) -> dict[str, Any]:
    if options.watch:
        from mousehive.watching import watch  # needs torch, which plain training does not

        return watch(options, options.watch)
    if options.cluster:
        devices.join_cluster(options.cluster.coordinator, options.cluster.processes, options.cluster.process)
    trainer = train(options)
    print(f"Saved in {options.out}. Play it with: {rollout_command(options.out)}")
    position = trainer.position
    return position.history[-1] | {
        "weights": trainer.model.weight_count,
        "out": str(options.out),
        "history": position.history,
    }
