"""`train --watch`: retrains the battle AI as its log grows, and exports it only if it is no worse."""

import shutil
import time
from collections import deque
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from battle_jax.lessons import lessons
from mousehive import conversion
from mousehive.networks import open_model
from mousehive.options import TrainOptions
from mousehive.sources import as_dataset
from mousehive.table import load_game
from mousehive_pi.battle_log import Row, read_log
from mousehive_pi.errors import UserError, one_line
from mousehive_pi.files import claim_folder, read_json, write_json
from policy_jax import Purpose, rollout
from policy_jax.model.checkpoints import load_model, save_model
from policy_jax.model.model import Model, new_model
from policy_jax.training.datasets import Dataset, Samples
from policy_jax.training.loop import Trainer
from policy_jax.training.recording import generate
from policy_jax.training.streaming import Stream

FORMAT_VERSION = 1
STATE_FILE, EXPORT_FILE = "watch.json", "battle.tflite"
POLL_SECONDS, JUDGING_GAMES, PRIMING_GAMES = 2, 32_768, 1_000


class _Log(NamedTuple):
    """A log's newest rows, its number of battles, and its first battle, which tells one log from another."""

    rows: deque[Row]
    battles: int
    first: str | None


def _read(path: Path, memory: int) -> _Log:
    rows, battles, first = deque[Row](maxlen=memory), 0, None
    for row in read_log(path, is_growing=True):
        if row.battle is None or row.outcome is None:
            raise UserError(f"{path} needs the columns battle and outcome in every row, to learn from results")
        battles += not rows or rows[-1].battle != row.battle
        first = first or row.battle
        rows.append(row)
    return _Log(rows, battles, first)


def _logged_merit(model: Model, held_out: Samples) -> float:
    """How much the model favours moves that turned out well, in battles that it was not trained on."""
    logits = model.first_logits(model.variables, jnp.asarray(held_out.observations))
    return float(
        (np.take_along_axis(np.asarray(jax.nn.softmax(logits)), held_out.actions, 1)[:, 0] * held_out.weight).sum()
    )


class Watcher:
    """Its folder holds the accepted models as `model-N`, the newest one's export, and `watch.json`."""

    def __init__(self, options: TrainOptions) -> None:
        claim_folder(options.out, STATE_FILE, options.resume)
        self.options, self.folder, self.scratch = options, options.out, options.out / ".scratch"
        self.state: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "log": None,
            "battles": 0,
            "model": None,
            "cycles": [],
        }
        if (self.folder / STATE_FILE).exists():
            self.state = read_json(self.folder / STATE_FILE, FORMAT_VERSION)
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.model = load_model(self.folder / self.state["model"]) if self.state["model"] else self._first_model()
        self.game = load_game(self.model.spec.game)
        if self.game.name != "battle":
            raise UserError(f"--watch retrains a battle model, but this one plays {self.game.name}")
        if not self.state["model"]:
            self._save_state()
            self._accept(self.model)
            self._save_state()

    def _first_model(self) -> Model:
        """The starting model; or, where the config asks for another kind, a new one that imitates it."""
        model = open_model(self.options.start or "battle")
        if not model.spec.config.unlike(self.options.model):
            return model
        game = load_game(model.spec.game)
        dataset = generate(game, model.policy(game), self.scratch / "data", PRIMING_GAMES, self.options.seed)
        return self._trained(new_model(game, self.options.model, self.options.seed), dataset)

    def _trained(self, model: Model, dataset: Dataset) -> Model:
        settings = self.options.model_copy(update={"evaluation_games": 0})
        return Trainer(
            load_game(model.spec.game), model, settings, self.scratch / "run", self.options.seed, dataset
        ).run()

    def _accept(self, model: Model) -> None:
        name = f"model-{len(self.state['cycles'])}"
        shutil.rmtree(self.folder / name, ignore_errors=True)  # left by a kill before the state was saved
        save_model(model, self.folder / name)
        conversion.export(self.folder / name, self.folder / EXPORT_FILE, self.options.hardware.quantize, overwrite=True)
        self.model, self.state["model"] = model, name

    def _save_state(self) -> None:
        write_json(self.folder / STATE_FILE, self.state, overwrite=True)

    def retrain(self, rows: list[Row]) -> dict[str, Any]:
        samples, settings = lessons(rows, winners_only=True), self.options.supervised
        assert settings is not None
        if not len(samples.game):
            return {"accepted": False, "rows": 0}
        shutil.rmtree(self.scratch, ignore_errors=True)
        dataset = as_dataset(self.scratch / "data", self.game, {}, [(samples, {})])
        candidate = self._trained(self.model, dataset)
        if self.options.judge == "duel":
            policies = (model.policy(self.game) for model in (self.model, candidate))
            old, new = (
                rollout(self.game, p, JUDGING_GAMES, self.options.seed, purpose=Purpose.VALIDATION).win_rate
                for p in policies
            )
        else:
            held_out = Stream(dataset, settings.validation, False, 0).held_out()
            old, new = (
                _logged_merit(model, held_out) if len(held_out.game) else 0.0 for model in (self.model, candidate)
            )
        shutil.rmtree(self.scratch)
        return {"accepted": new > old, "rows": len(samples.game), "old": old, "new": new, "candidate": candidate}

    def poll(self, path: Path) -> dict[str, Any] | None:
        """Runs a cycle if enough battles are new. A shorter copy of the same log is still arriving, and has none."""
        log = _read(path, self.options.training.max_memory)
        seen = self.state["battles"] if log.first == self.state["log"] else 0
        if log.battles - seen < self.options.training.episodes_per_update:
            return None
        cycle = self.retrain(list(log.rows))
        candidate = cycle.pop("candidate", None)
        self.state["cycles"].append(cycle)
        if cycle["accepted"]:
            self._accept(candidate)
        self.state |= {"log": log.first, "battles": log.battles}
        self._save_state()
        return cycle


def watch(options: TrainOptions, path: Path) -> dict[str, Any]:
    if path.exists():
        _read(path, 1)  # a log that is wrong from the start is the user's to fix now
    watcher, cycles, stamp = Watcher(options), list[dict[str, Any]](), None
    print(f"Watching {path}; the model to serve is {options.out / EXPORT_FILE}", flush=True)
    while len(cycles) != options.cycles:
        try:
            if stamp == (stamp := (path.stat().st_mtime_ns, path.stat().st_size)):
                time.sleep(POLL_SECONDS)
            elif cycle := watcher.poll(path):
                cycles.append(cycle)
                scores = " ({new:.4f} against {old:.4f})".format(**cycle) if cycle["rows"] else ""
                verdict = "exported the new model" if cycle["accepted"] else "kept the old model"
                print(f"Trained on {cycle['rows']:,} rows, and {verdict}{scores}", flush=True)
        except FileNotFoundError:
            time.sleep(POLL_SECONDS)
        except UserError as error:
            print(f"Waiting for the log to change: {one_line(error)}", flush=True)
    return {"cycles": cycles, "export": str(options.out / EXPORT_FILE)}
