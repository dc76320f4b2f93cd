"""`evolve --coevolve`: the target and its opponent evolve together."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import PyTree

from mousehive.api.callbacks import Callbacks
from mousehive.api.contenders import Contender, Network, Weights
from mousehive.api.evolved import Evolution
from mousehive.api.search_defaults import CHECKPOINT_FILE, with_defaults
from mousehive.options.evolution import SWARM, EvolveOptions, unused_search_keys
from mousehive.targets import TARGETS
from mousehive_core.commands import refuse_unused
from mousehive_core.errors import UserError
from policy_jax import Policy, devices
from policy_jax.evolution.coevolution import Coevolution
from policy_jax.evolution.engine import run_search
from policy_jax.evolution.fitness import MAX_GAMES_EACH, PopulationFitness
from policy_jax.evolution.search import Search
from policy_jax.two_player import SECOND

SHARED_SETTINGS = {"seed", "generations", "held_out", "fresh_games", "coevolve", "rivals", "out"}


def _other_options(options: EvolveOptions, target: str) -> EvolveOptions:
    own = options.other.model_dump(exclude_none=True)
    other = with_defaults(EvolveOptions(target=target, **options.model_dump(include=SHARED_SETTINGS), **own))
    unused = [f"other.{key}" for key in unused_search_keys(other.algorithm, target)]
    refuse_unused([f"other.{key}" for key in own], unused, f"on the algorithm {other.algorithm}, for the other side")
    return other


def _side_of(contender: Contender) -> int:
    return SECOND if contender.options.target == SWARM else contender.game.side


def _other_side(first: Contender) -> Contender:
    """The contender that starts as the first one's opponent."""
    options, game = first.options, first.game
    if game.two_player is None:
        raise UserError(f"the {game.name} game has one player, so there is no other side to evolve")
    other_game = game.two_player.one_player(1 - _side_of(first))
    opponent: Policy = first.policy if options.target == SWARM else game.opponent

    if isinstance(opponent.params, dict) and "params" in opponent.params and opponent.propose is None:
        from mousehive.loading.models import open_model

        model = replace(open_model(opponent.name).for_game(other_game), variables=opponent.params)
        return Network.of(_other_options(options, "network"), other_game, model)
    if other_game.name == SWARM and not game.bound:
        return Weights.of(_other_options(options, SWARM), game)
    for name, target in TARGETS.items():
        if target.game == other_game.name and target.names == getattr(opponent.params, "_fields", None):
            other = Weights.of(_other_options(options, name).model_copy(update=opponent.settings), other_game)
            return replace(other, default=np.array(opponent.params).tolist())
    if isinstance(first, Network) and other_game.name == first.game.name:  # both sides play the same game
        return Network.of(_other_options(options, "network"), other_game, first.model)
    raise UserError(f"{opponent.name} cannot evolve: the other side must be a network, minimax or a swarm's weights")


def _in_own_folder(contender: Contender) -> Contender:
    out = contender.options.out
    out = out and out / contender.game.two_player.players[_side_of(contender)]
    return replace(contender, options=contender.options.model_copy(update={"out": out}))


def _fitness_against(own: Contender, other: Contender, weights: PyTree) -> PopulationFitness:
    return own.facing(other.player(weights)).fitness()


def coevolve(first: Contender, callbacks: Callbacks) -> Evolution:
    """Each side is judged against the other's answer, and saved in a folder of its own."""
    options, mesh = first.options, devices.job_mesh()
    sides = [_in_own_folder(side) for side in (first, _other_side(first))]
    if options.rivals * max(side.options.games for side in sides) > MAX_GAMES_EACH:
        raise UserError(f"games x rivals is past the limit of {MAX_GAMES_EACH:,} games for an individual")
    searches = [Search(side.fitness(), settings=side.options.search, mesh=mesh, **side.space()) for side in sides]
    against = [partial(_fitness_against, *pair) for pair in (sides, sides[::-1])]
    identity: dict[str, Any] = sides[0].identity() | {"the other side's target": sides[1].identity()}
    result = run_search(
        Coevolution(searches, against, options.rivals),
        seed=options.seed,
        checkpoint=options.out and options.out / CHECKPOINT_FILE,
        identity=identity,
        on_generation=callbacks.on_generation,
    )

    finished = []
    for number, history in enumerate(np.hsplit(result.history, 2)):
        side = sides[number].facing(sides[1 - number].player(result.best[1 - number]))
        finished.append(
            side.finish(replace(result, best=result.best[number], history=history), searches[number].fitness)
        )
    own, other = finished
    return replace(own, other=other, report=own.report | {"other": other.report})
