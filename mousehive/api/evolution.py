"""`mousehive.evolve`."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Float, PyTree

import policy_jax
from mousehive.api.arguments import Config, config_keys, given, read_options, resuming, take_game, user_errors
from mousehive.api.callbacks import SILENT, Callbacks
from mousehive.loading.policies import evolved_player, game_from
from mousehive.loading.saved_weights import RESULT_FILE, save_result
from mousehive.options.evolution import EvolveOptions, unused_search_keys
from mousehive.table import choose, make_game
from mousehive.targets import TARGETS
from mousehive_core.commands import refuse_unused
from mousehive_core.errors import UserError
from policy_jax import EvolutionSettings, Game, Policy, Purpose, hosts, rollout
from policy_jax.entry import Target
from policy_jax.evaluation.results import mean_interval, wilson_interval
from policy_jax.evaluation.statistics import Interval, paired_scores, paired_wins
from policy_jax.evolution import checkpoints, plots
from policy_jax.evolution.engine import Evolved
from policy_jax.evolution.fitness import GameFitness, PopulationFitness
from policy_jax.game import describe_game
from policy_jax.randomness import root_key
from policy_jax.resuming import Layout, claimed, lock_name

if TYPE_CHECKING:  # Flax and Orbax take seconds to import, and only a network needs them
    import flax.linen as nn

    from policy_jax.nn.model import Model

CHECKPOINT_FILE = "checkpoint.npz"
LAYOUT = Layout(CHECKPOINT_FILE, progress=CHECKPOINT_FILE, preparations=(lock_name(CHECKPOINT_FILE),))
WIN_RATE = "win rate"
NETWORK_SETTINGS = {"algorithm": "eggroll", "sigma": 0.03, "learning_rate": 0.001, "fresh_games": True}
WHOLE_NETWORK_SETTINGS = {"population": 32, "games": 128, "sigma": 0.01}  # for the algorithms that copy the weights
NETWORK_GAMES = 4096  # in a generation


@dataclass(frozen=True, eq=False)
class Evolution:
    """A finished search.

    Attributes:
        game, policy: ready for `rollout`. The evolved weights are the policy's or, if they are the swarm's, the game's.
        best: those weights: a list or, for a network, its parameters.
        history: each generation's best and mean fitness.
        label: what the fitness measures.
        report: how the defaults and the evolved weights did on held-out games, as `evolve --json` prints it.
    """

    game: Game
    policy: Policy = field(repr=False)
    best: list | PyTree = field(repr=False)
    history: Float[np.ndarray, "generations 2"] = field(repr=False)
    label: str
    report: dict[str, Any] = field(repr=False)


def evolve(
    config: Config = None,
    *,
    network: "nn.Module | None" = None,
    seed: int | None = None,
    out: str | Path | None = None,
    callbacks: Callbacks = SILENT,
    **changes: Any,
) -> Evolution:
    """Evolves a target's weights, and compares them with the defaults on held-out games.

    Args:
        config: a target's name, a YAML file, or a dict.
        network: any Flax module of `(observations, tokens) -> (logits, values)`. It makes the target `network`.
        out: a folder to save in. If it holds an earlier search, that goes on, unless `resume=False`.
        changes: any of the command's settings, which win over the config's. `game` may be a game object.
    """
    if isinstance(config, str) and config in (*TARGETS, "network"):
        config = {"target": config}
    changes |= given(seed=seed, out=out)
    if network is not None:
        config = {"target": "network"} | config_keys(EvolveOptions, config)
    game, config = take_game(EvolveOptions, config, changes)
    options = read_options(EvolveOptions, config, changes, replaces_model=network is not None)
    if network is not None and options.target != "network":
        raise UserError(f"network has no effect on the target '{options.target}'")
    with user_errors():
        return run_evolution(resuming(options), callbacks, game, network)


def run_evolution(
    options: EvolveOptions, callbacks: Callbacks, game: Game | None = None, network: "nn.Module | None" = None
) -> Evolution:
    """`evolve`, once its settings are read."""
    target = choose("target", {**TARGETS, "network": None}, options.target)
    chosen = options.model_dump(exclude_unset=True)
    options = EvolveOptions(**(target.settings if target else _network_settings(options)) | chosen)
    with ExitStack() as held:
        with hosts.first_host_first():
            if hosts.is_first():
                if options.out:
                    held.enter_context(claimed(options.out, LAYOUT, options.resume))
                # A checkpoint refuses all but its own settings, whether they are used or not.
                if not (options.out and (options.out / CHECKPOINT_FILE).exists()):
                    unused = unused_search_keys(options.algorithm, options.target)
                    refuse_unused(chosen, unused, f"on the algorithm {options.algorithm}, for this target")
        if target:
            return _evolve_weights(options, callbacks, target, game)
        return _evolve_network(options, callbacks, game, network)


def _network_settings(options: EvolveOptions) -> dict[str, Any]:
    """The defaults for a network. Given the population or the games alone, the other makes up `NETWORK_GAMES`."""
    chosen, algorithm = options.model_fields_set, options.algorithm
    if "algorithm" not in chosen:  # a stored search may be from when openai-es was the default
        with hosts.first_host_first():
            stored = hosts.is_first() and options.resume and options.out and options.out / CHECKPOINT_FILE
            is_older = bool(stored and stored.exists() and checkpoints.stored_algorithm(stored) == "openai-es")
        algorithm = "openai-es" if hosts.any_host(is_older) else "eggroll"
    if algorithm != "eggroll":
        return NETWORK_SETTINGS | WHOLE_NETWORK_SETTINGS | {"algorithm": algorithm}
    if "population" in chosen:
        return NETWORK_SETTINGS | {"games": max(NETWORK_GAMES // options.population, 1)}
    games = options.games if "games" in chosen else 1
    return NETWORK_SETTINGS | {"games": games, "population": 2 * max(NETWORK_GAMES // (2 * games), 1)}


def _search(
    options: EvolveOptions, callbacks: Callbacks, fitness: PopulationFitness, start: PyTree, **more: Any
) -> Evolved:
    return policy_jax.evolve(
        fitness,
        start,
        EvolutionSettings(**options.model_dump(include=set(EvolutionSettings.model_fields))),
        seed=options.seed,
        checkpoint=options.out and options.out / CHECKPOINT_FILE,
        on_generation=callbacks.on_generation,
        **more,
    )


def _interval(scores: np.ndarray, label: str) -> Interval:
    return wilson_interval(int(scores.sum()), len(scores)) if label == WIN_RATE else mean_interval(scores)


def _report(
    options: EvolveOptions, result: Evolved, label: str, maximise: bool, default: np.ndarray, evolved: np.ndarray
) -> dict[str, Any]:
    """Compares two contenders' scores on the same held-out games, and plots that beside the history."""
    paired: Callable = paired_wins if label == WIN_RATE else paired_scores
    improvement = paired(evolved, default) if maximise else paired(default, evolved)
    report: dict[str, Any] = {
        "target": options.target,
        "algorithm": options.algorithm,
        "games": len(result.history) * options.population * options.games,
        "held_out_games": len(default),
        "improvement": improvement.mean,
        "improvement_interval": improvement.interval,
        "gain": float(improvement.mean / default.mean()) if default.mean() else None,
        "history": result.history.tolist(),
        "converged": result.converged,
        "stopped": result.stopped,
        "seconds": result.seconds,
        "compile_seconds": result.compile_seconds,
    }
    bars = {}
    for name, scores in ("default", default), ("evolved", evolved):
        mean = float(scores.mean())
        low, high = _interval(scores, label)
        report |= {f"{name}_fitness": mean, f"{name}_interval": (low, high)}
        bars[name] = mean, min(low, mean), max(high, mean)  # rounding can put an end just past a mean of 0 or 1
    if options.out and hosts.is_first():
        plots.plot_history(options.out / "ga_evolution.png", result.history, label, bars)
    return report


