"""`mousehive train`."""

from pathlib import Path
from typing import Any

import jax
from jax.experimental import multihost_utils

from mousehive.networks import starting_point
from mousehive.options import TrainOptions
from mousehive.policies import load_policy
from mousehive.sources import game_of, open_data
from mousehive.terminal import progress_bar
from mousehive_pi.files import claim_folder, write_json
from policy_jax import Game, devices
from policy_jax.training.datasets import Dataset
from policy_jax.training.loop import Trainer
from policy_jax.training.recording import generate

SETTINGS_FILE = "settings.json"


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


def _wait_for_other_hosts(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


def train(options: TrainOptions) -> Trainer:
    folder: Path = options.out
    claim_folder(folder, SETTINGS_FILE, options.resume)
    data = options.supervised and options.supervised.data
    game, model = starting_point(options, options.start, options.model, game_of(data) if data else None)
    _wait_for_other_hosts("folder")
    if jax.process_index() == 0:
        if not (folder / SETTINGS_FILE).exists():
            write_json(
                folder / SETTINGS_FILE,
                options.model_dump(mode="json", exclude_unset=True, exclude={"out", "resume", "cluster"}),
            )
        dataset = _dataset(options, game)
    _wait_for_other_hosts("data")
    if jax.process_index() > 0:
        dataset = _dataset(options, game)

    trainer = Trainer(game, model, options, folder, options.seed, dataset)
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
    print(f"Saved in {options.out}. Play it with: mousehive rollout --policy {options.out}")
    position = trainer.position
    return position.history[-1] | {
        "weights": trainer.model.weight_count,
        "out": str(options.out),
        "history": position.history,
    }
