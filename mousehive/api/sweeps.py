"""What each combination of a sweep trains with."""

import dataclasses
from copy import copy
from typing import Any

import flax.linen as nn

from mousehive.options import TrainOptions
from mousehive.options.sweeps import ALGORITHM_PREFIX, Combination, folder_name, label
from mousehive_core.commands import refuse_unused
from policy_jax import Algorithm, Game

STAGE_PREFIXES = "supervised.", "reinforcement.", ALGORITHM_PREFIX


def check_takes_effect(
    options: TrainOptions, game: Game | None, network: nn.Module | None, algorithm: Algorithm | None
) -> None:
    """Refuses a swept key that the caller's own game, network or algorithm leaves with nothing to change."""
    keys = set(options.sweep or ())
    if game is not None:
        refuse_unused(keys, ["game", "rules"], "beside a game that is already made")
    if network is not None:
        refuse_unused(keys, ["model", "model.*"], "beside network, which takes the model's place")
    if algorithm is None:
        refuse_unused(keys, [f"{ALGORITHM_PREFIX}*"], "without an algorithm of your own, which only Python can give")
    else:
        unknown = keys - {ALGORITHM_PREFIX + name for name in getattr(algorithm, "__dict__", ())}
        refuse_unused(unknown, [f"{ALGORITHM_PREFIX}*"], f"on {type(algorithm).__name__}, which has no such attribute")


def combinations(options: TrainOptions) -> list[tuple[Combination, TrainOptions]]:
    """Each with its settings, as an ordinary run in a folder of its own. No sweep gives one empty combination."""
    if not options.sweep:
        return [({}, options)]

    def in_folder(combination: Combination, own: TrainOptions) -> TrainOptions:
        out = options.out and options.out / folder_name(combination)
        return own.model_copy(update={"out": out, "resume": options.resume})

    return [(combination, in_folder(combination, own)) for combination, own in options.combinations]


def algorithm_in(combination: Combination, algorithm: Any) -> Algorithm | None:
    """A copy with the combination's values for its attributes."""
    changes = {
        key.removeprefix(ALGORITHM_PREFIX): value
        for key, value in combination.items()
        if key.startswith(ALGORITHM_PREFIX)
    }
    if not changes:
        return algorithm
    if dataclasses.is_dataclass(type(algorithm)):  # which may work out other attributes from these
        return dataclasses.replace(algorithm, **changes)
    changed = copy(algorithm)
    vars(changed).update(changes)
    return changed


def outside_the_stages(combination: Combination) -> str:
    """Combinations that agree on this have the same game and network, so they may be able to train together."""
    return label({key: value for key, value in combination.items() if not key.startswith(STAGE_PREFIXES)})
