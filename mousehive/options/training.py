"""The flags of `train`."""

from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from mousehive.options.cluster import Cluster, unused_cluster_flags
from mousehive.options.game import GAME_FLAGS, GameOptions
from mousehive.options.model import WIDTH_ALIAS, check_model_used, unused_model_flags
from mousehive.options.values import Seeds
from mousehive_core.ai_config import AiConfig, BattleTraining
from mousehive_core.battle_log import SUFFIXES
from mousehive_core.commands import Aliases, Headings, refuse_unused
from mousehive_core.config import LocalPath, merged
from mousehive_core.errors import UserError
from policy_jax.training.settings import ReinforcementSettings, SelfPlaySettings, SupervisedSettings, TrainingSettings

PACKAGE = Path(__file__).parent.parent
CONFIG_FOLDERS = PACKAGE.parent / "configs", PACKAGE / "configs"  # a checkout's, a wheel's
TEACHER_KEYS = "supervised.teacher*", "supervised.games", "supervised.top_k"
LOG_TRAINING_KEYS = {"batch_size": "batch", "learning_rate": "learning_rate", "epochs": "epochs"}
WATCH_KEYS = "judge", "cycles"
WATCH_TRAINING_KEYS = "training.episodes_per_update", "training.max_memory"
REPORTING_KEYS = "evaluation_games", "*.evaluate_every", "*.checkpoint_every"
ONE_OPPONENT_KEYS = "swarm", "swarm_weights", "hero", "opponent_skill"


def _is_log(path: Any) -> bool:
    return Path(str(path)).suffix.lower() in SUFFIXES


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
        *combinations(("watch", "data", "supervised.data"), 2),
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

    out: LocalPath | None = None
    """The folder for checkpoints, logs and the learning curve."""
    seeds: Seeds | None = None
    """Train a network for each of these seeds at once, such as 0 1 2 or 0-7."""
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

    @classmethod
    def find_config(cls, given: str) -> Path:
        """A shipped config may be given by name, for those who have no checkout."""
        if not Path(given).is_file():
            for folder in CONFIG_FOLDERS:
                if given in (path.stem for path in folder.glob("*.yaml")):
                    return folder / f"{given}.yaml"
        return Path(given)

    @model_validator(mode="before")
    @classmethod
    def _expands_shorthands(cls, keys: dict[str, Any]) -> dict[str, Any]:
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
        if self.resume and not self.out:
            refuse_unused(given, ["resume"], "without out")
        if self.seeds:
            refuse_unused(flags if "seeds" in flags else given, ["seed"], "beside seeds")
        if self.opponents is not None:
            refuse_unused(flags if "opponents" in flags else given, ONE_OPPONENT_KEYS, "beside opponents: add it there")
        if self.self_play and not self.reinforcement:
            raise UserError("self_play needs a reinforcement stage: give reinforcement.steps")
        if self.self_play and self.seeds:
            raise UserError("self_play trains one seed at a time: give seed, and not seeds")
        data = self.supervised and self.supervised.data
        if data:
            is_flag = flags & {"watch", "data", "supervised.data"}
            refuse_unused(flags if is_flag else given, TEACHER_KEYS, "beside data, which takes a teacher's place")
        if not _is_log(data):
            keys = [f"training.{key}" for key in LOG_TRAINING_KEYS]
            refuse_unused(given, keys, "without a battle log: use the `supervised` or `reinforcement` keys")
        if self.reinforcement and not self.reinforcement.replay:
            keys_given = flags if "reinforcement.replay" in flags else given
            refuse_unused(keys_given, ["reinforcement.replay_*"], "unless reinforcement.replay is above 0")
        if self.reinforcement and self.reinforcement.search:
            refuse_unused(given, ["reinforcement.clip"], "beside reinforcement.search, which takes PPO's place")
        if self.watch:
            refuse_unused(flags if "watch" in flags else given, REPORTING_KEYS, "with --watch")
            refuse_unused(given, ["cluster.*", "seeds", "opponents", "self_play.*"], "with --watch")
        else:
            refuse_unused(given, WATCH_KEYS, "without --watch")
            refuse_unused(flags, WATCH_TRAINING_KEYS, "without --watch")
        if self.judge == "log" and not self.reinforcement:
            refuse_unused(given, ["opponent_skill"], "with --judge log")
        if self.judge == "log" and self.supervised and not self.supervised.validation:
            raise UserError("--judge log needs held-out battles, so supervised.validation must be above 0")
        if self.model.dropout and not (self.supervised or self.start):
            refuse_unused(given, ["model.dropout"], "without a supervised stage")
        if self.remat and self.model.type != "transformer":
            refuse_unused(given, ["remat"], f"on the {self.model.type} network, which has no blocks")
        check_model_used(self.model, given, flags)

    @classmethod
    def unused_flags(cls, given: dict[str, Any]) -> list[str]:
        data = given.get("watch") or given.get("data") or given.get("supervised.data")
        if _is_log(data):
            given = {"game": "battle", "model.type": "mlp"} | given
        unused = super().unused_flags(given) + unused_model_flags(given) + unused_cluster_flags(given)

        # A stage that is not asked for shows only the flag that starts it.
        stages = {name.partition(".")[0] for name in given}
        if "reinforcement" not in stages:
            unused += [f"reinforcement.{key}" for key in ReinforcementSettings.model_fields if key != "steps"]
            unused.append("reinforcement.search.*")
        if data:
            unused += TEACHER_KEYS
        elif "supervised" not in stages:
            unused += [f"supervised.{key}" for key in SupervisedSettings.model_fields if key != "teacher"]
            unused.append("model.dropout")

        if "watch" in given or set(ONE_OPPONENT_KEYS) <= set(unused):  # the game has no other side
            unused += ["opponents", "self_play.*"]

        if not _is_log(data):
            unused.append("training.*")
        if "watch" in given:
            unused += [*REPORTING_KEYS, "cluster.*", "seeds", "data", "supervised.data"]
        else:
            unused += [*WATCH_KEYS, *WATCH_TRAINING_KEYS]
        if given.get("model.type", "transformer") != "transformer":
            unused.append("remat")
        return unused
