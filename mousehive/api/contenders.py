"""What `evolve` can change: a target's few named weights, or a network's. Each knows its game and its opponent."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from jaxtyping import PyTree

from mousehive.api.arguments import given
from mousehive.api.evolved import WIN_RATE, Evolution, held_out_report
from mousehive.loading.policies import evolved_player, game_from, load_policy
from mousehive.loading.saved_weights import RESULT_FILE, save_result
from mousehive.options.evolution import SWARM, EvolveOptions
from mousehive.table import make_game
from mousehive.targets import TARGETS
from mousehive_core.errors import UserError
from policy_jax import Policy, Purpose, hosts, rollout
from policy_jax.entry import Target
from policy_jax.evolution import plots
from policy_jax.evolution.engine import Evolved
from policy_jax.evolution.fitness import GameFitness, PopulationFitness
from policy_jax.game import describe_game
from policy_jax.randomness import root_key

if TYPE_CHECKING:  # Flax and Orbax take seconds to import, and only a network needs them
    from policy_jax.nn.model import Model


def _with_params(policy: Policy, params: PyTree) -> Policy:
    """A policy that is already built for its game, so that `params` may be traced."""
    return replace(policy, params=params, game=None, build=None)


def _bound_opponent(game: Any) -> dict[str, Any]:
    """Empty where the rules say who the opponent is."""
    opponent = game.describe_opponents().get("opponent")
    named = {"name": game.opponent_name} | opponent if opponent else {}
    return {f"the opponent's {key}": value for key, value in named.items()}


@dataclass(frozen=True, eq=False)
class Weights:
    """A target's weights.

    Attributes:
        policy: the one whose parameters they are or, if they are the swarm's, the hero that they oppose.
        settings: of the target's own policy, such as its depth.
    """

    options: EvolveOptions
    game: Any
    policy: Policy
    default: list
    settings: dict[str, Any]

    @classmethod
    def of(cls, options: EvolveOptions, game: Any, hero: Policy | None = None) -> Self:
        target = TARGETS[options.target]
        game = game_from(options, game or make_game(target.game))
        if game.name != target.game:
            raise UserError(f"the target '{options.target}' belongs to the {target.game} game, not to {game.name}")
        if options.target == SWARM and game.bound:
            raise UserError(f"the target 'swarm' is three weights, not {game.opponent_name}: use --target network")
        if options.depth is not None and "depth" not in target.policy_settings:
            raise UserError(f"the target '{options.target}' has no search depth")
        settings, default = given(depth=options.depth), list(target.default(game))
        if options.policy:
            hero = hero.for_game(game) if hero else load_policy(options.policy, game, **settings)
            return cls(options, game, hero, default, {})
        return cls(options, game, target.setup(game, default, **settings)[1], default, settings)

    @property
    def target(self) -> Target:
        return TARGETS[self.options.target]

    @property
    def _is_swarm(self) -> bool:
        return self.options.target == SWARM

    @property
    def _bounds(self) -> np.ndarray:
        target = self.target
        bounds = np.array(self.options.bounds or target.bounds, np.float32)
        if len(bounds) != len(target.names):
            raise UserError(f"bounds need a pair for each of {', '.join(target.names)}, but there are {len(bounds)}")
        for extreme in bounds.T:
            target.setup(self.game, target.tidy(extreme), **self.settings)  # refuses weights that the game cannot use
        return bounds

    def space(self) -> dict[str, Any]:
        """The arguments of a search."""
        lower, upper = self._bounds.T
        start = np.array(self.default, np.float32)
        return {"start": start, "lower": lower, "upper": upper, "maximise": self.target.maximise}

    def identity(self) -> dict[str, Any]:
        named = self.options.model_dump(include={"target", "games"})
        opposed = self.game.other_side(self.policy) if self.options.policy else self.game
        return named | {"game": describe_game(self.game)} | self.settings | _bound_opponent(opposed)

    def fitness(self) -> GameFitness:
        return self.target.fitness(self.game, self.policy, self.options.games)

    def facing(self, opponent: Policy) -> Self:
        if self._is_swarm:
            return replace(self, policy=opponent)
        return replace(self, game=self.game.against(opponent))

    def player(self, weights: PyTree) -> Policy:
        """These weights as the other side's opponent."""
        if self._is_swarm:
            return replace(_with_params(self.game.default_opponent, weights), name="the evolved swarm")
        return _with_params(self.policy, self.fitness().params(weights))

    def _sweep(self, fitness: GameFitness, marks: dict[str, list]) -> dict[str, Any]:
        """Finds the best point of a grid, on the search's first games, and plots the fitness at every point."""
        options, target = self.options, self.target
        lower, upper = self._bounds.T
        values = np.linspace(lower, upper, options.landscape or 1).T
        grid = np.stack(np.meshgrid(*values, indexing="ij"), -1).astype(np.float32)
        points = grid.reshape(-1, len(values))
        costs = fitness(points, jax.random.fold_in(root_key(options.seed, Purpose.TUNING), 0))
        best = target.tidy(points[costs.argmin()])
        if options.out and hosts.is_first():
            axes, marks = dict(zip(target.names, values, strict=True)), marks | {"best of the sweep": best}
            path = options.out / "landscape.png"
            plots.plot_landscape(path, axes, costs.reshape(grid.shape[:-1]), target.label, marks)
        return {"best": best, "fitness": float(costs.min())}

    def finish(self, result: Evolved, searched: Any) -> Evolution:
        """Judges and saves a result. `searched` is the search's own fitness, which has counted its env-steps."""
        options, target = self.options, self.target
        fitness = self.fitness() if options.coevolve else searched  # which may have compiled its games already
        best = target.tidy(result.best)
        compared = [self.default, best]
        if options.landscape:
            sweep = self._sweep(fitness, {"default": self.default, "evolved": best})
            compared.append(sweep["best"])
        games = root_key(options.seed, Purpose.EVALUATION)
        held_out = fitness.each_game(np.array(compared, np.float32), games, options.held_out)
        report = held_out_report(options, result, target.label, target.maximise, held_out[0], held_out[1])
        report |= {"best": best, "names": target.names, "live_share": searched.live_steps / max(searched.env_steps, 1)}
        report["opponent"] = self.policy.name if self._is_swarm else getattr(self.game, "opponent_name", None)
        if options.landscape:
            report["sweep"] = sweep | {"held_out": float(held_out[2].mean())}
        if options.out and hosts.is_first():
            save_result(options.out / RESULT_FILE, options.target, self.game, self.settings, report)
        game, policy = evolved_player(options.target, self.game, best, self.settings)
        if self._is_swarm and (options.policy or options.coevolve):
            policy = self.policy.for_game(game)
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


