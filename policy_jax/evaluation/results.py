"""What a rollout returns, and its figures as aligned text."""

import csv
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Int, Real

from mousehive_core.files import atomic, check_suffix, printable
from policy_jax.evaluation.statistics import Interval, mean_interval, wilson_interval

FORMAT_VERSION = 1
RESULTS_SUFFIXES = ".csv", ".json", ".npz"
FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"
REPORT = """\
{games:,} {game} games played{against} by {policy}, which reads {reads} (seed {seed})
  win rate    {wins[0]}  (95% interval {wins[1]})
  mean score  {scores[0]}  (95% interval {scores[1]})
  endings     {ending_counts}
  speed       {games_per_second:,.0f} games/s, {turns_per_second:,.0f} turns/s, {seconds:.2f} s in all
  compiling   {compile_seconds:.1f} s
  device      {device}"""
MOST_KINDS_LISTED, WORST_KINDS_LISTED = 30, 10


@dataclass(frozen=True)
class Results:
    """One entry a game, in order of index, and how the games were played. Printing it gives the report.

    Attributes:
        ending: indices into `endings`.
        sees: whether the policy read the full state or only the observation.
        seconds: time spent playing, without `compile_seconds`.
        kind: indices into `kinds`, if the game names some, such as the mazes of a list.
        opponent: who played the other side, if the game names one.
        transfer: for a network, how the game differs from the one that it was trained on.
        trained_on: if the policy trained on any of the game's mazes, which: a flag for each kind, or for the only maze.
    """

    won: Bool[np.ndarray, " games"]
    score: Real[np.ndarray, " games"]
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
    trained_on: Bool[np.ndarray, " kinds"] | None = None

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
        return float(self.score.mean(dtype=np.float64))

    def _figures(self, games: Int[np.ndarray, " some"] | slice) -> dict[str, Any]:
        won, score = self.won[games], self.score[games]
        counts = np.bincount(self.ending[games], minlength=len(self.endings)).tolist()
        return {
            "games": len(won),
            "win_rate": float(won.mean()),
            "win_rate_interval": wilson_interval(int(won.sum()), len(won)),
            "mean_score": float(score.mean(dtype=np.float64)),
            "mean_score_interval": mean_interval(score),
            "mean_turns": float(self.turns[games].mean()),
            "endings": dict(zip(self.endings, counts, strict=True)),
        }

    def by_kind(self) -> dict[str, dict[str, Any]]:
        """The figures of each kind, or maze of a list, that was played."""
        if self.kind is None:
            return {}
        groups = np.split(np.argsort(self.kind, kind="stable"), np.bincount(self.kind).cumsum()[:-1])
        is_known = np.zeros(len(self.kinds), bool) if self.trained_on is None else self.trained_on
        played = zip(self.kinds, groups, is_known.tolist(), strict=False)
        return {name: self._figures(games) | {"trained_on": known} for name, games, known in played if len(games)}

    def _training_mazes(self) -> dict[str, Any]:
        """How many games were on mazes that the policy trained on, and the figures of the others."""
        if self.trained_on is None:
            return {}
        is_known = self.trained_on[np.zeros(self.games, int) if self.kind is None else self.kind]
        others = {} if is_known.all() else {"on_other_mazes": self._figures(np.flatnonzero(~is_known))}
        return {"games_on_training_mazes": int(is_known.sum()), **others}

    def summary(self) -> dict[str, Any]:
        """What `rollout --json` prints: the figures with their 95% intervals, and how the games were played."""
        plain = ("game", "policy", "sees", "seed", "seconds", "compile_seconds", "device")
        summary = {name: getattr(self, name) for name in plain} | self._figures(slice(None))
        summary["games_per_second"] = self.games / self.seconds
        summary["turns_per_second"] = int(self.turns.sum()) / self.seconds
        if self.kind is not None:
            by_kind = self.by_kind()
            summary |= {"by_kind": by_kind, "unplayed_kinds": len(self.kinds) - len(by_kind)}
        summary |= self._training_mazes()
        optional = {"opponent": self.opponent, "transfer": list(self.transfer)}
        return summary | {name: value for name, value in optional.items() if value}

    def __str__(self) -> str:
        summary = self.summary()
        words = {
            "policy": printable(self.policy),
            "against": f" against {printable(self.opponent)}" if self.opponent else "",
            "reads": "the full state" if self.sees == "state" else "only the observation",
            "wins": figure_cells(summary, "win_rate", ".1%"),
            "scores": figure_cells(summary, "mean_score", ",.2f"),
            "ending_counts": ", ".join(f"{name} {count:,}" for name, count in summary["endings"].items()),
        }
        lines = [REPORT.format(**summary | words)]
        if self.transfer:
            lines.append(f"  transfer    {'; '.join(self.transfer)}")
        if self.trained_on is not None:
            lines.append(f"  mazes       {training_mazes_note(summary)}")
        if self.kind is not None:
            lines += ["", *(f"  {line}" for line in _kind_table(summary))]
        return "\n".join(lines)

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Writes a row a game, as CSV, JSON or NumPy's npz, by the name's ending."""
        path = Path(path)
        check_suffix(path, RESULTS_SUFFIXES)

        def names(given: tuple[str, ...]) -> np.ndarray:
            return np.array(list(map(as_csv_text, given)) if path.suffix.lower() == ".csv" else given, object)

        columns: dict[str, Any] = {
            "index": np.arange(self.games),
            "won": self.won.astype(np.int8),
            "score": self.score,
            "turns": self.turns,
            "ending": names(self.endings)[self.ending],
        }
        if self.kind is not None:
            columns["kind"] = names(self.kinds)[self.kind]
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


def as_csv_text(name: str) -> str:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{name}" if name.startswith(FORMULA_STARTS) else name


def _kind_table(summary: dict[str, Any]) -> list[str]:
    kinds, notes = kinds_to_list([summary])
    lines = [["", "games", "win rate", "95% interval", "mean score", "95% interval", ""]]
    for kind in kinds:
        row = summary["by_kind"][kind]
        figures = *figure_cells(row, "win_rate", ".1%"), *figure_cells(row, "mean_score", ",.2f")
        lines.append([kind, f"{row['games']:,}", *figures, "trained on" if row["trained_on"] else ""])
    return [*notes, *aligned(lines)]


def interval_text(interval: Interval | None, style: str) -> str:
    return "unknown" if interval is None else f"{interval[0]:{style}} to {interval[1]:{style}}"


def figure_cells(figures: dict[str, Any], metric: str, style: str) -> list[str]:
    """A metric and its interval."""
    return [f"{figures[metric]:{style}}", interval_text(figures[f"{metric}_interval"], style)]


def aligned(lines: list[list[str]]) -> list[str]:
    """The first column is to the left, and the others to the right."""
    lines = [[printable(cell) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    rows = []
    for name, *cells in lines:
        figures = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        rows.append("  ".join([name.ljust(widths[0]), *figures]).rstrip())
    return rows


def kinds_to_list(summaries: Sequence[dict[str, Any]]) -> tuple[list[str], list[str]]:
    """The kinds that get a row in a table of rollouts of the same games, and notes on those that do not."""
    kinds, unplayed = list(summaries[0]["by_kind"]), summaries[0]["unplayed_kinds"]
    played = f"{len(kinds):,} of {len(kinds) + unplayed:,} mazes or kinds were played, and {unplayed:,} went unplayed."
    if len(kinds) <= MOST_KINDS_LISTED:
        return kinds, [played] if unplayed else []

    def merit(kind: str) -> tuple[float, float]:
        """By the interval's upper end, since a single lost game says little."""
        rows = [summary["by_kind"][kind] for summary in summaries]
        return min((row["win_rate_interval"][1], row["mean_score"]) for row in rows)

    worst = f"These are the worst {WORST_KINDS_LISTED}. The summary, as from --json, has them all."
    return sorted(kinds, key=merit)[:WORST_KINDS_LISTED], [played, worst]


def training_mazes_note(summary: dict[str, Any]) -> str:
    """For a rollout's summary that has `games_on_training_mazes`."""
    if "on_other_mazes" not in summary:
        return "every game was on a maze that the policy trained on"
    rate, interval = figure_cells(summary["on_other_mazes"], "win_rate", ".1%")
    known = f"{summary['games_on_training_mazes']:,} games were on mazes that the policy trained on"
    return f"{known}; of the other {summary['on_other_mazes']['games']:,} it won {rate} ({interval})"
