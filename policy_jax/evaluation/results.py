"""What a rollout returns."""

import csv
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from mousehive_core.errors import UserError
from mousehive_core.files import atomic

FORMAT_VERSION = 1
Z_95 = 1.959964


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    centre = successes + Z_95**2 / 2
    spread = Z_95 * math.sqrt(successes * (trials - successes) / trials + Z_95**2 / 4)
    return max(0, (centre - spread) / (trials + Z_95**2)), min(1, (centre + spread) / (trials + Z_95**2))


def mean_interval(values: Float[np.ndarray, " samples"]) -> tuple[float, float]:
    spread = Z_95 * values.std(ddof=len(values) > 1) / math.sqrt(len(values))
    return float(values.mean() - spread), float(values.mean() + spread)


def check_results_path(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".json", ".npz"):
        raise UserError(f"cannot tell the format of {path}: end its name in .csv, .json or .npz")


@dataclass(frozen=True)
class Results:
    """One entry a game, in order of index, and how the games were played.

    Attributes:
        ending: indices into `endings`.
        sees: whether the policy read the full state or only the observation.
        seconds: time spent playing, without `compile_seconds`.
        kind: indices into `kinds`, if the game names some, such as the mazes of a list.
        opponent: who played the other side, if the game names one.
        transfer: for a network, how the game differs from the one that it was trained on.
    """

    won: Bool[np.ndarray, " games"]
    score: Int[np.ndarray, " games"]
    turns: Int[np.ndarray, " games"]
    ending: Int[np.ndarray, " games"]
    endings: tuple[str, ...]
    game: str
    policy: str
    sees: str
    seed: int
    seconds: float
    compile_seconds: float
    device: str
    kind: Int[np.ndarray, " games"] | None = None
    kinds: tuple[str, ...] = ()
    opponent: str | None = None
    transfer: tuple[str, ...] = ()

    @property
    def games(self) -> int:
        """How many were played."""
        return len(self.won)

    @property
    def win_rate(self) -> float:
        """From 0 to 1."""
        return float(self.won.mean())

    @property
    def mean_score(self) -> float:
        """The mean total reward of a game."""
        return float(self.score.mean())

    def _figures(self, games: Int[np.ndarray, " some"] | slice) -> dict[str, Any]:
        won, score = self.won[games], self.score[games]
        counts = np.bincount(self.ending[games], minlength=len(self.endings)).tolist()
        return {
            "games": len(won),
            "win_rate": float(won.mean()),
            "win_rate_interval": wilson_interval(int(won.sum()), len(won)),
            "mean_score": float(score.mean()),
            "mean_score_interval": mean_interval(score),
            "mean_turns": float(self.turns[games].mean()),
            "endings": dict(zip(self.endings, counts, strict=True)),
        }

    def by_kind(self) -> dict[str, dict[str, Any]]:
        """The figures of each kind, or maze of a list, that was played."""
        if self.kind is None:
            return {}
        groups = np.split(np.argsort(self.kind, kind="stable"), np.bincount(self.kind).cumsum()[:-1])
        return {name: self._figures(games) for name, games in zip(self.kinds, groups, strict=False) if len(games)}

    def summary(self) -> dict[str, Any]:
        """What `rollout --json` prints: the figures with their 95% intervals, and how the games were played."""
        plain = ("game", "policy", "sees", "seed", "seconds", "compile_seconds", "device")
        summary = {name: getattr(self, name) for name in plain} | self._figures(slice(None))
        summary["games_per_second"] = self.games / self.seconds
        summary["turns_per_second"] = int(self.turns.sum()) / self.seconds
        optional = {"opponent": self.opponent, "transfer": list(self.transfer), "by_kind": self.by_kind()}
        return summary | {name: value for name, value in optional.items() if value}

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Writes a row a game, as CSV, JSON or NumPy's npz, by the name's ending."""
        path = Path(path)
        check_results_path(path)
        columns: dict[str, Any] = {
            "index": np.arange(self.games),
            "won": self.won.astype(np.int8),
            "score": self.score,
            "turns": self.turns,
            "ending": np.array(self.endings, object)[self.ending],
        }
        if self.kind is not None:
            columns["kind"] = np.array(self.kinds, object)[self.kind]
        header = {"format_version": FORMAT_VERSION, **self.summary()}
        with atomic(path, overwrite) as draft:
            if path.suffix.lower() == ".npz":
                with open(draft, "wb") as binary:
                    columns |= {"ending": self.ending, "endings": np.array(self.endings)}
                    if self.kind is not None:
                        columns |= {"kind": self.kind, "kinds": np.array(self.kinds)}
                    np.savez_compressed(binary, summary=json.dumps(header), **columns)
            elif path.suffix.lower() == ".json":
                draft.write_text(json.dumps(header | {"results": {k: v.tolist() for k, v in columns.items()}}))
            else:
                with open(draft, "w", newline="", encoding="utf-8") as text:
                    writer = csv.writer(text)
                    writer.writerow([*columns, "format_version"])
                    writer.writerows((*row, FORMAT_VERSION) for row in zip(*columns.values(), strict=True))
