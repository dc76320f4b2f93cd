"""The commands that play games: `rollout`, `compare`, `generate-data`, `play`, `explain` and `ui`."""

import time
from typing import Any

from mousehive.api.data import record
from mousehive.api.evaluation import compare, explain
from mousehive.api.playback import about_text, play
from mousehive.cli.terminal import TERMINAL, check_devices, output_file, progress_bar
from mousehive.loading.names import BUILT_IN
from mousehive.loading.policies import game_and_policies, game_and_policy
from mousehive.options import (
    CompareOptions,
    ExplainOptions,
    GenerateDataOptions,
    PlayOptions,
    RolloutOptions,
    UiOptions,
)
from mousehive_core.files import refuse_existing
from policy_jax import rollout
from policy_jax.evaluation.compare import PLOT_SUFFIXES
from policy_jax.evaluation.explanation import EXPLANATION_SUFFIXES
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


def command_play(options: PlayOptions) -> dict[str, Any]:
    if options.gif:
        refuse_existing(options.gif, options.overwrite)
    game, policy = game_and_policy(options)

    def print_turn(text: str) -> None:
        print(text, end="\n\n", flush=True)
        time.sleep(1 / options.fps if options.fps else 0)

    on_turn = None if options.gif or options.window else print_turn
    if on_turn and (about := about_text(game)):
        print(about, end="\n\n")
    playback = play(game, policy, seed=options.seed, index=options.index, on_turn=on_turn)
    print(playback.result_text())
    if options.gif:
        playback.save(options.gif, options.fps, options.overwrite)
        print(f"Saved {options.gif}")
    if options.window:
        playback.show(options.fps)
    return playback.summary()


def command_explain(options: ExplainOptions) -> dict[str, Any]:
    out = output_file(options.out, EXPLANATION_SUFFIXES, options.overwrite)
    if options.policy is None:
        options = options.model_copy(update={"policy": BUILT_IN + "transformer"})
    game, policy = game_and_policy(options)
    explanation = explain(game, policy, seed=options.seed, index=options.index, turn=options.turn, top=options.top)
    print(explanation)
    if out:
        explanation.save(out, options.overwrite)
        print(f"\nSaved {out}")
    return explanation.to_dict()


def command_ui(options: UiOptions) -> dict[str, Any]:
    from mousehive.api.ui.catalogue import Catalogue
    from mousehive.web.page import Page

    page = Page(Catalogue(options), options)
    page.wait()
    return {"address": page.address}
