"""`mousehive.evolve`."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import PyTree

from mousehive.api.arguments import Config, config_keys, given, read_options, resuming, take_game
from mousehive.api.callbacks import SILENT, Callbacks
from mousehive.api.contenders import Contender, Network, OpponentWeights, Weights
from mousehive.api.evolved import CHECKPOINT_FILE, Evolution, run_saved
from mousehive.api.maze_evolution import evolve_mazes
from mousehive.options.evolution import MAZE, EvolveOptions, unused_search_keys
from mousehive.table import choose, targets
from mousehive_core.commands import refuse_unused
from mousehive_core.errors import UserError, user_errors
from policy_jax import Game, Policy, hosts
from policy_jax.evolution import state
from policy_jax.evolution.coevolution import Coevolution
from policy_jax.evolution.fitness import PopulationFitness
from policy_jax.identity import BEHAVIOUR
from policy_jax.resuming import Layout, claimed, lock_name

if TYPE_CHECKING:  # Flax takes seconds to import, and only a network needs it
    import flax.linen as nn

LAYOUT = Layout(CHECKPOINT_FILE, progress=CHECKPOINT_FILE, preparations=(lock_name(CHECKPOINT_FILE),))
NETWORK_SETTINGS = {"algorithm": "eggroll", "sigma": 0.03, "learning_rate": 0.001, "fresh_games": True}
WHOLE_NETWORK_SETTINGS = {"population": 32, "games": 128, "sigma": 0.01}  # for the algorithms that copy the weights
MAZE_SETTINGS: dict[str, Any] = {"population": 64, "games": 32, "held_out": 1024}
NETWORK_GAMES = 4096  # in a generation
SHARED_SETTINGS = {"seed", "generations", "held_out", "fresh_games", "coevolve", "rivals", "out"}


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
        changes: any of the command's settings, which win over the config's. `game` and `policy` may be objects.
    """
    if isinstance(config, str) and config in (*targets(), "network", MAZE):
        config = {"target": config}
    changes |= given(seed=seed, out=out)
    hero = changes["policy"] if isinstance(changes.get("policy"), Policy) else None
    if hero:
        changes["policy"] = hero.name
    if network is not None:
        config = {"target": "network"} | config_keys(EvolveOptions, config)
    game, config = take_game(EvolveOptions, config, changes)
    options = read_options(EvolveOptions, config, changes, replaces_model=network is not None)
    if network is not None and options.target != "network":
        raise UserError(f"network has no effect on the target '{options.target}'")
    with user_errors():
        return run_evolution(resuming(options), callbacks, game, network, hero)


def run_evolution(
    options: EvolveOptions,
    callbacks: Callbacks,
    game: Game | None = None,
    network: "nn.Module | None" = None,
    hero: Policy | None = None,
) -> Evolution:
    """`evolve`, once its settings are read. `hero` is the policy that `options.policy` names, if the caller has it."""
    chosen, options = options.model_fields_set, _with_defaults(options)
    with ExitStack() as held:
        with hosts.first_host_first():
            if hosts.is_first():
                if options.out:
                    held.enter_context(claimed(options.out, LAYOUT, options.resume))
                # A checkpoint refuses all but its own settings, whether they are used or not.
                if not (options.out and (options.out / CHECKPOINT_FILE).exists()):
                    unused = unused_search_keys(options.algorithm, options.target)
                    refuse_unused(chosen, unused, f"on the algorithm {options.algorithm}, for this target")
        if options.target == MAZE:
            return evolve_mazes(options, callbacks, game, hero)
        if options.target == "network":
            from mousehive.api.starting import first_model

            contender: Contender = Network.of(options, *first_model(options, game, network))
        else:
            contender = Weights.of(options, game, hero)
        if options.coevolve:
            return _coevolve(contender, callbacks)
        search = contender.search()
        return contender.finish(run_saved(search, options, contender.identity, callbacks), search.fitness)