@dataclass(frozen=True, eq=False)
class Network:
    """A network's weights, with the methods of `Weights`. `policy` plays them in the search's precision."""

    options: EvolveOptions
    game: Any
    model: "Model"
    policy: Policy

    @classmethod
    def of(cls, options: EvolveOptions, game: Any, model: "Model") -> Self:
        policy = model.policy(game, precision=options.precision)
        return cls(options, game, model, _with_params(policy, policy.params))

    def space(self) -> dict[str, Any]:
        return {"start": self.model.variables["params"]}

    def identity(self) -> dict[str, Any]:
        named = self.options.model_dump(include={"target", "games", "precision"})
        named |= {"game": describe_game(self.game), "network": self.model.spec.network}
        return named | _bound_opponent(self.game)

    def _variables(self, weights: PyTree) -> PyTree:
        return self.policy.params | {"params": weights}

    def fitness(self) -> PopulationFitness:
        from policy_jax.evolution.networks import NetworkFitness

        return NetworkFitness(self.game, self.policy, self.options.games, self._variables)

    def facing(self, opponent: Policy) -> Self:
        return replace(self, game=self.game.against(opponent))

    def player(self, weights: PyTree) -> Policy:
        return _with_params(self.policy, self._variables(weights))

    def finish(self, result: Evolved, searched: Any) -> Evolution:
        options, game, best = self.options, self.game, jax.device_get(result.best)
        evolved = replace(self.model, variables=self.model.variables | {"params": best})
        saved = options.out and options.out / "checkpoints" / str(len(result.history))
        if saved:
            _save_network(evolved, saved)
        won_before = rollout(game, self.model.policy(game), options.held_out, options.seed).won
        improved = evolved.policy(game)
        won_after = rollout(game, improved, options.held_out, options.seed).won
        report = held_out_report(options, result, WIN_RATE, True, won_before, won_after)
        report |= {"best": saved and str(saved), "opponent": getattr(game, "opponent_name", None)}
        return Evolution(game, improved, best, result.history, WIN_RATE, report)


Contender = Weights | Network
