"""`mousehive evolve`."""

import secrets
import time
from pathlib import Path
from typing import Any

import numpy as np

from mousehive.api.evolution import run_evolution
from mousehive.api.evolved import Evolution
from mousehive.cli.terminal import TERMINAL
from mousehive.options.evolution import MAZE, EvolveOptions
from policy_jax import hosts
from policy_jax.evaluation.results import interval_text

HELD_OUT = """\
{label}, on {held_out_games:,} held-out games{against}:
  default  {default_fitness:.3f}  (95% interval {intervals[0]})
  evolved  {evolved_fitness:.3f}  (95% interval {intervals[1]})
  better by {improvement:.3f} ({improvement_interval[0]:.3f} to {improvement_interval[1]:.3f}){share}"""
TIMES = "Evolved for {seconds:.1f} s, after {compile_seconds:.1f} s of compiling"
SWEEP = "Best of the grid: {best}, {fitness:.3f} on evolution's games, {held_out:.3f} held out"
REGRET = """\
Regret is the planner's win rate minus that of {policy}. On the first mazes it was {starting_regret:.1%}.
The finalists, on {held_out_games:,} held-out games each, with 95% intervals:"""
FINALIST = (
    "  policy {policy_win_rate:6.1%}   planner {planner_win_rate:6.1%}   "
    "regret {regret:6.1%} ({regret_interval[0]:.1%} to {regret_interval[1]:.1%})"
)


def _new_folder(target: str) -> Path:
    # The random part keeps apart runs that start in one second, on any host.
    name = f"{target}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
    return Path("runs", str(hosts.from_first(np.array(name))))


def _print_side(result: Evolution) -> None:
    report = result.report
    if "names" in report:
        weights = zip(report["names"], result.best, strict=True)
        print("Best weights: " + ", ".join(f"{name} {value}" for name, value in weights))
    share = f", a gain of {report['gain']:.1%}" if report["gain"] else ""
    against = f" against {report['opponent']}" if report.get("opponent") else ""
    intervals = [interval_text(report[f"{name}_interval"], ".3f") for name in ("default", "evolved")]
    print(HELD_OUT.format(**report, label=result.label.capitalize(), share=share, against=against, intervals=intervals))
    if "games_on_training_mazes" in report:
        print("  Those games were new, but every one was on a maze that evolution had played.")


def _print_weights(result: Evolution) -> None:
    report = result.report
    _print_side(result)
    if result.other:
        print("The other side:")
        _print_side(result.other)
    print(TIMES.format(**report))
    if report["stopped"]:
        print(f"Stopped after {len(result.history):,} generations, since evolution {report['stopped']}")
    if "sweep" in report:
        print(SWEEP.format(**report["sweep"]))


def _print_mazes(report: dict[str, Any]) -> None:
    print(REGRET.format(**report))
    for maze in report["mazes"]:
        print(f"  {maze['name'] or 'dropped':8}" + FINALIST.format(**maze))
    if not any(maze["confirmed"] for maze in report["mazes"]):
        print("No maze had a clear regret, so none was kept. More generations or held-out games may find one.")
    print(TIMES.format(**report))


def command_evolve(options: EvolveOptions) -> dict[str, Any]:
    folder = options.out or _new_folder(options.target)
    result = run_evolution(options.model_copy(update={"out": folder}), TERMINAL)
    if options.target == MAZE:
        _print_mazes(result.report)
    else:
        _print_weights(result)
    print(f"Saved in {folder}")
    return result.report | {"out": str(folder)}
