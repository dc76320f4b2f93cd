"""The settings of a search that its flags leave open."""

from typing import Any

from mousehive.options.evolution import MAZE, EvolveOptions
from mousehive.table import choose
from mousehive.targets import TARGETS
from policy_jax import hosts
from policy_jax.evolution import checkpoints

CHECKPOINT_FILE = "checkpoint.npz"
NETWORK_SETTINGS = {"algorithm": "eggroll", "sigma": 0.03, "learning_rate": 0.001, "fresh_games": True}
WHOLE_NETWORK_SETTINGS = {"population": 32, "games": 128, "sigma": 0.01}  # for the algorithms that copy the weights
MAZE_SETTINGS: dict[str, Any] = {"population": 64, "games": 32, "held_out": 1024}
NETWORK_GAMES = 4096  # in a generation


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


def with_defaults(options: EvolveOptions) -> EvolveOptions:
    target = choose("target", {**TARGETS, "network": None, MAZE: None}, options.target)
    if options.target == MAZE:
        return EvolveOptions(**MAZE_SETTINGS | options.model_dump(exclude_unset=True))
    defaults = target.settings if target else _network_settings(options)
    if options.coevolve:
        defaults = defaults | {"fresh_games": True}
    return EvolveOptions(**defaults | options.model_dump(exclude_unset=True))
