"""`mousehive train`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from mousehive.api.folders import Layout, claimed
from mousehive.cli.terminal import progress_bar
from mousehive.loading.models import starting_point
from mousehive.loading.names import check_same_start, rollout_command
from mousehive.loading.policies import load_policy
from mousehive.loading.sources import game_of, open_data
from mousehive.options import TrainOptions
from mousehive_core.files import parse_json, reporting_damage, write_json
from policy_jax import Game, Policy, devices, hosts
from policy_jax.data.datasets import MANIFEST, Dataset
from policy_jax.data.recording import generate
from policy_jax.nn.checkpoints import RUN_FOLDER, read_info, saved_steps
from policy_jax.training.trainer import Trainer

SETTINGS_FILE = "settings.json"
LAYOUT = Layout(SETTINGS_FILE, f"{RUN_FOLDER}/*", preparations=("data", "tensorboard", "learning_curve.png"))


def _data(options: TrainOptions, game: Game) -> Dataset | Policy | None:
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
    if not _began_with_a_dataset(options.out):
        return teacher
    with progress_bar("The teacher plays", settings.games) as advance:
        return generate(
            game, teacher, folder, settings.games, options.seed, settings.top_k, settings.winning_only, advance
        )


def _began_with_a_dataset(run: Path) -> bool:
    """Release 0.1 wrote its teacher's games to files, and its runs must go on with the same batches."""
    if saved := saved_steps(run):
        return bool(read_info(saved[-1]).get("run", {}).get("dataset"))
    return (run / "data" / MANIFEST).exists()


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


def train(options: TrainOptions) -> Trainer:
    data = options.supervised and options.supervised.data
    game, model = starting_point(options, options.start, options.model, game_of(data) if data else None)
    with ExitStack() as claim:
        with hosts.first_host_first():
            if hosts.is_first():
                claim.enter_context(claimed(options.out, LAYOUT, options.resume))
                if (options.out / SETTINGS_FILE).exists():
                    _check_earlier_run(options)
                else:
                    _save_settings(options)
            imitated = _data(options, game)

        with progress_bar("Preparing", None) as advance:
            trainer = Trainer(game, model, options, options.out, options.seed, imitated, advance)
        if hosts.is_first():
            _save_settings(options)  # a resumed run's may have changed, and have now been accepted
        print(f"Training {model.weight_count:,} weights on {devices.describe(trainer.mesh)}", flush=True)
        with progress_bar("Training", trainer.ends[-1], trainer.position.step) as advance:
            try:
                trainer.run(advance, _print_evaluation)
            except KeyboardInterrupt:
                print(f"Saved step {trainer.position.step}. Add --resume to the same command to go on.")
                raise
    return trainer


def run(options: TrainOptions) -> dict[str, Any]:
    if options.watch:
        from mousehive.api.watching import watch  # needs torch, which plain training does not

        return watch(options, options.watch)
    trainer = train(options)
    print(f"Saved in {options.out}. Play it with: {rollout_command(options.out)}")
    position = trainer.position
    return position.history[-1] | {
        "weights": trainer.model.weight_count,
        "out": str(options.out),
        "history": position.history,
    }
