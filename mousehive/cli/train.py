"""`mousehive train`."""

from typing import Any

from mousehive.api.runs import Run, Runs
from mousehive.api.training import run_training
from mousehive.cli.terminal import TERMINAL
from mousehive.loading.names import rollout_command
from mousehive.options import TrainOptions
from mousehive_core.battle import CUSTOM_GAME


def _report(run: Run) -> dict[str, Any]:
    facts = {"best": run.best, "weights": run.model.weight_count, "out": str(run.out), "history": run.history}
    if run.validation_mazes:
        facts["validation_mazes"] = run.validation_mazes
    if run.other_side:
        facts["other_side"] = _report(run.other_side)
    return run.history[-1] | facts


def _print_best(run: Run, name: str) -> None:
    last = run.history[-1]
    if run.best and run.best["step"] != last["step"]:
        weights = f"the weights of step {run.best['step']}" if run.best["step"] else "its starting weights"
        print(f"{name} plays {weights}, which won {run.best['win_rate']:.1%} in validation.")


def _next_step(run: Run, which: str) -> str:
    assert run.out is not None
    if run.model.spec.game["name"] == CUSTOM_GAME:  # which has no rollouts
        return f"Export {which} as a .tflite or .onnx file, for mousehive-pi serve."
    return f"Play {which} with: {rollout_command(run.out)}"


def _print_means(runs: Runs) -> None:
    print(f"Means over {len(runs)} seeds:")
    for metric in runs.metrics:
        interval = runs.interval(metric)
        spread = f"  (95% interval {interval[0]:.4g} to {interval[1]:.4g})" if interval else ""
        print(f"  {metric:<20} {runs.mean(metric):.4g}{spread}")


def command_train(options: TrainOptions) -> dict[str, Any]:
    if options.watch:
        from mousehive.api.watching import watch  # needs torch, which plain training does not

        return watch(options, TERMINAL)
    assert options.out is not None
    result = run_training(options, TERMINAL)
    if isinstance(result, Run) and result.other_side:
        for side in result, result.other_side:
            assert side.out is not None
            print(f"Saved one side in {side.out}. Play it with: {rollout_command(side.out)}")
        return _report(result)
    if isinstance(result, Run):
        _print_best(result, "The run")
        print(f"Saved in {options.out}. {_next_step(result, 'it')}")
        return _report(result)
    _print_means(result)
    for one in result:
        _print_best(one, f"Seed {one.seed}")
    print(f"Saved in {options.out}. {_next_step(result[0], 'the first')}")
    return result.summary() | {"out": str(options.out), "runs": [_report(one) | {"seed": one.seed} for one in result]}
