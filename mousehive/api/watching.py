"""`train --watch`: retrains the battle AI as its log grows, and exports it only if it is no worse."""

import time
import zlib
from collections import deque
from itertools import count, groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, PyTree
from pydantic import BaseModel, Field, NonNegativeInt

from battle_jax.samples import game_schema, samples_from_log
from mousehive.api import conversion
from mousehive.api.callbacks import SILENT, Callbacks
from mousehive.api.starting import custom_battle, first_custom_model
from mousehive.loading.models import game_of, open_model
from mousehive.loading.names import BUILT_IN, check_same_start
from mousehive.loading.policies import game_from
from mousehive.loading.sources import as_dataset
from mousehive.options import TrainOptions
from mousehive_core.battle import DUEL_GAME, schema_of
from mousehive_core.battle_log import Row, read_log
from mousehive_core.battle_schema import BattleSchema
from mousehive_core.errors import UserError, one_line
from mousehive_core.files import read_json, remove, reporting_damage, write_json
from mousehive_core.model_spec import TRANSFORMER_KEYS
from policy_jax import Game, Purpose, rollout
from policy_jax.data.datasets import Dataset, Samples
from policy_jax.data.loader import is_held_out
from policy_jax.data.recording import generate
from policy_jax.game import check_made_for
from policy_jax.identity import cannot_resume
from policy_jax.nn.checkpoints import load_model, save_model
from policy_jax.nn.decoding import Decoder
from policy_jax.nn.model import Model, new_model
from policy_jax.resuming import Layout, claimed
from policy_jax.training.trainer import Trainer

FORMAT_VERSION = 1
STATE_FILE, EXPORT_FILE = "watch.json", "battle.tflite"
LAYOUT = Layout(STATE_FILE, progress="model-*")
POLL_SECONDS, JUDGING_GAMES, PRIMING_GAMES = 2, 32_768, 1_000


class _State(BaseModel):
    """What `watch.json` holds.

    Attributes:
        log, battles, checksums: the log at the last cycle, as in `_Log`.
        model: the accepted model's folder.
        unfinished: a model's folder that is being written and exported, and is not accepted until then.
        start: the `--start` that it began with.
    """

    log: str | None
    battles: NonNegativeInt
    model: str | None = Field(pattern=r"^model-\d+$")
    cycles: list[dict[str, Any]]
    checksums: dict[int, int] = {}
    start: str | None = None
    unfinished: str | None = Field(default=None, pattern=r"^model-\d+$")


class _Log(NamedTuple):
    """A log's newest rows, its number of battles, and its first battle's name.

    Attributes:
        checksums: of its first 1, 2, 4, ... rows and of them all, by number of rows. They tell one log from another.
        agrees: whether it has the checksums that were asked about, as far as it goes.
    """

    rows: deque[Row]
    battles: int
    first: str | None
    checksums: dict[int, int]
    agrees: bool


def _read(path: Path, schema: BattleSchema, memory: int, known: dict[int, int]) -> _Log:
    rows = deque[Row](maxlen=memory)
    number = battles = checksum = 0
    first = None
    checksums = {}
    agrees = True
    for number, row in enumerate(read_log(path, is_growing=True, schema=schema), 1):
        if row.battle is None or row.outcome is None:
            raise UserError(f"{path} needs the columns battle and outcome in every row, to learn from results")
        if not rows or rows[-1].battle != row.battle:
            battles += 1
        first = first or row.battle
        rows.append(row)
        checksum = zlib.crc32(row.model_dump_json().encode(), checksum)
        if known.get(number, checksum) != checksum:
            agrees = False
        if number.bit_count() == 1:
            checksums[number] = checksum
    return _Log(rows, battles, first, checksums | {number: checksum}, agrees)


def _recent_results(rows: deque[Row], battles: int) -> dict[str, int]:
    """How many of the newest battles are among these rows, and how many of those the AI won."""
    outcomes = [next(moves).outcome for _, moves in groupby(rows, lambda row: row.battle)][-battles:]
    return {"battles": len(outcomes), "ai_wins": outcomes.count("win")}


@jax.jit(static_argnums=0)
def _probabilities(decoder: Decoder, variables: PyTree, observations: Array, legal: Array) -> Array:
    return jax.nn.softmax(decoder.first(variables, observations).logits[:, 0], where=legal)


def _logged_merit(model: Model, held_out: Samples, legal: Bool[np.ndarray, "rows actions"]) -> float:
    """How much the model favours moves that turned out well, in battles that it was not trained on."""
    probabilities = np.asarray(_probabilities(model.decoder(), model.variables, held_out.observations, legal))
    of_logged_moves = np.take_along_axis(probabilities, held_out.actions, 1)[:, 0]
    return float((of_logged_moves * held_out.weight).sum())


