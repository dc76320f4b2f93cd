"""What a game brings to the commands, so that shared code never has to ask which game it has."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float

from policy_jax.data.datasets import Samples
from policy_jax.evolution.fitness import GameFitness, Trial
from policy_jax.game import Game, SearchConfig
from policy_jax.policy import Policy
from policy_jax.render.viewing import ObservationView, View

Shard: TypeAlias = tuple[Samples, dict[str, int]]
"""Some samples, and counts to report beside them, such as of the rows that were skipped."""


@dataclass(frozen=True)
class Target:
    """A vector of named weights that `evolve` can tune.

    Attributes:
        game: the name of its game.
        default: from the game, the weights to start from.
        tidy: weights as the game really uses them, which is how they are stored.
        setup: `(game, weights, **policy settings) -> (game, policy)`, to play with one set of weights.
        trial: how to play with a set for each env. Unless that makes them the policy's, they are its opponent's.
        settings: search settings that suit it better than the GA's defaults.
        policy_settings: the names of the settings that `setup` takes, such as `depth`.
    """

    game: str
    names: tuple[str, ...]
    default: Callable[[Any], tuple]
    bounds: tuple[tuple[float, float], ...]
    label: str
    maximise: bool
    tidy: Callable[[Float[np.ndarray, " weights"]], list]
    setup: Callable[..., tuple[Any, Policy]]
    trial: Trial
    settings: dict[str, Any] = field(default_factory=dict)
    policy_settings: tuple[str, ...] = ()

    @property
    def is_opponent(self) -> bool:
        return self.trial.params is None

    def fitness(self, game: Game, policy: Policy, games: int) -> GameFitness:
        return GameFitness(game, policy, games, self.trial)


@dataclass(frozen=True)
class Importer:
    """Reads training data from a kind of file that some other program wrote.

    Attributes:
        description: what an error calls such a file.
        suffixes: in lower case, with their dots.
        rules: those that the data was made under.
        read: `(path, game) -> shards`.
    """

    description: str
    suffixes: tuple[str, ...]
    rules: Any
    read: Callable[[Path, Game], Iterator[Shard]]


@dataclass(frozen=True)
class Entry:
    """One game. Its first rule set is the default, and so is its first policy unless it names another.

    Attributes:
        policies: each is called with the game, and with any settings that it names.
        checkpoints: the names of its shipped models, by what each is for.
        lookahead: how `transformer+search` searches.
        rule_files: how to read the rules that users give as files.
        targets: what `evolve --target` can tune, beside a network.
        importers: the files that `train --data` can read, beside a dataset.
        has_difficulty: its networks can play at the levels of the Pi's service.
        about: from the game, its aim and then its rules, as a few sentences that the page and `play` show.
        checkpoint_for: which shipped model `transformer` means in a game, if not always the first.
    """

    game: Callable[[Any], Game]
    rule_sets: dict[str, Any]
    policies: dict[str, Callable[..., Policy]]
    view: Callable[[Any], View] = ObservationView
    checkpoints: dict[str, str] = field(default_factory=dict)
    lookahead: SearchConfig = field(default_factory=SearchConfig)
    rule_files: dict[str, Callable[[Path], Any]] = field(default_factory=dict)
    default_policy: str | None = None
    targets: dict[str, Target] = field(default_factory=dict)
    importers: tuple[Importer, ...] = ()
    has_difficulty: bool = False
    checkpoint_for: Callable[[Any], str] | None = None
    about: Callable[[Any], Sequence[str]] = lambda _: ()
