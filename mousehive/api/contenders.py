"""What `evolve` can change: a target's few named weights, or a network's. Each knows its game and its opponent."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from jaxtyping import PyTree

from mousehive.api.arguments import given
from mousehive.api.evolved import WIN_RATE, Evolution, held_out_report
from mousehive.loading.policies import RESULT_FILE, game_from, load_policy, save_result
from mousehive.options.evolution import EvolveOptions
from mousehive.table import make_game, targets
from mousehive_core.errors import UserError
from policy_jax import Policy, Purpose, devices, hosts, rollout
from policy_jax.entry import Target
from policy_jax.evolution import plots
from policy_jax.evolution.engine import Evolved
from policy_jax.evolution.fitness import GameFitness, PlayedFitness
from policy_jax.evolution.search import WeightSearch
from policy_jax.game import describe_game, levels_of
from policy_jax.identity import BEHAVIOUR, identity_of
from policy_jax.randomness import root_key

if TYPE_CHECKING:  # Flax and Orbax take seconds to import, and only a network needs them
    from policy_jax.nn.model import Model


def _with_params(policy: Policy, params: PyTree) -> Policy:
    """A policy that is already built for its game, so that `params` may be traced."""
    return replace(policy, params=params, game=None, build=None)


def _describe_opponent(name: str | None, opponents: dict[str, Any]) -> dict[str, Any]:
    """Empty where the rules say who the opponent is."""
    described = {f"the {who}'s {key}": value for who, facts in opponents.items() for key, value in facts.items()}
    return described and described | {"the opponent's name": name}


@dataclass(frozen=True, eq=False)
class Contender(ABC):
    """Weights that evolve, with the game that they are scored in and the policy that plays it."""

    options: EvolveOptions
    game: Any
    policy: Policy

    @abstractmethod
    def fitness(self) -> PlayedFitness: ...

    @abstractmethod
    def search(self) -> WeightSearch: ...

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """What must be the same for its search to resume, beside that search's settings."""

    @abstractmethod
    def player(self, weights: PyTree) -> Policy:
        """These weights as the other side's opponent."""

    @abstractmethod
    def finish(self, result: Evolved, searched: Any) -> Evolution:
        """Judges and saves a result. `searched` is the search's own fitness, which has counted its env-steps."""

    @property
    def side(self) -> int:
        return self.game.side

    @property
    def opponent(self) -> Policy:
        return self.game.opponent

    @property
    def opponent_name(self) -> str | None:
        return self.game.opponent_name

    def other_game(self) -> Any:
        """The game that its opponent plays."""
        return self.game.other_side()

    def facing(self, opponent: Policy) -> Self:
        return replace(self, game=self.game.against(opponent))

    def _identity(self, policy: Policy | None = None, model: "Model | None" = None) -> dict[str, Any]:
        behaviour = identity_of(self.game, policy, model)[BEHAVIOUR]
        identity = self.options.model_dump(include={"target", "games"})
        identity |= {"game": describe_game(self.game), BEHAVIOUR: behaviour}
        return identity | _describe_opponent(self.opponent_name, self.game.describe_opponents())


@dataclass(frozen=True, eq=False)
class Weights(Contender):
    """A target's weights, which are its policy's parameters. `settings` are that policy's, such as its depth."""

    default: list
    settings: dict[str, Any]

    @staticmethod
    def of(options: EvolveOptions, game: Any, hero: Policy | None = None) -> "Weights":
        target = targets()[options.target]
        game = game_from(options, game or make_game(options.game or target.game))
        if game.name != target.game:
            raise UserError(f"the target '{options.target}' belongs to the {target.game} game, not to {game.name}")
        if target.is_opponent and game.describe_opponents():
            raise UserError(f"the target 'swarm' is three weights, not {game.opponent_name}: use --target network")
        if options.depth is not None and "depth" not in target.policy_settings:
            raise UserError(f"the target '{options.target}' has no search depth")
        settings, default = given(depth=options.depth), list(target.default(game))
        if options.policy:
            hero = hero.for_game(game) if hero else load_policy(options.policy, game, **settings)
            return OpponentWeights(options, game, hero, default, {})
        kind = OpponentWeights if target.is_opponent else Weights
        return kind(options, game, target.setup(game, default, **settings)[1], default, settings)

    @property
    def target(self) -> Target:
        return targets()[self.options.target]

    @property
    def _bounds(self) -> np.ndarray:
        target = self.target
        bounds = np.array(self.options.bounds or target.bounds, np.float32)
        if len(bounds) != len(target.names):
            raise UserError(f"bounds need a pair for each of {', '.join(target.names)}, but there are {len(bounds)}")
        for extreme in bounds.T:
            target.setup(self.game, target.tidy(extreme), **self.settings)  # refuses weights that the game cannot use
        return bounds

    def fitness(self) -> GameFitness:
        return self.target.fitness(self.game, self.policy, self.options.games)

    def search(self) -> WeightSearch:
        start, (lower, upper) = np.array(self.default, np.float32), self._bounds.T
        settings, mesh = self.options.search, devices.job_mesh()
        return WeightSearch(self.fitness(), start, settings, mesh, lower, upper, self.target.maximise)

    def identity(self) -> dict[str, Any]:
        return self._identity() | self.settings

    def player(self, weights: PyTree) -> Policy:
        assert self.target.trial.params
        return _with_params(self.policy, self.target.trial.params(weights))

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
        options, target = self.options, self.target
        fitness = self.fitness() if options.coevolve else searched  # which may have compiled its games already
        best = target.tidy(result.best)
        compared = [self.default, best]
        if options.landscape:
            sweep = self._sweep(fitness, {"default": self.default, "evolved": best})
            compared.append(sweep["best"])
        games = root_key(options.seed, Purpose.EVALUATION)
        held_out = fitness.each_game(np.array(compared, np.float32), games, options.held_out)
        report = held_out_report(options, self.game, result, target.label, target.maximise, held_out[0], held_out[1])
        report |= {"best": best, "names": target.names, "live_share": searched.live_steps / max(searched.env_steps, 1)}
        report["opponent"] = self.opponent_name
        if options.landscape:
            report["sweep"] = sweep | {"held_out": float(held_out[2].mean())}
        if options.out and hosts.is_first():
            save_result(options.out / RESULT_FILE, options.target, self.game, self.settings, report)
        game, policy = target.setup(self.game, best, **self.settings)
        policy = replace(policy, trained_on=frozenset(levels_of(game)))
        return Evolution(game, policy, best, result.history, target.label, report)


