"""`mousehive evolve`."""

import secrets
import tempfile
import time
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mousehive.loading.policies import game_from
from mousehive.loading.saved_weights import RESULT_FILE, save_result
from mousehive.options import EvolveOptions
from mousehive.table import make_game
from mousehive.targets import TARGETS
from mousehive_core.commands import refuse_unused
from mousehive_core.errors import UserError
from policy_jax import EvolutionSettings, Game, Purpose, evolve, hosts, rollout
from policy_jax.entry import Target
from policy_jax.evaluation.results import mean_interval
from policy_jax.evolution import plots
from policy_jax.evolution.engine import Evolved
from policy_jax.evolution.fitness import GameFitness, NetworkFitness
from policy_jax.game import describe_game
from policy_jax.randomness import root_key
from policy_jax.resuming import Layout, claimed, lock_name

CHECKPOINT_FILE = "checkpoint.npz"
LAYOUT = Layout(CHECKPOINT_FILE, progress=CHECKPOINT_FILE, preparations=(lock_name(CHECKPOINT_FILE),))
NETWORK_SETTINGS = {
    "algorithm": "openai-es",
    "population": 32,
    "games": 128,
    "sigma": 0.01,
    "learning_rate": 0.001,
    "fresh_games": True,
}


def print_generation(generation: int, best: float, mean: float) -> None:
    print(f"generation {generation + 1:3}   best {best:8.3f}   mean {mean:8.3f}", flush=True)


def search_settings(options: EvolveOptions) -> EvolutionSettings:
    return EvolutionSettings(**options.model_dump(include=set(EvolutionSettings.model_fields)))


def _games_played(options: EvolveOptions, result: Evolved) -> int:
    return len(result.history) * options.population * options.games


def compare(
    folder: Path, result: Evolved, label: str, maximise: bool, default: np.ndarray, evolved: np.ndarray
) -> dict[str, Any]:
    """Prints and plots two contenders' scores on the same held-out games."""
    held_out = {name: (float(s.mean()), *mean_interval(s)) for name, s in (("default", default), ("evolved", evolved))}
    change = (evolved.astype(float) - default) * (1 if maximise else -1)
    low, high = mean_interval(change)
    print(f"{label.capitalize()}, on {len(default):,} held-out games:")
    for name, figures in held_out.items():
        print("  {}  {:.3f}  (95% interval {:.3f} to {:.3f})".format(name, *figures))
    gain = float(change.mean() / default.mean()) if default.mean() else None
    print(f"  better by {change.mean():.3f} ({low:.3f} to {high:.3f})" + (f", a gain of {gain:.1%}" if gain else ""))
    print(f"Searched for {result.seconds:.1f} s, after {result.compile_seconds:.1f} s of compiling")
    if result.stopped:
        print(f"Stopped after {len(result.history):,} generations, since the search {result.stopped}")
    if hosts.is_first():
        plots.plot_history(folder / "ga_evolution.png", result.history, label, held_out)
    return {
        "default_fitness": held_out["default"][0],
        "default_interval": held_out["default"][1:],
        "evolved_fitness": held_out["evolved"][0],
        "evolved_interval": held_out["evolved"][1:],
        "gain": gain,
        "improvement_interval": (low, high),
        "held_out_games": len(default),
        "history": result.history.tolist(),
        "converged": result.converged,
        "stopped": result.stopped,
        "seconds": result.seconds,
        "compile_seconds": result.compile_seconds,
    }


def _sweep(
    options: EvolveOptions, target: Target, fitness: GameFitness, bounds: np.ndarray
) -> tuple[dict, np.ndarray, list]:
    """The fitness at every point of a grid, on the search's first games, and the best of those points."""
    axes = dict(zip(target.names, np.linspace(bounds[:, 0], bounds[:, 1], options.landscape or 1).T, strict=True))
    grid = np.stack(np.meshgrid(*axes.values(), indexing="ij"), -1).astype(np.float32)
    points = grid.reshape(-1, len(axes))
    costs = fitness(points, jax.random.fold_in(root_key(options.seed, Purpose.TUNING), 0))
    return axes, costs.reshape(grid.shape[:-1]), target.tidy(points[costs.argmin()])


