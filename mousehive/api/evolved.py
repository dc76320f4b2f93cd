"""What every target's search shares: how it is run, how it is judged on held-out games, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float, PyTree

from mousehive.api.callbacks import Callbacks
from mousehive.options.evolution import EvolveOptions
from policy_jax import Game, Policy, hosts
from policy_jax.evaluation.statistics import Interval, mean_interval, paired_scores, paired_wins, wilson_interval
from policy_jax.evolution import plots
from policy_jax.evolution.engine import Evolved, Search, run_search
from policy_jax.game import levels_of

CHECKPOINT_FILE, WIN_RATE = "checkpoint.npz", "win rate"


@dataclass(frozen=True, eq=False)
class Evolution:
    """A finished search.

    Attributes:
        game, policy: ready for `rollout`. The evolved weights are the policy's or, if they are the swarm's, the game's.
        best: those weights: a list or, for a network, its parameters. For `maze`, the mazes, which `game` plays.
        history: each generation's best and mean fitness.
        label: what the fitness measures.
        report: how the defaults and the evolved weights did on held-out games, as `evolve --json` prints it.
        other: with `coevolve`, the other side's result.
    """

    game: Game
    policy: Policy = field(repr=False)
    best: list | PyTree = field(repr=False)
    history: Float[np.ndarray, "generations 2"] = field(repr=False)
    label: str
    report: dict[str, Any] = field(repr=False)
    other: "Evolution | None" = None


def run_saved(search: Search, options: EvolveOptions, identity: Callable[[], dict], callbacks: Callbacks) -> Evolved:
    """An identity takes a moment to work out, so only a search that is saved has one."""
    checkpoint = options.out and options.out / CHECKPOINT_FILE
    return run_search(search, options.seed, checkpoint, identity() if checkpoint else None, callbacks.on_generation)


def _interval(scores: np.ndarray, label: str) -> Interval | None:
    return wilson_interval(int(scores.sum()), len(scores)) if label == WIN_RATE else mean_interval(scores)


def held_out_report(
    options: EvolveOptions,
    game: Game,
    result: Evolved,
    label: str,
    maximise: bool,
    default: np.ndarray,
    evolved: np.ndarray,
) -> dict[str, Any]:
    """Compares two contenders' scores on the same held-out games, and plots that beside the history."""
    paired: Callable = paired_wins if label == WIN_RATE else paired_scores
    improvement = paired(evolved, default) if maximise else paired(default, evolved)
    rivals = options.rivals if options.coevolve else 1
    report: dict[str, Any] = {
        "target": options.target,
        "algorithm": options.algorithm,
        "games": len(result.history) * options.population * options.games * rivals,
        "held_out_games": len(default),
        "improvement": improvement.mean,
        "improvement_interval": improvement.interval,
        "gain": float(improvement.mean / default.mean()) if default.mean() else None,
        "history": result.history.tolist(),
        "converged": result.converged,
        "stopped": result.stopped,
        "seconds": result.seconds,
        "compile_seconds": result.compile_seconds,
    }
    if levels_of(game):  # only the games are held out: a search plays all of a list's mazes
        report["games_on_training_mazes"] = len(default)
    bars = {}
    for name, scores in ("default", default), ("evolved", evolved):
        mean = float(scores.mean())
        interval = _interval(scores, label)
        report |= {f"{name}_fitness": mean, f"{name}_interval": interval}
        low, high = interval or (mean, mean)
        bars[name] = mean, min(low, mean), max(high, mean)  # rounding can put an end just past a mean of 0 or 1
    if options.out and hosts.is_first():
        plots.plot_history(options.out / "ga_evolution.png", result.history, label, bars)
    return report