def _checked_bounds(options: EvolveOptions, target: Target, game: Game, settings: dict[str, Any]) -> np.ndarray:
    bounds = np.array(options.bounds or target.bounds, np.float32)
    if len(bounds) != len(target.names):
        raise UserError(f"bounds need a pair for each of {', '.join(target.names)}, but there are {len(bounds)}")
    for extreme in bounds.T:
        target.setup(game, target.tidy(extreme), **settings)  # refuses weights that the game cannot use
    return bounds


def _sweep(
    options: EvolveOptions, target: Target, fitness: GameFitness, bounds: np.ndarray, marks: dict[str, list]
) -> dict[str, Any]:
    """Finds the best point of a grid, on the search's first games, and plots the fitness at every point."""
    values = np.linspace(bounds[:, 0], bounds[:, 1], options.landscape or 1).T
    grid = np.stack(np.meshgrid(*values, indexing="ij"), -1).astype(np.float32)
    points = grid.reshape(-1, len(values))
    costs = fitness(points, jax.random.fold_in(root_key(options.seed, Purpose.TUNING), 0))
    best = target.tidy(points[costs.argmin()])
    if options.out and hosts.is_first():
        axes = dict(zip(target.names, values, strict=True))
        marks = marks | {"best of the sweep": best}
        plots.plot_landscape(options.out / "landscape.png", axes, costs.reshape(grid.shape[:-1]), target.label, marks)
    return {"best": best, "fitness": float(costs.min())}