def _network_settings(options: EvolveOptions) -> dict[str, Any]:
    """The defaults for a network. Given the population or the games alone, the other makes up `NETWORK_GAMES`."""
    chosen, algorithm = options.model_fields_set, options.algorithm
    if "algorithm" not in chosen:  # a stored search may be from when openai-es was the default
        with hosts.first_host_first():
            stored = hosts.is_first() and options.resume and options.out and options.out / CHECKPOINT_FILE
            is_older = bool(stored and stored.exists() and state.read(stored)[0]["run"].get("algorithm") == "openai-es")
        algorithm = "openai-es" if hosts.any_host(is_older) else "eggroll"
    if algorithm != "eggroll":
        return NETWORK_SETTINGS | WHOLE_NETWORK_SETTINGS | {"algorithm": algorithm}
    if "population" in chosen:
        return NETWORK_SETTINGS | {"games": max(NETWORK_GAMES // options.population, 1)}
    games = options.games if "games" in chosen else 1
    return NETWORK_SETTINGS | {"games": games, "population": 2 * max(NETWORK_GAMES // (2 * games), 1)}


def _with_defaults(options: EvolveOptions) -> EvolveOptions:
    target = choose("target", {**targets(), "network": None, MAZE: None}, options.target)
    if options.target == MAZE:
        return EvolveOptions(**MAZE_SETTINGS | options.model_dump(exclude_unset=True))
    defaults = target.settings if target else _network_settings(options)
    if options.coevolve:
        defaults = defaults | {"fresh_games": True}
    return EvolveOptions(**defaults | options.model_dump(exclude_unset=True))


def _other_options(options: EvolveOptions, target: str) -> EvolveOptions:
    own = options.other.model_dump(exclude_none=True)
    other = _with_defaults(EvolveOptions(target=target, **options.model_dump(include=SHARED_SETTINGS), **own))
    unused = [f"other.{key}" for key in unused_search_keys(other.algorithm, target)]
    refuse_unused([f"other.{key}" for key in own], unused, f"on the algorithm {other.algorithm}, for the other side")
    return other


def _other_side(first: Contender) -> Contender:
    """The contender that starts as the first one's opponent."""
    options, game = first.options, first.game
    if game.two_player is None:
        raise UserError(f"the {game.name} game has one player, so there is no other side to evolve")
    if not isinstance(first, OpponentWeights) and not game.describe_opponents():
        for name, target in targets().items():
            if target.game == game.name and target.is_opponent:
                return Weights.of(_other_options(options, name), game)
    other_game, opponent = first.other_game(), first.opponent
    if isinstance(opponent.params, dict) and "params" in opponent.params and opponent.propose is None:
        from mousehive.loading.models import open_model

        model = replace(open_model(opponent.name).for_game(other_game), variables=opponent.params)
        return Network.of(_other_options(options, "network"), other_game, model)
    for name, target in targets().items():
        if target.game == other_game.name and target.names == getattr(opponent.params, "_fields", None):
            other = Weights.of(_other_options(options, name).model_copy(update=opponent.settings), other_game)
            return replace(other, default=np.array(opponent.params).tolist())
    if isinstance(first, Network) and other_game.name == game.name:  # both sides play the same game
        return Network.of(_other_options(options, "network"), other_game, first.model)
    raise UserError(f"{opponent.name} cannot evolve: the other side must be a network, minimax or a swarm's weights")


def _in_own_folder(contender: Contender) -> Contender:
    out = contender.options.out
    out = out and out / contender.game.two_player.players[contender.side]
    return replace(contender, options=contender.options.model_copy(update={"out": out}))


def _fitness_against(own: Contender, other: Contender, weights: PyTree) -> PopulationFitness:
    return own.facing(other.player(weights)).fitness()


def _joint_identity(own: Contender, other: Contender) -> dict[str, Any]:
    identity, others = own.identity(), other.identity()
    identity[BEHAVIOUR] |= {f"{name} for the other side": rows for name, rows in others.pop(BEHAVIOUR).items()}
    return identity | {"the other side's target": others}


def _coevolve(first: Contender, callbacks: Callbacks) -> Evolution:
    """Each side is judged against the other's answer, and saved in a folder of its own."""
    options = first.options
    sides = [_in_own_folder(side) for side in (first, _other_side(first))]
    searches = [side.search() for side in sides]
    against = [partial(_fitness_against, *pair) for pair in (sides, sides[::-1])]
    search = Coevolution(searches, against, options.rivals)
    result = run_saved(search, options, partial(_joint_identity, *sides), callbacks)

    finished = []
    for number, history in enumerate(np.hsplit(result.history, 2)):
        side = sides[number].facing(sides[1 - number].player(result.best[1 - number]))
        own_result = replace(result, best=result.best[number], history=history)
        finished.append(side.finish(own_result, searches[number].fitness))
    own, other = finished
    return replace(own, other=other, report=own.report | {"other": other.report})
