"""What `evolve --target maze` prints."""

from typing import Any

HEADING = """\
Regret is the planner's win rate minus that of {policy}. On the first mazes it was {starting_regret:.1%}.
The finalists, on {held_out_games:,} held-out games each, with 95% intervals:"""
FINALIST = (
    "  policy {policy_win_rate:6.1%}   planner {planner_win_rate:6.1%}   "
    "regret {regret:6.1%} ({regret_interval[0]:.1%} to {regret_interval[1]:.1%})"
)
TIMES = "Searched for {seconds:.1f} s, after {compile_seconds:.1f} s of compiling"


def print_mazes(report: dict[str, Any]) -> None:
    print(HEADING.format(**report))
    for maze in report["mazes"]:
        print(f"  {maze['name'] or 'dropped':8}" + FINALIST.format(**maze))
    if not any(maze["confirmed"] for maze in report["mazes"]):
        print("No maze had a clear regret, so none was kept. More generations or held-out games may find one.")
    print(TIMES.format(**report))
