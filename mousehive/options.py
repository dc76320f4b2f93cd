"""The flags of each command. Nothing here imports JAX or torch, so help and usage errors come at once."""

import re
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from mousehive_core.ai_config import AiConfig, BattleTraining
from mousehive_core.battle_log import SUFFIXES
from mousehive_core.commands import Aliases, Options, refuse_unused
from mousehive_core.config import LOWER_CASE, LocalPath, Settings, merged
from mousehive_core.errors import UserError
from mousehive_core.model_spec import TRANSFORMER_KEYS, ModelConfig
from policy_jax.evolution.settings import EvolutionSettings
from policy_jax.training.settings import TrainingSettings

CONFIG_FOLDERS = Path(__file__).parent.parent / "configs", Path(__file__).parent / "configs"  # a checkout's, a wheel's
TEACHER_KEYS = "supervised.teacher*", "supervised.games", "supervised.top_k"
LOG_TRAINING_KEYS = {"batch_size": "batch", "learning_rate": "learning_rate", "epochs": "epochs"}
WIDTH_ALIAS = "model.hidden_size", "model.hidden_dim"


def _numbers(value: Any) -> list[str]:
    """`5,5 6,6`, `(5, 5), (6, 6)` and nested lists all give the same flat list."""
    return re.findall(r"[^\s,;:()\[\]']+", str(value))


def _pairs(value: Any) -> list[tuple[str, str]]:
    numbers = _numbers(value)
    if len(numbers) % 2:
        raise ValueError("numbers must come in pairs, such as 5,5 6,6")
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def _is_log(path: Any) -> bool:
    return Path(str(path)).suffix.lower() in SUFFIXES


def _check_model_used(model: ModelConfig, given: set[str], flags: set[str]) -> None:
    if model.type == "mlp":  # as a flag, the type overrides a config's sizes
        sizes = [f"model.{key}" for key in TRANSFORMER_KEYS]
        refuse_unused(flags if "model.type" in flags else given, sizes, "on an mlp: add --model.type transformer")


Name = Annotated[str, LOWER_CASE]
Precision = Annotated[Literal["float32", "bfloat16"], LOWER_CASE]
Numbers = Annotated[tuple[float, ...], BeforeValidator(_numbers)]
Places = Annotated[tuple[tuple[int, int], ...], BeforeValidator(_pairs)]
Ranges = Annotated[tuple[tuple[float, float], ...], BeforeValidator(_pairs)]


class Cluster(Settings):
    """A job of several processes, each started with the same command."""

    auto: bool = False
    """Let JAX detect the job, from Slurm, Open MPI or a TPU's metadata server."""
    coordinator: str | None = Field(default=None, pattern=r"^.+:\d+$")
    """HOST:PORT of process 0, for a job of several processes."""
    processes: int | None = Field(default=None, ge=1)
    """How many processes the job has."""
    process: int | None = Field(default=None, ge=0)
    """This one's number, from 0."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        given = [value is not None for value in (self.coordinator, self.processes, self.process)]
        if given != [not self.auto] * 3:
            raise ValueError("give either auto, or all of coordinator, processes and process")
        if self.processes and self.process and self.process >= self.processes:
            raise ValueError(f"there is no process {self.process} among {self.processes}, which count from 0")
        return self


class GameOptions(Options):
    """Every field but `game`, `rules` and `swarm` changes the rule of the same name."""

    aliases: ClassVar[Aliases] = (("swarm", "swarm_weights"),)

    game: Name | None = None
    """mouse (the default), hive or battle."""
    rules: Name | None = None
    """Mouse: standard (the default) or original. Hive: random (the default) or fixed, for its maps."""
    maze: LocalPath | None = None
    """Mouse: a maze file."""
    lives: int | None = None
    """Mouse: lives at the start."""
    max_steps: int | None = None
    """Mouse: the step limit."""
    max_runs: int | None = None
    """Mouse: the run limit."""
    map: LocalPath | None = None
    """Hive: a map file."""
    hp: int | None = None
    """Hive: the hero's HP."""
    ammo: int | None = None
    """Hive: the hero's ammo."""
    range: int | None = None
    """Hive: how far the hero can fire."""
    damage: int | None = None
    """Hive: what a monster's strike costs."""
    monsters: Places | None = None
    """Hive: 1 to 6 starting places, such as 5,5 6,6 7,2."""
    swarm_weights: Numbers | None = None
    """Hive: pursuit, separation and aggression."""
    opponent_skill: float | None = None
    """Battle: how often the opponent plays the tactician's move, from 0 to 1."""
    swarm: LocalPath | None = None
    """Hive: take the swarm's weights from a result of evolve."""

    @model_validator(mode="after")
    def _has_one_kind_of_map(self) -> Self:
        if self.map and self.rules == "random":
            raise ValueError("--rules random draws a map for each game, so it takes no --map")
        return self