class OpponentWeights(Weights):
    """Weights that are rules of the game, as the swarm's are. So `policy` is the hero that they oppose."""

    @property
    def side(self) -> int:
        return 1 - self.game.side

    @property
    def opponent(self) -> Policy:
        return self.policy

    @property
    def opponent_name(self) -> str:
        return self.policy.name

    def other_game(self) -> Any:
        return self.game

    def facing(self, opponent: Policy) -> Self:
        return replace(self, policy=opponent)

    def identity(self) -> dict[str, Any]:
        if not self.options.policy:
            return super().identity()
        hero = {"settings": self.policy.settings, "fingerprint": self.policy.fingerprint()}
        return self._identity(self.policy) | _describe_opponent(self.policy.name, {"opponent": hero})

    def player(self, weights: PyTree) -> Policy:
        return replace(_with_params(self.game.default_opponent, weights), name="the evolved swarm")

    def finish(self, result: Evolved, searched: Any) -> Evolution:
        finished = super().finish(result, searched)
        is_own_hero = self.options.policy or self.options.coevolve
        return replace(finished, policy=self.policy.for_game(finished.game)) if is_own_hero else finished


@dataclass(frozen=True, eq=False)
class Network(Contender):
    """A network's weights. `policy` plays them in the search's precision."""

    model: "Model"

    @classmethod
    def of(cls, options: EvolveOptions, game: Any, model: "Model") -> Self:
        policy = model.policy(game, precision=options.precision)
        return cls(options, game, _with_params(policy, policy.params), model)

    def search(self) -> WeightSearch:
        return WeightSearch(self.fitness(), self.model.variables["params"], self.options.search, devices.job_mesh())

    def identity(self) -> dict[str, Any]:
        network = {"network": self.model.spec.network, "precision": self.options.precision}
        return self._identity(model=self.model) | network

    def _variables(self, weights: PyTree) -> PyTree:
        return self.policy.params | {"params": weights}

    def fitness(self) -> PlayedFitness:
        from policy_jax.evolution.networks import NetworkFitness

        return NetworkFitness(self.game, self.policy, self.options.games, self._variables)

    def player(self, weights: PyTree) -> Policy:
        return _with_params(self.policy, self._variables(weights))

    def finish(self, result: Evolved, searched: Any) -> Evolution:
        from policy_jax.nn.checkpoints import save_model

        options, game, best = self.options, self.game, jax.device_get(result.best)
        evolved = replace(self.model, variables=self.model.variables | {"params": best}).after_training_in(game)
        saved = options.out and options.out / "checkpoints" / str(len(result.history))
        if saved and hosts.any_host(hosts.is_first() and not saved.exists()):
            save_model(evolved, saved)
        won_before = rollout(game, self.model.policy(game), options.held_out, options.seed).won
        improved = evolved.policy(game)
        won_after = rollout(game, improved, options.held_out, options.seed).won
        report = held_out_report(options, game, result, WIN_RATE, True, won_before, won_after)
        report |= {"best": saved and str(saved), "opponent": self.opponent_name}
        return Evolution(game, improved, best, result.history, WIN_RATE, report)
