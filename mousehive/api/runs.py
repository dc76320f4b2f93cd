"""What `mousehive.train` returns, and `mousehive.load_run`, which reads it back from a folder."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np

from battle_jax.custom import CustomBattle
from mousehive.loading.models import game_of
from mousehive.loading.names import BUILT_IN
from mousehive.loading.policies import game_from
from mousehive.options.game import GameOptions
from mousehive.options.sweeps import Combination, combinations_of, folder_name, label
from mousehive.table import check_not_variant
from mousehive_core.battle import CUSTOM_GAME, schema_of
from mousehive_core.errors import UserError
from mousehive_core.files import local_path, parse_json, reporting_damage
from policy_jax import Game, Policy
from policy_jax.evaluation.statistics import Interval, interval_over_runs
from policy_jax.nn.checkpoints import best_as_of, load_model, read_spec, saved_steps
from policy_jax.nn.model import Model
from policy_jax.training.runs import RunState, read_progress

SETTINGS_FILE = "settings.json"
COUNTERS = "stage", "step", "samples", "seconds"  # the entries of a history's row that are no measurements


@dataclass(frozen=True, eq=False)
class Trained:
    """The game and the weights of a run that has just ended."""

    game: Game
    model: Model
    last_model: Model


@dataclass(frozen=True, eq=False)
class Saved:
    """The same for a saved run. Each is read on first use, so a history needs neither its game nor its network."""

    checkpoint: Path
    settings: dict[str, Any]
    network: nn.Module | None
    given_game: Game | None

    @cached_property
    def game(self) -> Game:
        if self.given_game is not None:
            return self.given_game
        spec = read_spec(self.checkpoint)
        if spec.game["name"] == CUSTOM_GAME and (schema := schema_of(spec)):
            return CustomBattle(schema)
        game = game_of(spec)
        check_not_variant(spec.game, game, self.checkpoint)
        options = GameOptions.model_validate({key: self.settings.get(key) for key in ("swarm", "hero", "opponent")})
        for name in options.opponent_names:
            if ":" in name.removeprefix(BUILT_IN):
                raise UserError(f"this run played against {name}, and loading never imports code: give its game")
        return game_from(options, game)

    @cached_property
    def model(self) -> Model:
        best = best_as_of(self.checkpoint)
        return load_model(best, self.network) if best else self.last_model

    @cached_property
    def last_model(self) -> Model:
        return load_model(self.checkpoint, self.network)


@dataclass(frozen=True, eq=False)
class Run:
    """A training run.

    Attributes:
        out: the folder that it is saved in, if any.
        combination: in a sweep, its value for each swept key.
        side: after self-play, the name of its side.
        validation_mazes: if validation played fixed mazes, their `count`, how many of them the network has
            `trained_on`, and the names of those that were `held_out`. A run from `load_run` has None.
        other_side: after self-play, the other side's run.
    """

    _parts: Trained | Saved = field(repr=False)
    _position: RunState = field(repr=False)
    seed: int
    out: Path | None
    combination: Combination
    side: str | None = None
    validation_mazes: dict[str, Any] | None = field(default=None, repr=False)
    other_side: "Run | None" = None

    @cached_property
    def policy(self) -> Policy:
        """The network that did best in validation, ready for `rollout` and `compare`."""
        return self.model.policy(self.game)

    @property
    def model(self) -> Model:
        """That network and its weights. A run that played no validation games has its last weights here."""
        return self._parts.model

    @property
    def last_model(self) -> Model:
        """The weights that training ended with."""
        return self._parts.last_model

    @property
    def game(self) -> Game:
        """The game that it learned."""
        return self._parts.game

    @property
    def history(self) -> list[dict[str, Any]]:
        """A row for each evaluation: `stage`, `step`, `samples`, `seconds`, the losses and the validation figures."""
        return self._position.history

    @property
    def best(self) -> dict[str, Any] | None:
        """The `step` of the best weights, and their `win_rate` and `mean_score` in so many validation `games`."""
        return self._position.best.model_dump() if self._position.best else None

    def rows(self) -> list[dict[str, Any]]:
        """For a data frame: the history of each side, with the swept values, the `seed` and any `side` in every row."""
        names = self.combination | {"seed": self.seed} | ({"side": self.side} if self.side else {})
        return [names | row for row in self.history] + (self.other_side.rows() if self.other_side else [])


@dataclass(frozen=True, eq=False)
class Runs(Sequence[Run]):
    """A run for each seed of each combination, in order. The statistics are over seeds, at the last evaluation."""

    runs: tuple[Run, ...]

    def __getitem__(self, index: Any) -> Any:
        return self.runs[index]

    def __len__(self) -> int:
        return len(self.runs)

    def by_combination(self) -> dict[str, "Runs"]:
        """The seeds of each combination of a sweep, by a label such as `reinforcement.learning_rate=0.001`."""
        groups: dict[str, list[Run]] = {}
        for run in self.runs:
            groups.setdefault(label(run.combination), []).append(run)
        return {name: Runs(tuple(runs)) for name, runs in groups.items()}

    def rows(self) -> list[dict[str, Any]]:
        """For a data frame: the rows of every run."""
        return [row for run in self.runs for row in run.rows()]

    @property
    def metrics(self) -> list[str]:
        """The names that `values`, `mean` and `interval` take."""
        last = [run.history[-1] if run.history else {} for run in self.runs]
        return [name for name in last[0] if name not in COUNTERS and all(name in row for row in last)]

    def values(self, metric: str = "win_rate") -> np.ndarray:
        """One for each run."""
        if metric not in self.metrics:
            raise UserError(f"these runs did not measure '{metric}': choose from {', '.join(self.metrics)}")
        return np.array([run.history[-1][metric] for run in self.runs])

    def _over_seeds(self, metric: str) -> np.ndarray:
        if len(self.by_combination()) > 1:
            raise UserError("these runs have different settings: take the mean or interval of each of by_combination()")
        return self.values(metric)

    def mean(self, metric: str = "win_rate") -> float:
        """Over the seeds."""
        return float(self._over_seeds(metric).mean())

    def interval(self, metric: str = "win_rate") -> Interval | None:
        """Student's 95% interval for the mean, cut to what the metric can be. A single run has none."""
        return interval_over_runs(self._over_seeds(metric), metric)

    def summary(self) -> dict[str, Any]:
        """The seeds, and each metric's mean and interval, as `win_rate` and `win_rate_interval`.

        A sweep has one such dict for each of its `combinations`, which begins with the swept values.
        """
        summaries = [runs._summary_of_seeds() for runs in self.by_combination().values()]
        return {"combinations": summaries} if self.runs[0].combination else summaries[0]

    def _summary_of_seeds(self) -> dict[str, Any]:
        summary = self.runs[0].combination | {"seeds": [run.seed for run in self.runs]}
        for metric in self.metrics:
            summary[metric] = self.mean(metric)
            summary[f"{metric}_interval"] = self.interval(metric)
        return summary