def _evolve_weights(options: EvolveOptions, callbacks: Callbacks, target: Target, game: Game | None) -> Evolution:
    game = game_from(options, game or make_game(target.game))
    if game.name != target.game:
        raise UserError(f"the target '{options.target}' belongs to the {target.game} game, not to {game.name}")
    if options.depth is not None and "depth" not in target.policy_settings:
        raise UserError(f"the target '{options.target}' has no search depth")
    settings = given(depth=options.depth)
    bounds = _checked_bounds(options, target, game, settings)
    default = list(target.default(game))
    fitness = target.fitness(*target.setup(game, default, **settings), options.games)

    result = _search(
        options,
        callbacks,
        fitness,
        np.array(default, np.float32),
        lower=bounds[:, 0],
        upper=bounds[:, 1],
        maximise=target.maximise,
        identity={"target": options.target, "games": options.games, "game": describe_game(game), **settings},
    )
    best = target.tidy(result.best)
    live_share = fitness.live_steps / max(fitness.env_steps, 1)

    contenders = [default, best]
    if options.landscape:
        sweep = _sweep(options, target, fitness, bounds, {"default": default, "evolved": best})
        contenders.append(sweep["best"])
    judge = replace(fitness, games=options.held_out)
    held_out = judge.each_game(np.array(contenders, np.float32), root_key(options.seed, Purpose.EVALUATION))
    report = _report(options, result, target.label, target.maximise, held_out[0], held_out[1])
    report |= {"best": best, "names": target.names, "live_share": live_share}
    if options.landscape:
        report["sweep"] = sweep | {"held_out": float(held_out[2].mean())}
    if options.out and hosts.is_first():
        save_result(options.out / RESULT_FILE, options.target, game, settings, report)
    game, policy = evolved_player(options.target, game, best, settings)
    return Evolution(game, policy, best, result.history, target.label, report)


def _save_network(model: "Model", folder: Path) -> None:
    from policy_jax.nn.checkpoints import save_model, write

    if not hosts.any_host(hosts.is_first() and not folder.exists()):
        return
    if hosts.is_first():
        save_model(model, folder)
    else:  # Orbax waits for every host, though the first has all the weights
        with tempfile.TemporaryDirectory() as unused:
            write(Path(unused, folder.name), model)


def _evolve_network(
    options: EvolveOptions, callbacks: Callbacks, game: Game | None, network: "nn.Module | None"
) -> Evolution:
    from mousehive.api.starting import first_model
    from policy_jax.evolution.networks import NetworkFitness

    game, model = first_model(options, game, network)
    policy = model.policy(game, precision=options.precision)
    fitness = NetworkFitness(game, policy, options.games, lambda params: model.variables | {"params": params})
    identity = options.model_dump(include={"target", "games", "precision"})
    identity |= {"game": describe_game(game), "network": model.spec.network}
    result = _search(options, callbacks, fitness, model.variables["params"], identity=identity)

    best = jax.device_get(result.best)
    evolved = replace(model, variables=model.variables | {"params": best})
    saved = options.out and options.out / "checkpoints" / str(len(result.history))
    if saved:
        _save_network(evolved, saved)
    won_before = rollout(game, model.policy(game), options.held_out, options.seed).won
    improved = evolved.policy(game)
    won_after = rollout(game, improved, options.held_out, options.seed).won
    report = _report(options, result, WIN_RATE, True, won_before, won_after) | {"best": saved and str(saved)}
    return Evolution(game, improved, best, result.history, WIN_RATE, report)
