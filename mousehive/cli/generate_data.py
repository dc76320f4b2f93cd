"""`mousehive generate-data`."""

import time
from typing import Any

from mousehive.cli.terminal import progress_bar
from mousehive.loading.policies import game_and_policy
from mousehive.options import GenerateDataOptions
from policy_jax.data.datasets import MANIFEST
from policy_jax.data.recording import generate
from policy_jax.resuming import Layout, claimed

LAYOUT = Layout(MANIFEST, progress="shard-*")


def run(options: GenerateDataOptions) -> dict[str, Any]:
    assert options.out is not None
    game, policy = game_and_policy(options)
    began = time.perf_counter()
    with claimed(options.out, LAYOUT, options.resume), progress_bar("Playing", options.games) as advance:
        dataset = generate(
            game, policy, options.out, options.games, options.seed, options.actions, options.winning_only, advance
        )
    report = {name: dataset.total(name) for name in ("games", "wins", "samples", "skipped")}
    print("{samples:,} samples from {games:,} games, of which {wins:,} were won".format(**report))
    if report["skipped"]:
        print(f"Left out {report['skipped']:,} actions that the decoder cannot emit")
    print(f"Saved in {options.out}")
    return report | {"shards": len(dataset.shards), "out": str(options.out), "seconds": time.perf_counter() - began}
