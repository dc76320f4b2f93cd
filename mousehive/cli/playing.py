"""`mousehive rollout`, `compare` and `generate-data`, which play many games."""

from typing import Any

from mousehive.api.comparison import compare
from mousehive.api.data import record
from mousehive.cli.terminal import TERMINAL, check_devices, output_file, progress_bar
from mousehive.loading.policies import game_and_policies, game_and_policy
from mousehive.options import CompareOptions, GenerateDataOptions, RolloutOptions
from policy_jax import rollout
from policy_jax.evaluation.compare import PLOT_SUFFIXES
from policy_jax.evaluation.results import RESULTS_SUFFIXES


def command_rollout(options: RolloutOptions) -> dict[str, Any]:
    out = output_file(options.out, RESULTS_SUFFIXES, options.overwrite)
    game, policy = game_and_policy(options)
    check_devices([policy], options.cluster)
    with progress_bar("Playing", options.batch) as advance:
        results = rollout(game, policy, options.batch, options.seed, progress=advance)
    print(results)
    if out:
        results.save(out, options.overwrite)
        print(f"Saved {out}")
    return results.summary()


def command_compare(options: CompareOptions) -> dict[str, Any]:
    plot = output_file(options.plot, PLOT_SUFFIXES, options.overwrite)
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
