"""The flags of `train` and `plot`."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from mousehive.options.game import GAME_FLAGS, GameOptions
from mousehive.options.sweeps import Combination, Sweep, read_combinations
from mousehive.options.values import WIDTH_ALIAS, Cluster, Seeds, unused_model_keys
from mousehive_core.ai_config import AiConfig, BattleTraining
from mousehive_core.battle_log import SUFFIXES
from mousehive_core.commands import Aliases, Headings, Options, Unused, listed_fields
from mousehive_core.config import LocalPath, Settings, merged
from mousehive_core.errors import UserError
from mousehive_core.model_spec import UNUSED_KEYS
from policy_jax.training.settings import ReinforcementSettings, SelfPlaySettings, SupervisedSettings, TrainingSettings

PACKAGE = Path(__file__).parent.parent
CONFIG_FOLDERS = PACKAGE.parent / "configs", PACKAGE / "configs"  # a checkout's, a wheel's
DATA_KEYS = "watch", "data", "supervised.data"
TEACHER_KEYS = "supervised.teacher*", "supervised.games", "supervised.top_k"
LOG_TRAINING_KEYS = {"batch_size": "batch", "learning_rate": "learning_rate", "epochs": "epochs"}
WATCH_KEYS = "judge", "cycles"
WATCH_TRAINING_KEYS = "training.episodes_per_update", "training.max_memory"
REPORTING_KEYS = "evaluation_games", "*.evaluate_every", "*.checkpoint_every"
ONE_OPPONENT_KEYS = "swarm", "swarm_weights", "hero", "opponent", "opponent_skill"


def _is_log(path: Any) -> bool:
    return Path(str(path)).suffix.lower() in SUFFIXES


def _all_but(first: str, section: str, settings: type[Settings]) -> Unused:
    """The help shows only the flag that starts a stage, until the stage is asked for."""
    return Unused([name for name, _ in listed_fields(settings, f"{section}.") if name != f"{section}.{first}"])


def _opponents_as_text(opponents: Any) -> list[str]:
    """One opponent may be given alone, and an opponent's numbers as a list."""
    if not isinstance(opponents, list | tuple):
        opponents = [opponents]
    return [",".join(map(str, each)) if isinstance(each, list | tuple) else str(each) for each in opponents]


class SelfPlayOptions(SelfPlaySettings):
    start: str | None = None
    """The other side begins from this model's weights: a checkpoint, or a shipped name."""
    other: str | dict[str, Any] | None = None
    """A config for the other side. What it leaves open is as for this side, except the rewards in the hive."""


