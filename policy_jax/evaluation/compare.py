"""Plays the same games with several policies, so that the luck of the draw cancels in their differences."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from mousehive_core.errors import UserError
from mousehive_core.files import atomic, check_suffix, local_path, printable
from policy_jax.evaluation.results import Results, aligned, figure_cells, kinds_to_list, training_mazes_note
from policy_jax.evaluation.rollouts import rollout
from policy_jax.evaluation.statistics import paired_scores, paired_wins
from policy_jax.game import Game, check_made_for, describe_game
from policy_jax.policy import Act, Policy, as_policy

PLOT_SUFFIXES = ".png", ".svg", ".pdf"
# For each metric: its label, and the format of its values.
METRICS = {"win_rate": ("win rate", ".2%"), "mean_score": ("mean score", ",.2f")}


def save_figure(figure: Any, path: str | Path | None, overwrite: bool) -> Any:
    if path is not None:
        check_suffix(local_path(path), PLOT_SUFFIXES)
        with atomic(path, overwrite) as draft:
            figure.savefig(draft)
    return figure


def _figures(row: dict[str, Any], sign: str = "") -> list[str]:
    return [cell for metric, (_, style) in METRICS.items() for cell in figure_cells(row, metric, sign + style)]


def _by_kind(rows: list[dict[str, Any]]) -> list[str]:
    """Each policy's win rate in each kind of game, such as each maze of a list."""
    kinds, notes = kinds_to_list(rows)
    lines = [["win rate in", "games", *(heading for row in rows for heading in (row["policy"], "95% interval"))]]
    for kind in kinds:
        cells = (cell for row in rows for cell in figure_cells(row["by_kind"][kind], "win_rate", ".2%"))
        lines.append([kind, f"{rows[0]['by_kind'][kind]['games']:,}", *cells])
    return [*notes, *aligned(lines)]


def training_notes(rows: list[dict[str, Any]]) -> list[str]:
    """How the game differs from the one that each policy was trained on, and whether it has met these mazes."""
    notes = []
    for row in rows:
        if "transfer" in row:
            notes.append(f"Transfer of {row['policy']}: {'; '.join(row['transfer'])}")
        if "games_on_training_mazes" in row:
            notes.append(f"Mazes of {row['policy']}: {training_mazes_note(row)}")
    return list(map(printable, notes))


def _pair_name(difference: dict[str, Any]) -> str:
    return f"{difference['policy']} - {difference['baseline']}"


