"""Plays the same games with every policy against every opponent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from mousehive_core.errors import UserError
from mousehive_core.files import printable
from policy_jax.evaluation.compare import Comparison, check_players, play_each, save_figure, training_notes
from policy_jax.evaluation.nash import nash_mixture
from policy_jax.evaluation.results import aligned, figure_cells
from policy_jax.evaluation.statistics import mean_interval
from policy_jax.game import Game, describe_game
from policy_jax.policy import Act, Policy
from policy_jax.two_player import FIRST

# For each metric: the format of its values.
METRICS = {"win_rate": ".1%", "turns_to_defeat": ".1f", "rating": ".1%"}


@dataclass(frozen=True, eq=False)
class CrossTable:
    """How each policy did against each opponent. Printing it gives the tables. All intervals are 95% ones.

    Attributes:
        game: the game's name and rules.
        players: what the game calls its first and second sides.
        side: the one that the policies played.
        against: for each opponent, the comparison of the policies, with their paired differences.
    """

    game: dict[str, Any]
    seed: int
    games: int
    players: tuple[str, str]
    side: int
    max_turns: int
    against: dict[str, Comparison] = field(repr=False)

    @property
    def policies(self) -> list[str]:
        return list(next(iter(self.against.values())).results)

    def cell(self, policy: str, opponent: str) -> dict[str, Any]:
        """`Results.summary()`, and `turns_to_defeat`: the turn on which the first side lost, or else `max_turns`."""
        for name, names in (policy, self.policies), (opponent, self.against):
            if name not in names:
                raise UserError(f"'{name}' was not compared: choose from {', '.join(names)}")
        results = self.against[opponent].results[policy]
        fell = np.equal(results.endings, "defeat")[results.ending] if self.side == FIRST else results.won
        turns = np.where(fell, results.turns, self.max_turns)
        figures = {"turns_to_defeat": float(turns.mean()), "turns_to_defeat_interval": mean_interval(turns)}
        return results.summary() | {"policy": policy, "opponent": opponent} | figures

    @property
    def cells(self) -> list[list[dict[str, Any]]]:
        """A row for each policy, with a cell for each opponent."""
        return [[self.cell(policy, opponent) for opponent in self.against] for policy in self.policies]

    @property
    def ratings(self) -> dict[str, dict[str, dict[str, Any]]]:
        """Nash averaging of the win rates, for the `policies` and for the `opponents`, by name.

        Each side picks its players at random, in the `share` that its worst case is best with. A player's `rating` is
        the policies' side's win rate when that player meets the other side's mixture. The `rating_interval` counts
        the luck of the games, and takes the shares as given.
        """
        won = np.array([[each.results[policy].won for each in self.against.values()] for policy in self.policies])
        rates = won.mean(-1)
        own, other = nash_mixture(rates), nash_mixture(-rates.T)
        return {
            "policies": _rated(self.policies, own, np.einsum("o,pog->pg", other, won)),
            "opponents": _rated(list(self.against), other, np.einsum("p,pog->og", own, won)),
        }

    def summary(self) -> dict[str, Any]:
        """Everything but the single games, as JSON data."""
        return {
            "game": self.game["name"],
            "rules": self.game["rules"],
            "seed": self.seed,
            "games": self.games,
            "policies": self.policies,
            "opponents": list(self.against),
            "cells": self.cells,
            "ratings": self.ratings,
            "differences": {opponent: comparison.differences for opponent, comparison in self.against.items()},
        }

    def _labels(self) -> dict[str, str]:
        return {
            "win_rate": f"the {self.players[self.side]}'s win rate",
            "turns_to_defeat": f"mean turns to defeat the {self.players[FIRST]} ({self.max_turns} if never)",
        }

    def table(self) -> str:
        lines = [f"The same {self.games:,} {self.game['name']} games for each pair (seed {self.seed}), 95% intervals"]
        header, cells = [f"{self.players[self.side]} \\ {self.players[1 - self.side]}", *self.against], self.cells
        for metric, label in self._labels().items():
            rows = [[row[0]["policy"], *(_text(cell, metric, " ") for cell in row)] for row in cells]
            lines += ["", label.capitalize(), *aligned([header, *rows])]
        lines += ["", f"Nash-averaged rating: {self._labels()['win_rate']} against the other side's best mixture"]
        rows = [["", "rating", "share of its side's mixture"]]
        for side, rated in zip((self.side, 1 - self.side), self.ratings.values(), strict=True):
            for name, row in rated.items():
                rows.append([f"{self.players[side]} {name}", _text(row, "rating", " "), f"{row['share']:.0%}"])
        lines += aligned(rows)
        notes = training_notes([row[0] for row in cells])
        return "\n".join([*lines, "", *notes] if notes else lines)

    def __str__(self) -> str:
        return self.table()

    def plot(self, path: str | Path | None = None, overwrite: bool = False) -> Any:
        """A matplotlib figure with a heat map of each table, which is also saved if there is a path."""
        from matplotlib.figure import Figure  # slow to import, and most comparisons draw nothing

        cells = self.cells
        policies, opponents = list(map(printable, self.policies)), list(map(printable, self.against))
        size = max(3.5 + 1.4 * len(self.against), 6), 3 + 1.2 * len(cells)
        figure = Figure(size, 110, layout="constrained")
        figure.suptitle(f"{self.games:,} {self.game['name']} games a pair, with 95% intervals")
        ranges = {"win_rate": (0, 1), "turns_to_defeat": (0, self.max_turns)}
        for axes, (metric, label) in zip(figure.subplots(2), self._labels().items(), strict=True):
            values = [[cell[metric] for cell in row] for row in cells]
            image = axes.imshow(values, "viridis", aspect="auto", vmin=ranges[metric][0], vmax=ranges[metric][1])
            for row, column in np.ndindex(len(cells), len(self.against)):
                colour = "black" if image.norm(values[row][column]) > 0.55 else "white"
                text = _text(cells[row][column], metric, "\n")
                axes.text(column, row, text, color=colour, size=8, ha="center", va="center")
            axes.set_xticks(range(len(opponents)), opponents, parse_math=False, rotation=20, ha="right")
            axes.set_yticks(range(len(policies)), policies, parse_math=False)
            axes.set(title=label, xlabel=self.players[1 - self.side], ylabel=self.players[self.side])
        return save_figure(figure, path, overwrite)


def _rated(
    names: list[str], shares: Float[np.ndarray, " players"], wins: Float[np.ndarray, "players games"]
) -> dict[str, dict[str, Any]]:
    return {
        name: {"rating": float(own.mean()), "rating_interval": mean_interval(own), "share": float(share)}
        for name, share, own in zip(names, shares, wins, strict=True)
    }


def _text(cell: dict[str, Any], metric: str, gap: str) -> str:
    figure, interval = figure_cells(cell, metric, METRICS[metric])
    return f"{figure}{gap}({interval.replace('%', '')})"


def cross_table(
    game: Game,
    policies: Mapping[str, Policy | Act],
    opponents: Mapping[str, Policy | Act],
    games: int = 8192,
    seed: int = 0,
    *,
    progress: Callable[[int], object] | None = None,
) -> CrossTable:
    """Plays games 0 to `games - 1` of a seed with each policy of `game`'s side against each one of the other.

    Args:
        progress: called with the number of games in each chunk, as it ends.
    """
    if game.two_player is None:
        raise UserError(f"the {game.name} game has one player, so it takes no opponents")
    if not all(isinstance(players, Mapping) and players for players in (policies, opponents)):
        raise UserError("a table needs policies and opponents, each in a dict by name")
    check_players(game, policies, games)
    bound = {name: game.against(opponent) for name, opponent in opponents.items()}
    against = {name: play_each(each, policies, games, seed, progress) for name, each in bound.items()}
    players, side = game.two_player.players, game.side
    return CrossTable(describe_game(game), int(seed), int(games), players, side, game.max_turns, against)