class PlayerOptions(GameOptions):
    policy: str | None = None
    """A built-in name, a saved file or folder, or module:function. [planner; minimax for the hive]"""
    depth: int | None = None
    """minimax: plies to search, 1 to 5. [3]"""
    temperature: float | None = None
    """A network's sampling temperature; 0 is greedy. [0.3]"""
    top_k: int | None = None
    """A network samples among this many of its likeliest tokens; 0 for all. [10]"""
    difficulty: float | None = None
    """Battle: play the network as the service does at this level, from 0.2 to 0.95."""
    precision: Precision | None = None
    """Of a network's matrix products; bfloat16 is faster on an accelerator, and rougher. [float32]"""


class RolloutOptions(PlayerOptions):
    """Play many whole games, and report how they went."""

    batch: int = Field(default=8192, ge=1, le=100_000_000)
    """How many games."""
    out: LocalPath | None = None
    """Save a row a game, as .csv, .json or .npz."""
    overwrite: bool = False
    """Replace an existing file."""
    cluster: Cluster | None = None

    def check_used(self, given: set[str], flags: set[str]) -> None:
        if self.overwrite and not self.out:
            refuse_unused(given, ["overwrite"], "without --out")


class PlayOptions(PlayerOptions):
    """Show one game of a rollout: in the terminal, in a window, or as a GIF."""

    index: int = Field(default=0, ge=0, lt=100_000_000)
    """Which game of the seed's rollout."""
    window: bool = False
    """Animate it in a matplotlib window."""
    gif: LocalPath | None = None
    """Save it as a GIF."""
    fps: float | None = Field(default=None, ge=0.1, le=50)
    """Frames a second. Without this the terminal prints every turn at once."""
    overwrite: bool = False
    """Replace an existing file."""

    def check_used(self, given: set[str], flags: set[str]) -> None:
        if self.overwrite and not self.gif:
            refuse_unused(given, ["overwrite"], "without --gif")


class EvolveOptions(GameOptions, EvolutionSettings):
    """Evolve weights, and compare them with the defaults on held-out games."""

    aliases: ClassVar[Aliases] = (*GameOptions.aliases, WIDTH_ALIAS)

    target: Literal["swarm", "hero", "planner", "blind-planner", "network"] = "swarm"
    """What evolves. Targets other than the swarm have search defaults of their own: see docs/evolution.md."""
    games: int = Field(default=32, ge=1, le=65_536)
    """Games for each individual in each generation."""
    bounds: Ranges | None = None
    """A low,high pair for each weight, such as 0.1,5 0.1,3 0.1,5."""
    depth: int | None = None
    """Plies that the hero searches. [3]"""
    start: str | None = None
    """network: a checkpoint or shipped name to improve. [new weights]"""
    model: ModelConfig = ModelConfig()
    held_out: int = Field(default=8192, ge=2, le=65_536)
    """Games for the final comparison."""
    landscape: int | None = Field(default=None, ge=2, le=100)
    """swarm: also sweep this many values of each weight, and draw landscape.png."""
    out: LocalPath | None = None
    """The folder for results. [a new one under runs/]"""
    resume: bool = False
    """Go on from the checkpoint in --out."""
    precision: Precision = "float32"
    """network: of its matrix products in the search. The held-out games are always in float32."""
    cluster: Cluster | None = None

    @model_validator(mode="after")
    def _fits_its_target(self) -> Self:
        if self.landscape and self.target != "swarm":
            raise ValueError("a landscape is drawn only for the swarm's three weights")
        if self.target == "network" and (self.bounds or self.depth is not None):
            raise ValueError("a network has no bounds and no search depth")
        if self.start is not None and self.target != "network":
            raise ValueError("--start is for --target network")
        if self.resume and not self.out:
            raise ValueError("--resume needs the run's folder as --out")
        return self

    def check_used(self, given: set[str], flags: set[str]) -> None:
        if self.target != "network":
            refuse_unused(given, ["model.*", "precision"], "without --target network")
        if self.model.dropout and not self.start:
            refuse_unused(given, ["model.dropout"], "in evolution")
        _check_model_used(self.model, given, flags)


class GenerateDataOptions(PlayerOptions):
    """Play a policy, and save its states and actions as a dataset."""

    out: LocalPath
    """The dataset's folder."""
    games: int = Field(default=10_000, ge=1, le=100_000_000)
    """How many games."""
    actions: int = Field(default=1, ge=1, le=32)
    """Keep this many of a search's best actions for each state."""
    winning_only: bool = False
    """Keep only the games that were won."""
    resume: bool = False
    """Finish a dataset that was cut short."""