class TrainOptions(GameOptions, TrainingSettings, AiConfig):
    """Train a network by imitation, by reinforcement, or by one and then the other."""

    aliases: ClassVar[Aliases] = (
        *GameOptions.aliases,
        WIDTH_ALIAS,
        *combinations(DATA_KEYS, 2),
        *((f"training.{key}", f"supervised.{name}") for key, name in LOG_TRAINING_KEYS.items()),
    )
    headings: ClassVar[Headings] = {
        "the game": GAME_FLAGS,
        "the network": ("start", "model.*"),
        "imitation": ("data", "supervised.*", "training.batch_size", "training.learning_rate", "training.epochs"),
        "reinforcement (PPO)": ("reinforcement.*",),
        "many opponents": ("opponents", "self_play.*"),
        "retraining from a live log": ("watch", *WATCH_KEYS, *WATCH_TRAINING_KEYS),
        "devices and hosts": ("precision", "remat", "shard_weights", "cluster.*"),
    }
    more_help = "Add --config, --game, a stage's flag, --data or --watch to see the flags that go with it."
    required_by_command = ("out",)
    needs: ClassVar = {"resume": "out"}

    out: LocalPath | None = None
    """The folder for checkpoints, logs and the learning curve."""
    seeds: Seeds | None = None
    """Train a network for each of these seeds at once, such as 0 1 2 or 0-7."""
    sweep: Sweep | None = None
    """Train every combination of these values with every seed, as in reinforcement.learning_rate=1e-3,3e-3."""
    start: str | None = None
    """Begin from this model's weights: a checkpoint, or a shipped name."""
    opponents: Annotated[tuple[str, ...], BeforeValidator(_opponents_as_text)] | None = None
    """Share the envs among these: policies, or numbers such as 1,-0.5..0.5,2, whose ranges are drawn for each game."""
    self_play: SelfPlayOptions | None = None
    resume: bool = False
    """Go on from the newest checkpoint in --out."""
    data: LocalPath | None = None
    """Short for --supervised.data."""
    watch: LocalPath | None = None
    """Retrain the battle AI whenever this log has grown, and export it to battle.tflite in --out."""
    judge: Literal["duel", "log"] = "duel"
    """--watch: compare models in the built-in duel, or on held-out battles of the log, as your own schema does."""
    cycles: int | None = Field(default=None, ge=1)
    """--watch: stop after this many retrainings."""
    training: BattleTraining = BattleTraining()
    cluster: Cluster | None = None
    _combinations: tuple[tuple[Combination, Self], ...] = PrivateAttr(default=())

    @classmethod
    def read(cls, config: dict[str, Any], flags: dict[str, Any]) -> Self:
        """A sweep's combinations are each read as flags are. The whole has the first one's settings."""
        config, flags = dict(config), dict(flags)
        sweep = flags.pop("sweep", config.pop("sweep", None))
        if sweep is None:
            return super().read(config, flags)
        sweep, combinations = read_combinations(sweep, config, flags, super().read)
        whole = combinations[0][1].model_copy(update={"sweep": sweep})
        if whole.watch:
            raise UserError("sweep has no effect with --watch")
        whole._combinations = tuple(combinations)
        return whole

    @property
    def combinations(self) -> tuple[tuple[Combination, Self], ...]:
        """Each combination of the sweep's values, with its settings."""
        return self._combinations

    @classmethod
    def find_config(cls, given: str) -> Path:
        """A shipped config may be given by name, for those who have no checkout."""
        if not Path(given).is_file():
            for folder in CONFIG_FOLDERS:
                if given in (path.stem for path in folder.glob("*.yaml")):
                    return folder / f"{given}.yaml"
        return Path(given)

    @classmethod
    def expanded(cls, keys: dict[str, Any]) -> dict[str, Any]:
        """`data` and `watch` name the supervised stage's data, and a battle log takes its settings from `training`."""
        stage = keys["supervised"] if isinstance(keys.get("supervised"), dict) else {}
        data = keys.get("watch") or keys.get("data") or stage.get("data")
        if not data:
            return keys
        implied: dict[str, Any] = {"supervised": {"data": data}}
        if _is_log(data):
            training = BattleTraining.model_validate(keys.get("training") or {})
            implied["supervised"] |= {name: getattr(training, key) for key, name in LOG_TRAINING_KEYS.items()}
            implied["supervised"] |= {"validation": 0.2, "evaluate_every": 2000, "checkpoint_every": 2000}
            implied["model"] = {} if keys.get("start") or keys.get("watch") else {"type": "mlp"}
        return merged(merged(implied, keys), {"supervised": {"data": data}})

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not (self.supervised or self.reinforcement):
            raise ValueError(
                "there is nothing to do: give --data, --watch, or a --config with `supervised` or `reinforcement`"
            )
        if self.watch and not _is_log(self.watch):
            raise ValueError(f"--watch needs a battle log that ends in {' or '.join(SUFFIXES)}")
        if self.self_play and not self.reinforcement:
            raise ValueError("self_play needs a reinforcement stage: give reinforcement.steps")
        if self.self_play and self.seeds:
            raise ValueError("self_play trains one seed at a time: give seed, and not seeds")
        if self.judge == "log" and self.supervised and not self.supervised.validation:
            raise ValueError("--judge log needs held-out battles, so supervised.validation must be above 0")
        return self

    @property
    def likely_game(self) -> str:
        return "battle" if self.supervised and _is_log(self.supervised.data) else super().likely_game

    def unused(self, flags: set[str]) -> Iterator[Unused]:
        yield from super().unused(flags)
        yield from self._unused_by_stages(flags)
        yield from unused_model_keys(self.model, self.start, flags)
        if self.model.type != "transformer":
            yield Unused(["remat"], f"on the {self.model.type} network, which has no blocks" if self.remat else None)
        if self.seeds:
            yield Unused(["seed"], "beside seeds", flags_only="seeds" in flags)
        if self.opponents is not None:
            yield Unused(ONE_OPPONENT_KEYS, "beside opponents: add it there", flags_only="opponents" in flags)
        if (self.game or self.likely_game) == "mouse":  # which has no other side
            yield Unused(["opponents", "self_play.*"])
        if self.watch:
            yield Unused(REPORTING_KEYS, "with --watch", flags_only="watch" in flags)
            yield Unused(["cluster.*", "seeds", "sweep", "opponents", "self_play.*"], "with --watch")
            yield Unused(["data", "supervised.data"])
            if "type" not in self.model.model_fields_set:  # it retrains an MLP
                yield Unused(["remat", *(f"model.{key}" for key in UNUSED_KEYS["mlp"])])
        else:
            yield Unused(WATCH_KEYS, "without --watch")
            yield Unused(WATCH_TRAINING_KEYS, "without --watch", flags_only=True)  # ai_config.yaml holds them
        if self.judge == "log" and not self.reinforcement:
            yield Unused(["opponent_skill"], "with --judge log")

    def _unused_by_stages(self, flags: set[str]) -> Iterator[Unused]:
        data = self.supervised and self.supervised.data
        if data:
            yield Unused(
                TEACHER_KEYS, "beside data, which takes a teacher's place", flags_only=not flags.isdisjoint(DATA_KEYS)
            )
        if not _is_log(data):
            keys = [f"training.{key}" for key in LOG_TRAINING_KEYS]
            yield Unused(keys, "without a battle log: use the `supervised` or `reinforcement` keys")
        if not self.supervised:
            yield _all_but("teacher", "supervised", SupervisedSettings)
            is_wasted = self.model.dropout and not self.start
            yield Unused(["model.dropout"], "without a supervised stage" if is_wasted else None)
        if not self.reinforcement:
            yield _all_but("steps", "reinforcement", ReinforcementSettings)
        if self.reinforcement and not self.reinforcement.replay:
            is_flag = "reinforcement.replay" in flags
            yield Unused(["reinforcement.replay_*"], "unless reinforcement.replay is above 0", flags_only=is_flag)
        if self.reinforcement and self.reinforcement.search:
            yield Unused(["reinforcement.clip"], "beside reinforcement.search, which takes PPO's place")


class PlotOptions(Options):
    """Plot the learning curves of saved runs, with 95% intervals over their seeds."""

    positional = ("runs",)

    runs: tuple[LocalPath, ...] = Field(min_length=1)
    """Folders that train wrote. Each gives a curve, or one for each combination of its sweep and each side."""
    out: LocalPath | None = None
    """Save the plot as .png, .svg or .pdf."""
    csv: LocalPath | None = None
    """Save a row for each evaluation of each run."""
    metrics: tuple[str, ...] | None = Field(default=None, min_length=1)
    """What to plot, in a panel each, such as win_rate loss. [every win rate, or else the loss]"""
    x: Literal["samples", "seconds", "step"] = "samples"
    """What the horizontal axis counts."""
    overwrite: bool = False
    """Replace existing files."""

    def unused(self, flags: set[str]) -> Iterator[Unused]:
        yield Unused(["seed"], "in a plot, which draws nothing at random")
        if self.overwrite and not (self.out or self.csv):
            yield Unused(["overwrite"], "without --out or --csv")