class Watcher:
    """Its folder holds the accepted models as `model-N`, the newest one's export, and `watch.json`."""

    def __init__(self, options: TrainOptions, log: Path | None = None) -> None:
        assert options.out is not None
        self.options = options
        self.folder = options.out
        self.state = self._earlier_state() or _State(log=None, battles=0, model=None, cycles=[], start=options.start)
        self.model, self.game = self._model_and_game()
        self.schema = game_schema(self.game)
        if log and log.exists():
            _read(log, self.schema, 1, {})  # a log that is wrong from the start is the user's to fix now

        changes = self.model.spec.config.unlike(options.model)
        if not self.state.model:
            self._accept(self._imitation() if changes else self.model, 0)
        elif changes:
            raise cannot_resume(self.folder, "another model", f"there, {changes[0]}")
        else:
            self._export(self.state.model)  # a kill may have left the export of a model that was never accepted
        self._save_state()

    def _model_and_game(self) -> tuple[Model, Game]:
        options = self.options
        model = load_model(self.folder / self.state.model) if self.state.model else None
        if custom := custom_battle(options, model.spec if model else None):
            if options.judge == "duel" and "judge" in options.model_fields_set:
                raise UserError("--judge duel needs the duel's schema: a game of your own is judged on its log")
            if not (options.supervised and options.supervised.validation):
                raise UserError("a game of your own is judged on held-out battles: set supervised.validation above 0")
            self.options = options.model_copy(update={"judge": "log"})
            return model or first_custom_model(options, custom), custom
        model = model or open_model(BUILT_IN + DUEL_GAME if options.start is None else options.start)
        if schema_of(model.spec) is None:
            raise UserError(f"--watch retrains a battle model, but this one plays {model.spec.game['name']}")
        game = game_from(options, game_of(model.spec))
        check_made_for(model.spec.game, game, "--watch")
        return model, game

    def _earlier_state(self) -> _State | None:
        path = self.folder / STATE_FILE
        if not path.exists():
            return None
        stored = read_json(path, FORMAT_VERSION)
        with reporting_damage(path, "the state of --watch"):
            state = _State.model_validate(stored)
        if state.unfinished:
            remove(self.folder / state.unfinished)
            state.unfinished = None
        if not state.model:
            return None
        if self.options.start is not None and "start" in stored:  # 0.1 stored none
            check_same_start(state.start, self.options.start, self.folder)
        return state

    def _imitation(self) -> Model:
        """A new model of the kind that the config asks for, which imitates the starting one."""
        config = self.options.model
        if not config.model_fields_set & {"type", *TRANSFORMER_KEYS}:
            config = config.model_copy(update={"type": self.model.spec.config.type})
        model = new_model(self.game, config, self.options.seed)
        with TemporaryDirectory() as data:
            dataset = generate(self.game, self.model.policy(self.game), Path(data), PRIMING_GAMES, self.options.seed)
            return self._trained(model, dataset)

    def _trained(self, model: Model, dataset: Dataset) -> Model:
        settings = self.options.model_copy(update={"evaluation_games": 0})
        return Trainer(self.game, model, settings, None, self.options.seed, dataset).run()

    def _accept(self, model: Model, cycle: int) -> None:
        names = (f"model-{number}" for number in count(cycle))  # a name may be taken by the user
        name = self.state.unfinished = next(name for name in names if not (self.folder / name).exists())
        self._save_state()
        save_model(model, self.folder / name)
        self._export(name)
        self.model, self.state.model, self.state.unfinished = model, name, None

    def _export(self, name: str) -> None:
        conversion.export(self.folder / name, self.folder / EXPORT_FILE, self.options.hardware.quantize, overwrite=True)

    def _save_state(self) -> None:
        state = {"format_version": FORMAT_VERSION} | self.state.model_dump(mode="json", exclude_unset=True)
        write_json(self.folder / STATE_FILE, state, overwrite=True)

    def retrain(self, rows: list[Row]) -> dict[str, Any]:
        samples, legal = samples_from_log(rows, self.schema, winners_only=True)
        if not len(samples.game):
            return {"accepted": False, "rows": 0}
        with TemporaryDirectory() as data:
            dataset = as_dataset(Path(data), self.game, {}, [(samples, {})])
            candidate = self._trained(self.model, dataset)
        scores = self._scores(candidate, samples, legal)
        return {"accepted": scores["new"] > scores["old"], "rows": len(samples.game), "candidate": candidate} | scores

    def _scores(self, candidate: Model, samples: Samples, legal: Bool[np.ndarray, "rows actions"]) -> dict[str, Any]:
        """The accepted model's and the candidate's, and how many duels or battles judged them."""
        models, settings, seed = (self.model, candidate), self.options.supervised, self.options.seed
        assert settings is not None
        if self.options.judge == "duel":
            policies = (model.policy(self.game) for model in models)
            old, new = (
                rollout(self.game, p, JUDGING_GAMES, seed, purpose=Purpose.VALIDATION).win_rate for p in policies
            )
            return {"old": old, "new": new, "judged_on": JUDGING_GAMES}
        held_out = is_held_out(samples.game, settings.validation)
        if not held_out.any():
            return {"old": 0.0, "new": 0.0, "judged_on": 0}
        old, new = (_logged_merit(model, samples.rows(held_out), legal[held_out]) for model in models)
        return {"old": old, "new": new, "judged_on": len(np.unique(samples.game[held_out]))}

    def poll(self, path: Path) -> dict[str, Any] | None:
        """Runs a cycle if enough battles are new. A shorter copy of the same log is still arriving, and has none."""
        state = self.state
        log = _read(path, self.schema, self.options.training.max_memory, state.checksums)
        # 0.1 stored no checksums.
        is_same = log.agrees if state.checksums else log.first == state.log and log.battles >= state.battles
        new_battles = log.battles - state.battles if is_same else log.battles
        if new_battles < self.options.training.episodes_per_update:
            return None
        cycle: dict[str, Any] = self.retrain(list(log.rows)) | _recent_results(log.rows, new_battles)
        candidate = cycle.pop("candidate", None)
        if cycle["accepted"]:
            self._accept(candidate, len(state.cycles) + 1)
        state.cycles.append(cycle)
        state.log, state.battles, state.checksums = log.first, log.battles, log.checksums
        self._save_state()
        return cycle