def load_run(folder: str | Path, *, network: nn.Module | None = None, game: Game | None = None) -> Run | Runs:
    """What `train` returned when it wrote this folder. An unfinished run is read as of its newest checkpoint.

    Args:
        network, game: your own module or game, if the run had one. Only its weights and its policy need them.
    """
    folder = local_path(folder)
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder")
    with reporting_damage(folder / SETTINGS_FILE, "a training run's settings"):
        sweep = _settings_in(folder).get("sweep")
        places = [(each, folder / folder_name(each)) for each in combinations_of(sweep)] if sweep else [({}, folder)]
    runs = []
    for combination, place in places:
        for own in _seed_folders(place) or [place]:
            if run := _read_sides(own, combination, network, game):
                runs.append(run)
    if not runs:
        raise UserError(f"{folder} holds no training run, or none that has saved a checkpoint yet")
    return Runs(tuple(runs)) if sweep or _seed_folders(folder) else runs[0]


def _settings_in(folder: Path) -> dict[str, Any]:
    """A `Trainer` that was used directly has written none."""
    path = folder / SETTINGS_FILE
    settings = parse_json(path) if path.exists() else {}
    if not isinstance(settings, dict):
        raise UserError(f"{path} is damaged, or is not a training run's settings")
    return settings


def _seed_folders(folder: Path) -> list[Path]:
    """In the order in which the seeds were given, if that is stored."""
    found = {int(path.name[5:]): path for path in folder.glob("seed-*") if path.name[5:].isdecimal()}
    with reporting_damage(folder / SETTINGS_FILE, "a training run's settings"):
        return [found[seed] for seed in _settings_in(folder).get("seeds") or sorted(found) if seed in found]


def _read_sides(folder: Path, combination: Combination, network: nn.Module | None, game: Game | None) -> Run | None:
    settings = _settings_in(folder)
    if not settings.get("self_play"):
        return _read_one(folder, combination, network, game)

    # The side that the settings describe has a copy of them. If both do, it is the one named `first`.
    sides = [path.parent for path in sorted(folder.glob(f"*/{SETTINGS_FILE}"))]
    sides.sort(key=lambda side: _settings_in(side) != settings | {"self_play": None})
    if len(sides) < 2 or not (own := _read_one(sides[0], combination, network, game)):
        return None
    saved = saved_steps(sides[1])
    has_own_module = network is not None and bool(saved) and read_spec(saved[-1]).network
    other = _read_one(sides[1], combination, network if has_own_module else None, game and game.other_side())
    return replace(own, side=sides[0].name, other_side=other and replace(other, side=sides[1].name))


def _read_one(folder: Path, combination: Combination, network: nn.Module | None, game: Game | None) -> Run | None:
    saved = saved_steps(folder)
    if not saved:
        return None
    identity, position = read_progress(saved[-1])
    with reporting_damage(saved[-1], "a checkpoint of a training run"):
        seed = int(identity["seed"])
    return Run(Saved(saved[-1].absolute(), _settings_in(folder), network, game), position, seed, folder, combination)
