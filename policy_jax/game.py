"""The contract between a game and everything that plays, trains on or evolves it."""

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key

from mousehive_core.config import differences
from mousehive_core.errors import UserError
from mousehive_core.grammar import Grammar
from mousehive_core.model_spec import Segment

State: TypeAlias = Any
"""One game as a NamedTuple of arrays, with at least `reward`, `terminated`, `truncated` and `invalid`."""


class Outcome(NamedTuple):
    """How a finished game went. Every field is a scalar.

    Attributes:
        won: bool.
        score: int32, the game's total reward.
        turns: int32, the number of actions played.
        ending: int32, an index into `Game.endings`.
    """

    won: Bool[Array, ""]
    score: Int[Array, ""]
    turns: Int[Array, ""]
    ending: Int[Array, ""]


class Features(NamedTuple):
    """What a game tells the network beyond its observation. `Features({})` tells it nothing.

    Attributes:
        tables: the fields of one of the types in `policy_jax.nn.cursor`.
        constants: the observation indices that the tables depend on, and their values.
        masks_actions: the tables also decide which actions are legal, so they stay when the cursor is off.
        segments: the stretches of a flat observation that become state tokens. By default it is one, whole.
    """

    tables: dict[str, np.ndarray]
    constants: tuple[list[int], list[float]] = ([], [])
    masks_actions: bool = False
    segments: tuple[Segment, ...] | None = None


class PrivilegedFeatures(NamedTuple):
    """Tables and an observation that stand in for a network's own, to show it part of the hidden state."""

    tables: dict[str, np.ndarray]
    observe: Callable[[State], Float[Array, "..."]]


class SearchConfig(NamedTuple):
    """How a network searches one game.

    Attributes:
        candidates: actions sampled from the network; where actions are single tokens, its likeliest.
        futures: simulations of each. The value head judges the best and the worst of them.
        depth: turns that the network plays on in those futures, before the value head is asked.
        blind: simulate from `Game.imagine`, so that the search sees no more than the observation.
        privileged_features: from the rules, a way to tell the network what a search that is not blind knows.
        prior_weight: how much a candidate's log-probability counts beside its simulated value.
    """

    candidates: int = 8
    futures: int = 32
    blind: bool = True
    prior_weight: float = 0.0
    depth: int = 0
    privileged_features: Callable[[Any], PrivilegedFeatures] | None = None


class Game(Protocol):
    """Pure functions over one game; callers `jit` and `vmap` them. Games are hashable.

    Attributes:
        name: the game's name on the command line and in files.
        endings: the ways in which a game can end.
        grammar: the actions that a decoder may emit.
        opponent_rules: rules that only say how the other side plays, so a trained model may meet other values.
        rules: a frozen dataclass of everything that can be configured.
        max_turns: no game takes more actions than this.
    """

    name: ClassVar[str]
    endings: ClassVar[tuple[str, ...]]
    grammar: ClassVar[Grammar]
    opponent_rules: ClassVar[tuple[str, ...]]

    def __hash__(self) -> int: ...

    @property
    def rules(self) -> Any: ...

    @property
    def max_turns(self) -> int: ...

    def init(self, key: Key[Array, ""]) -> State:
        """A new game."""

    def step(self, state: State, action: Int[Array, " tokens"], key: Key[Array, ""]) -> State:
        """Plays one action. A finished game stays as it is, with reward 0."""

    def check_action(self, action: Any) -> Int[np.ndarray, " tokens"]:
        """On the host: the action as `step` takes it, or an error that names the token at fault."""

    def observe(self, state: State) -> Float[Array, "..."]:
        """What a learning player may see."""

    def outcome(self, state: State) -> Outcome:
        """How the game went, once it has terminated."""

    def features(self) -> Features:
        """Tables for the network."""

    def progress(self, state: State) -> dict[str, Array]:
        """Named scalars whose changes a training config may reward, beside `won`, `score` and `turns`."""

    def imagine(self, state: State, key: Key[Array, ""]) -> State:
        """The state with all that the observation hides guessed anew."""


@lru_cache(maxsize=32)
def observation_shape(game: Game) -> tuple[int, ...]:
    return jax.eval_shape(lambda: game.observe(game.init(jax.random.key(0)))).shape


def describe_game(game: Game) -> dict[str, Any]:
    """The game and its rules as JSON data, which every saved file carries."""
    return json.loads(json.dumps({"name": game.name, "rules": asdict(game.rules)}))


def check_made_for(description: dict[str, Any], game: Game, name: str) -> None:
    """Refuses a policy, model or dataset that was made for another game. Only the opponent may differ."""
    if description["name"] != game.name:
        raise UserError(f"{name} plays the {description['name']} game, not {game.name}")
    if changes := differences(description, describe_game(game), ignore=game.opponent_rules):
        raise UserError(f"{name} was made under other rules: there, {'; '.join(changes[:3])}")
