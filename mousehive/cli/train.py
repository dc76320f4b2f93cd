"""`mousehive train` and `mousehive plot`."""

from typing import Any

from mousehive.api.curves import Curves, plot
from mousehive.api.runs import Run, Runs
from mousehive.api.training import run_training
from mousehive.cli.terminal import TERMINAL, output_file
from mousehive.loading.names import rollout_command
from mousehive.options import PlotOptions, TrainOptions
from mousehive_core.battle import CUSTOM_GAME
from mousehive_core.errors import UserError
from mousehive_core.files import printable, refuse_existing
from policy_jax.evaluation.compare import PLOT_SUFFIXES
from policy_jax.evaluation.results import aligned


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


def _print_last_points(curves: Curves) -> None:
    last = {(point["metric"], point["curve"]): point for point in curves.points}
    lines = [["at the last evaluation", "metric", "seeds", "mean", "95% interval"]]
    for (metric, name), point in last.items():
        interval = "" if point["low"] is None else f"{point['low']:.4g} to {point['high']:.4g}"
        lines.append([printable(name), metric, str(point["seeds"]), f"{point['mean']:.4g}", interval])
    print("\n".join(aligned(lines)))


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
    if options.sweep:
        _print_last_points(plot(result))
    else:
        _print_means(result)
        for one in result:
            _print_best(one, f"Seed {one.seed}")
    print(f"Saved in {options.out}. {_next_step(result[0], 'the first')}")
    reports = [_report(one) | one.combination | {"seed": one.seed} for one in result]
    return result.summary() | {"out": str(options.out), "runs": reports}


def command_plot(options: PlotOptions) -> dict[str, Any]:
    output_file(options.out, PLOT_SUFFIXES, options.overwrite)
    if options.csv:
        refuse_existing(options.csv, options.overwrite)
        if options.csv.suffix.lower() != ".csv":
            raise UserError(f"--csv takes a name that ends in .csv, not {options.csv}")
    runs = options.runs[0] if len(options.runs) == 1 else {str(folder): folder for folder in options.runs}
    curves = plot(runs, options.out, metrics=options.metrics, x=options.x, overwrite=options.overwrite)
    if options.csv:
        curves.write_csv(options.csv, options.overwrite)
    _print_last_points(curves)
    saved = " and ".join(str(path) for path in (options.out, options.csv) if path)
    print(f"Saved {saved}." if saved else "Add --out curves.png to draw the curves.")
    return {"points": curves.points, "rows": curves.rows}
