"""Trains several seeds together, under `vmap` in one compiled program."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mousehive_core.errors import UserError
from mousehive_core.files import local_path
from policy_jax.data.datasets import Dataset
from policy_jax.game import Game
from policy_jax.nn.model import Model
from policy_jax.policy import Policy
from policy_jax.randomness import check_seed
from policy_jax.training.runs import weight_shapes
from policy_jax.training.settings import TrainingSettings
from policy_jax.training.trainer import OnCount, OnEvaluation, TrainingLoop, ignore


def seed_folder(folder: str | Path, seed: int) -> Path:
    return local_path(folder) / f"seed-{seed}"


def _check(models: Sequence[Model], seeds: list[int]) -> None:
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


class SeedsTrainer(TrainingLoop):
    """Trains `models[i]` with `seeds[i]`. In a folder, each seed is an ordinary run named `seed-N`."""

    def __init__(
        self,
        game: Game,
        models: Sequence[Model],
        settings: TrainingSettings,
        seeds: Iterable[int],
        data: Dataset | Policy | None = None,
        folder: str | Path | None = None,
        on_games: OnCount = ignore,
    ) -> None:
        seeds = list(seeds)
        _check(models, seeds)
        folders = [seed_folder(folder, seed) if folder else None for seed in seeds]
        super().__init__(game, list(models), settings, folders, [int(seed) for seed in seeds], data, on_games)

    def run(
        self, on_steps: OnCount = ignore, on_evaluation: OnEvaluation = ignore
    ) -> list[tuple[Model, list[dict[str, Any]]]]:
        """As `train`, and returns each seed's best model and its history."""
        self.train(on_steps, on_evaluation)
        return [(run.result, run.position.history) for run in self.runs]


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
    return SeedsTrainer(game, models, settings, seeds, data, folder, on_games).run(on_steps, on_evaluation)