@dataclass(frozen=True, eq=False)
class Comparison:
    """How each policy did, and how each pair differs. Printing it gives a table. All intervals are 95% ones.

    Attributes:
        game: the game's name and rules.
        results: each policy's games, by name and in the order given.
    """

    game: dict[str, Any]
    seed: int
    games: int
    results: dict[str, Results] = field(repr=False)

    @property
    def rows(self) -> list[dict[str, Any]]:
        """Each policy's `Results.summary()`, in order."""
        return [results.summary() | {"policy": name} for name, results in self.results.items()]

    def difference(self, policy: str, baseline: str) -> dict[str, Any]:
        """`policy` minus `baseline`, game by game: `win_rate` and `mean_score`, each with its `_interval`."""
        for name in policy, baseline:
            if name not in self.results:
                raise UserError(f"'{name}' was not compared: choose from {', '.join(self.results)}")
        wins = paired_wins(self.results[policy].won, self.results[baseline].won)
        scores = paired_scores(self.results[policy].score, self.results[baseline].score)
        return {
            "policy": policy,
            "baseline": baseline,
            "win_rate": wins.mean,
            "win_rate_interval": wins.interval,
            "mean_score": scores.mean,
            "mean_score_interval": scores.interval,
            "wins_that_differ": wins.games_that_differ,
            "scores_that_differ": scores.games_that_differ,
        }

    @property
    def differences(self) -> list[dict[str, Any]]:
        """For every pair, the later policy minus the earlier."""
        return [self.difference(later, earlier) for earlier, later in combinations(self.results, 2)]

    def summary(self) -> dict[str, Any]:
        """Everything but the single games, as JSON data."""
        header = {"game": self.game["name"], "rules": self.game["rules"], "seed": self.seed, "games": self.games}
        return header | {"rows": self.rows, "differences": self.differences}

    def table(self) -> str:
        """The rows and differences as aligned text."""
        rows, columns = self.rows, ["win rate", "95% interval", "mean score", "95% interval"]
        lines = [["policy", *columns, "reads"]]
        lines += [[row["policy"], *_figures(row), row["sees"]] for row in rows]
        lines += [[""] * len(lines[0]), ["paired difference", *columns, "wins that differ"]]
        lines += [[_pair_name(row), *_figures(row, "+"), f"{row['wins_that_differ']:,}"] for row in self.differences]
        against = f", against {printable(rows[0]['opponent'])}" if "opponent" in rows[0] else ""
        blocks = [
            [f"The same {self.games:,} {self.game['name']} games for each policy{against} (seed {self.seed})"],
            aligned(lines),
            _by_kind(rows) if "by_kind" in rows[0] else [],
            training_notes(rows),
        ]
        return "\n\n".join("\n".join(block) for block in blocks if block)

    def __str__(self) -> str:
        return self.table()

    def plot(self, path: str | Path | None = None, overwrite: bool = False) -> Any:
        """A matplotlib figure of the table's numbers, which is also saved if there is a path."""
        from matplotlib.figure import Figure  # slow to import, and most comparisons draw nothing

        rows, differences = self.rows, self.differences
        heights = len(rows) + 1, len(differences) + 1
        figure = Figure((9, 1.5 + 0.35 * sum(heights)), 110, layout="constrained")
        figure.suptitle(f"{self.games:,} {self.game['name']} games, with 95% intervals")
        above, below = figure.subplots(2, 2, sharey="row", height_ratios=heights)
        for column, (metric, (label, _)) in enumerate(METRICS.items()):
            _draw(above[column], [row["policy"] for row in rows], rows, metric, label)
            _draw(
                below[column], list(map(_pair_name, differences)), differences, metric, f"paired difference in {label}"
            )
            below[column].axvline(0, color="0.6", linewidth=1)
        return save_figure(figure, path, overwrite)


def _draw(axes: Any, names: list[str], rows: list[dict[str, Any]], metric: str, label: str) -> None:
    places = np.arange(len(rows))
    lows, highs = np.transpose([row[f"{metric}_interval"] or (np.nan, np.nan) for row in rows])
    axes.hlines(places, lows, highs)
    axes.plot([row[metric] for row in rows], places, "o", markersize=4)
    axes.set_yticks(places, list(map(printable, names)), parse_math=False)
    axes.set(xlabel=label, ylim=(len(rows) - 0.5, -0.5))


def compare(
    game: Game,
    policies: Mapping[str, Policy | Act],
    games: int = 8192,
    seed: int = 0,
    *,
    progress: Callable[[int], object] | None = None,
) -> Comparison:
    """Plays games 0 to `games - 1` of a seed with each policy. In a job of several hosts, each must call this.

    Args:
        policies: two or more, by the names that the report gives them.
        progress: called with the number of games in each chunk, as it ends.
    """
    if not isinstance(policies, Mapping) or len(policies) < 2:
        raise UserError("a comparison needs two or more policies, in a dict by name")
    check_players(game, policies, games)
    return play_each(game, policies, games, seed, progress)


def check_players(game: Game, policies: Mapping[str, Policy | Act], games: int) -> None:
    """A policy that is tied to another game or other rules is refused before any time is spent on the others."""
    if games == 1:
        raise UserError("a comparison needs at least 2 games")
    for name, policy in policies.items():
        if not callable(policy):
            raise UserError(f"{name} is not a policy, or a function of (params, states, keys)")
        if isinstance(policy, Policy) and policy.game is not None and policy.build is None:
            check_made_for(describe_game(policy.game), game, name)


def play_each(
    game: Game, policies: Mapping[str, Policy | Act], games: int, seed: int, progress: Callable[[int], object] | None
) -> Comparison:
    players = {name: as_policy(game, policy) for name, policy in policies.items()}
    results = {name: rollout(game, policy, games, seed, progress=progress) for name, policy in players.items()}
    return Comparison(describe_game(game), int(seed), int(games), results)