def watch(options: TrainOptions, callbacks: Callbacks = SILENT) -> dict[str, Any]:
    """Follows the log `options.watch` for `options.cycles` retrainings, or for ever. Returns those, and the export."""
    path, folder = options.watch, options.out
    if not (path and folder):
        raise UserError("watching needs a log as watch, and a folder as out")
    with claimed(folder, LAYOUT, options.resume):
        watcher = Watcher(options, path)
        callbacks.on_message(f"Watching {path}; the model to serve is {folder / EXPORT_FILE}")
        return {"cycles": _follow(watcher, path, callbacks), "export": str(folder / EXPORT_FILE)}


def _trial(cycle: dict[str, Any], judge: str) -> str:
    """How the new model did against the old one."""
    if not cycle["rows"]:
        return "None of their turns can teach it anything: that needs some battles that it won, and some that it lost."
    learned = f"A new model learned from {cycle['rows']:,} turns"
    if not cycle["judged_on"]:
        return f"{learned}, but there are too few battles to set some aside and test it on them."
    if judge == "duel":
        rates = f"it won {cycle['new']:.2%} and the old one {cycle['old']:.2%}"
        return f"{learned}. In {cycle['judged_on']:,} test duels, {rates}."
    comparison = "better" if cycle["accepted"] else "no better"
    return (
        f"{learned}. In {cycle['judged_on']:,} battles that were set aside to test it, "
        f"it was {comparison} than the old one at picking the actions that led to wins."
    )


def describe_cycle(cycle: dict[str, Any], judge: str) -> str:
    results = f"The AI won {cycle['ai_wins']:,} of the last {cycle['battles']:,} battles."
    verdict = (
        f"The new model is now in {EXPORT_FILE}."
        if cycle["accepted"]
        else "The old model stays until there are more battles."
    )
    return f"{results} {_trial(cycle, judge)} {verdict}"


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def _follow(watcher: Watcher, path: Path, callbacks: Callbacks) -> list[dict[str, Any]]:
    cycles: list[dict[str, Any]] = []
    last_stamp = None
    while len(cycles) != watcher.options.cycles:
        try:
            stamp = _stamp(path)
            if stamp == last_stamp:
                time.sleep(POLL_SECONDS)
                continue
            last_stamp = stamp
            cycle = watcher.poll(path)
            if cycle:
                cycles.append(cycle)
                callbacks.on_message(describe_cycle(cycle, watcher.options.judge))
        except FileNotFoundError:
            time.sleep(POLL_SECONDS)
        except UserError as error:
            callbacks.on_message(f"Waiting for the log to change: {one_line(error)}")
    return cycles
