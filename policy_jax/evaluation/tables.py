"""Figures and their intervals as aligned text."""

from collections.abc import Sequence
from typing import Any

from mousehive_core.files import printable
from policy_jax.evaluation.statistics import Interval

MOST_KINDS_LISTED, WORST_KINDS_LISTED = 30, 10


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
