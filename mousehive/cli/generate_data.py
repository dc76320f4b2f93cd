"""`mousehive generate-data`."""

from typing import Any

from mousehive.api.data import record
from mousehive.cli.terminal import TERMINAL
from mousehive.loading.policies import game_and_policy
from mousehive.options import GenerateDataOptions


def run(options: GenerateDataOptions) -> dict[str, Any]:
    game, policy = game_and_policy(options)
    data = record(options, game, policy, TERMINAL)
    print(f"{data.samples:,} samples from {data.games:,} games, of which {data.wins:,} were won")
    if data.skipped:
        print(f"Left out {data.skipped:,} actions that the decoder cannot emit")
    print(f"Saved in {options.out}")
    report = {name: getattr(data, name) for name in ("games", "wins", "samples", "skipped", "seconds")}
    return report | {"shards": len(data.dataset.shards), "out": str(options.out)}
