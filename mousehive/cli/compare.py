"""`mousehive compare`."""

from typing import Any

from mousehive.api.comparison import compare
from mousehive.cli.terminal import TERMINAL, check_devices, output_file
from mousehive.loading.policies import game_and_policies
from mousehive.options import CompareOptions
from policy_jax.evaluation.compare import check_plot_path


def run(options: CompareOptions) -> dict[str, Any]:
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