def _evolve_weights(options: EvolveOptions, target: Target, folder: Path) -> dict[str, Any]:
    game: Game = game_from(options, make_game(target.game))
    if game.name != target.game:
        raise UserError(f"the target '{options.target}' belongs to the {target.game} game, not to {game.name}")
    if options.depth is not None and "depth" not in target.policy_settings:
        raise UserError(f"the target '{options.target}' has no search depth")
    bounds = np.array(options.bounds or target.bounds, np.float32)
    if len(bounds) != len(target.names):
        raise UserError(f"bounds need a pair for each of {', '.join(target.names)}, but there are {len(bounds)}")
    settings = options.model_dump(include={"depth"}, exclude_none=True)
    for extreme in bounds.T:
        target.setup(game, target.tidy(extreme), **settings)  # refuses weights that the game cannot use
    default = list(target.default(game))
    fitness = target.fitness(*target.setup(game, default, **settings), options.games)

    result = evolve(
        fitness,
        np.array(default, np.float32),
        search_settings(options),
        lower=bounds[:, 0],
        upper=bounds[:, 1],
        maximise=target.maximise,
        seed=options.seed,
        checkpoint=folder / CHECKPOINT_FILE,
        identity={"target": options.target, "games": options.games, "game": describe_game(game), **settings},
        on_generation=print_generation,
    )
    best = target.tidy(result.best)
    print("Best weights: " + ", ".join(f"{name} {value}" for name, value in zip(target.names, best, strict=True)))

    report: dict[str, Any] = {
        "games": _games_played(options, result),
        "best": best,
        "names": target.names,
        "live_share": fitness.live_steps / max(fitness.lane_steps, 1),
    }
    contenders = {"default": default, "evolved": best}
    if options.landscape:
        axes, costs, contenders["best of the sweep"] = _sweep(options, target, fitness, bounds)
        if hosts.is_first():
            plots.plot_landscape(folder / "landscape.png", axes, costs, target.label, contenders)

    judge, games = replace(fitness, games=options.held_out), root_key(options.seed, Purpose.EVALUATION)
    held_out = judge.each_game(np.array(list(contenders.values()), np.float32), games)
    report |= compare(folder, result, target.label, target.maximise, held_out[0], held_out[1])
    if options.landscape:
        report["sweep"] = {
            "best": contenders["best of the sweep"],
            "fitness": costs.min(),
            "held_out": held_out[2].mean(),
        }
        print(
            "Best of the sweep: {best}, {fitness:.3f} in the search, {held_out:.3f} held out".format(**report["sweep"])
        )
    if hosts.is_first():
        save_result(folder / RESULT_FILE, options.target, game, settings, report)
    return report


def _evolve_network(options: EvolveOptions, folder: Path) -> dict[str, Any]:
    # Flax and Orbax take seconds to import.
    from mousehive.loading.models import starting_point
    from policy_jax.nn.checkpoints import save_model, write

    game, model = starting_point(options, options.start, options.model)
    policy, tables = model.policy(game, precision=options.precision), {"tables": model.variables["tables"]}
    start = model.variables["params"]
    identity = options.model_dump(include={"target", "games", "precision"}) | {"game": describe_game(game)}
    result = evolve(
        NetworkFitness(game, policy, options.games, lambda params: {"params": params, **tables}),
        start,
        search_settings(options),
        seed=options.seed,
        checkpoint=folder / CHECKPOINT_FILE,
        identity=identity,
        on_generation=print_generation,
    )
    evolved = replace(model, variables={"params": jax.device_get(result.best), **tables})
    saved = folder / "checkpoints" / str(len(result.history))
    if hosts.any_host(hosts.is_first() and not saved.exists()):
        if hosts.is_first():
            save_model(evolved, saved)
        else:  # Orbax waits for every host, though the first has all the weights
            with tempfile.TemporaryDirectory() as unused:
                write(Path(unused, saved.name), evolved)
    won = (rollout(game, one.policy(game), options.held_out, options.seed).won for one in (model, evolved))
    return {
        "games": _games_played(options, result),
        "best": str(saved),
        **compare(folder, result, "win rate", True, *won),
    }


def _check_search_used(options: EvolveOptions, given: Collection[str]) -> None:
    algorithm = f"on the algorithm {options.algorithm}"
    if options.algorithm != "ga":
        refuse_unused(given, ["elites", "tournament", "mutation_rate", "mutation_sd"], algorithm)
    if options.algorithm != "openai-es":
        refuse_unused(given, ["learning_rate"], algorithm)
    if options.algorithm in ("ga", "random") and options.target != "network":
        refuse_unused(given, ["sigma"], f"{algorithm}, which draws weights evenly within their bounds")


def _new_folder(target: str) -> Path:
    # The random part keeps apart runs that start in one second, on any host.
    name = f"{target}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
    return Path("runs", str(hosts.from_first(np.array(name))))


def run(options: EvolveOptions) -> dict[str, Any]:
    target, given = TARGETS.get(options.target), options.model_dump(exclude_unset=True)
    options = EvolveOptions(**(target.settings if target else NETWORK_SETTINGS) | given)
    folder = options.out or _new_folder(options.target)
    with ExitStack() as held:
        with hosts.first_host_first():
            if hosts.is_first():
                held.enter_context(claimed(folder, LAYOUT, options.resume))
                if not (folder / CHECKPOINT_FILE).exists():  # a checkpoint refuses all but its own settings
                    _check_search_used(options, given)
        report = _evolve_weights(options, target, folder) if target else _evolve_network(options, folder)
    print(f"Saved in {folder}")
    return {"target": options.target, "algorithm": options.algorithm, "out": str(folder), **report}
