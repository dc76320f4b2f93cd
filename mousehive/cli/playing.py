"""`mousehive rollout`, `compare` and `generate-data`, which play many games."""

from typing import Any

from mousehive.api.comparison import compare
from mousehive.api.data import record
from mousehive.cli.terminal import TERMINAL, check_devices, output_file, progress_bar
from mousehive.loading.policies import game_and_policies, game_and_policy
from mousehive.options import CompareOptions, GenerateDataOptions, RolloutOptions
from policy_jax import rollout
from policy_jax.evaluation.compare import check_plot_path
from policy_jax.evaluation.results import check_results_path

REPORT = """\
{games:,} {game} games played{against} by {policy}, which reads {reads} (seed {seed})
  win rate    {win_rate:.1%}  (95% interval {win_rate_interval[0]:.1%} to {win_rate_interval[1]:.1%})
  mean score  {mean_score:,.2f}  (95% interval {mean_score_interval[0]:,.2f} to {mean_score_interval[1]:,.2f})
  endings     {ending_list}
  speed       {games_per_second:,.0f} games/s, {turns_per_second:,.0f} turns/s, {seconds:.2f} s in all
  compiling   {compile_seconds:.1f} s
  device      {device}"""
KIND_ROW = (
    "  {name}  {games:>9,}  {win_rate:>8.1%}  {win_rate_interval[0]:>6.1%} to {win_rate_interval[1]:>6.1%}"
    "  {mean_score:>10,.2f}  {mean_score_interval[0]:>9,.2f} to {mean_score_interval[1]:>9,.2f}"
)


def _kind_table(by_kind: dict[str, dict[str, Any]]) -> str:
    width = max(map(len, by_kind))
    heading = f"  {'':{width}}      games  win rate  {'95% interval':>16}  mean score  {'95% interval':>22}"
    return "\n".join([heading, *(KIND_ROW.format(name=name.ljust(width), **row) for name, row in by_kind.items())])


def command_rollout(options: RolloutOptions) -> dict[str, Any]:
    out = output_file(options.out, check_results_path, options.overwrite)
    game, policy = game_and_policy(options)
    check_devices([policy], options.cluster)
    with progress_bar("Playing", options.batch) as advance:
        results = rollout(game, policy, options.batch, options.seed, progress=advance)
    summary = results.summary()
    endings = ", ".join(f"{name} {count:,}" for name, count in summary["endings"].items())
    reads = "the full state" if results.sees == "state" else "only the observation"
    against = f" against {results.opponent}" if results.opponent else ""
    print(REPORT.format(**summary, ending_list=endings, reads=reads, against=against))
    if results.transfer:
        print(f"  transfer    {'; '.join(results.transfer)}")
    if "by_kind" in summary:
        print(f"\n{_kind_table(summary['by_kind'])}")
    if out:
        results.save(out, options.overwrite)
        print(f"Saved {out}")
    return summary


def command_compare(options: CompareOptions) -> dict[str, Any]:
    plot = output_file(options.plot, check_plot_path, options.overwrite)
    game, policies = game_and_policies(options)
    check_devices(policies.values(), options.cluster)
    opponents = options.opponent_names if len(options.opponent_names) > 1 else None
    report = compare(game, policies, options.batch, options.seed, opponents=opponents, callbacks=TERMINAL)
    print(report)
    if plot:
        report.plot(plot, options.overwrite)
        print(f"Saved {plot}")
    return report.summary()


def command_generate_data(options: GenerateDataOptions) -> dict[str, Any]:
    game, policy = game_and_policy(options)
    data = record(options, game, policy, TERMINAL)
    print(f"{data.samples:,} samples from {data.games:,} games, of which {data.wins:,} were won")
    if data.skipped:
        print(f"Left out {data.skipped:,} actions that the decoder cannot emit")
    print(f"Saved in {options.out}")
    report = {name: getattr(data, name) for name in ("games", "wins", "samples", "skipped", "seconds")}
    return report | {"shards": len(data.dataset.shards), "out": str(options.out)}