class TrainOptions(GameOptions, TrainingSettings, AiConfig):
    """Train a network by imitation, by reinforcement, or by one and then the other."""

    aliases: ClassVar[Aliases] = (
        *GameOptions.aliases,
        WIDTH_ALIAS,
        *combinations(("watch", "data", "supervised.data"), 2),
        *((f"training.{key}", f"supervised.{name}") for key, name in LOG_TRAINING_KEYS.items()),
    )

    out: LocalPath
    """The folder for checkpoints, logs and the learning curve."""
    start: str | None = None
    """Begin from this model's weights: a checkpoint, or a shipped name."""
    resume: bool = False
    """Go on from the newest checkpoint in --out."""
    data: LocalPath | None = None
    """Short for --supervised.data."""
    watch: LocalPath | None = None
    """Retrain the battle AI whenever this log has grown, and export it to battle.tflite in --out."""
    judge: Literal["duel", "log"] = "duel"
    """--watch: compare models in the built-in duel or, for a game unlike it, on held-out battles of the log."""
    cycles: int | None = Field(default=None, ge=1)
    """--watch: stop after this many retrainings."""
    training: BattleTraining = BattleTraining()
    cluster: Cluster | None = None

    @classmethod
    def find_config(cls, given: str) -> Path:
        """A shipped config may be given by name, for those who have no checkout."""
        shipped = {path.stem: path for folder in CONFIG_FOLDERS for path in folder.glob("*.yaml")}
        return Path(given) if Path(given).is_file() else shipped.get(given, Path(given))

    @model_validator(mode="before")
    @classmethod
    def _expands_shorthands(cls, keys: dict[str, Any]) -> dict[str, Any]:
        """`data` and `watch` name the supervised stage's data, and a battle log takes its settings from `training`."""
        stage = keys["supervised"] if isinstance(keys.get("supervised"), dict) else {}
        if not (data := keys.get("watch") or keys.get("data") or stage.get("data")):
            return keys
        implied: dict[str, Any] = {"supervised": {"data": data}}
        if _is_log(data):
            training = BattleTraining.model_validate(keys.get("training") or {})
            implied["supervised"] |= {name: getattr(training, key) for key, name in LOG_TRAINING_KEYS.items()}
            implied["supervised"] |= {"validation": 0.2, "evaluate_every": 2000, "checkpoint_every": 2000}
            implied["model"] = {} if keys.get("start") or keys.get("watch") else {"type": "mlp"}
        elif keys.get("watch"):
            raise ValueError(f"--watch needs a battle log that ends in {' or '.join(SUFFIXES)}")
        return merged(merged(implied, keys), {"supervised": {"data": data}})

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not (self.supervised or self.reinforcement):
            raise ValueError(
                "there is nothing to do: give --data, --watch, or a --config with `supervised` or `reinforcement`"
            )
        return self

    def check_used(self, given: set[str], flags: set[str]) -> None:
        """A config may hold keys for `ai_config.yaml`'s other readers, and keys that a flag overrides."""
        data = self.supervised and self.supervised.data
        if data:
            is_flag = flags & {"watch", "data", "supervised.data"}
            refuse_unused(flags if is_flag else given, TEACHER_KEYS, "beside data, which takes a teacher's place")
        if not _is_log(data):
            keys = [f"training.{key}" for key in LOG_TRAINING_KEYS]
            refuse_unused(given, keys, "without a battle log: use the `supervised` or `reinforcement` keys")
        if self.watch:
            keys = ["evaluation_games", "*.evaluate_every", "*.checkpoint_every"]
            refuse_unused(flags if "watch" in flags else given, keys, "with --watch")
            refuse_unused(given, ["cluster.*"], "with --watch")
        else:
            refuse_unused(given, ["judge", "cycles"], "without --watch")
            refuse_unused(flags, ["training.episodes_per_update", "training.max_memory"], "without --watch")
        if self.judge == "log" and not self.reinforcement:
            refuse_unused(given, ["opponent_skill"], "with --judge log")
        if self.judge == "log" and self.supervised and not self.supervised.validation:
            raise UserError("--judge log needs held-out battles, so supervised.validation must be above 0")
        if self.model.dropout and not (self.supervised or self.start):
            refuse_unused(given, ["model.dropout"], "without a supervised stage")
        if self.remat and self.model.type == "mlp":
            refuse_unused(given, ["remat"], "on an mlp, which has no blocks")
        _check_model_used(self.model, given, flags)


class _Checked(Options):
    positional = ("source", "destination")

    source: str
    """An Orbax checkpoint or run, a .pt or .safetensors file, or a shipped name such as mouse."""
    states: int = Field(default=64, ge=1, le=4096)
    """How many states from real games the result is checked on."""
    overwrite: bool = False
    """Replace an existing file."""


class ConvertOptions(_Checked):
    """Convert a model between Orbax and PyTorch, and check the result."""

    destination: LocalPath
    """A .pt or .safetensors file, or a new folder for an Orbax checkpoint."""


class ExportOptions(_Checked, AiConfig):
    """Export a model as one .tflite file for the Pi, and check it in the interpreter."""

    destination: LocalPath
    """The .tflite file."""
    quantize: Literal["fp16", "int8"] | None = None
    """Store the layers' weights in fewer bits."""

    def check_used(self, given: set[str], flags: set[str]) -> None:
        if self.hardware.use_fp16 and self.quantize == "int8" and "quantize" not in flags:
            refuse_unused(given, ["hardware.use_fp16"], "beside quantize")


COMMANDS: dict[str, type[Options]] = {
    "rollout": RolloutOptions,
    "play": PlayOptions,
    "evolve": EvolveOptions,
    "generate-data": GenerateDataOptions,
    "train": TrainOptions,
    "convert": ConvertOptions,
    "export": ExportOptions,
}
