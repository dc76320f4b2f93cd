"""A player of a game: a function over a batch of states, and what is known about it."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Int, Key, PyTree

from policy_jax.checks import key_for_each
from policy_jax.game import Game, State, check_made_for, describe_game

Sight: TypeAlias = Literal["state", "observation"]

Act: TypeAlias = Callable[[PyTree, State, Key[Array, " games"]], Int[Array, "games tokens"]]
"""`(params, states, keys) -> actions`, over a batch of games."""


@dataclass(frozen=True, eq=False)
class Policy:
    """A player of one game. Calling it checks the shapes, and calls `act` with typed keys.

    Attributes:
        act: `(params, states, keys) -> int32[games, tokens]`. One that needs its game should be a
            `jax.tree_util.Partial(function, game)`: that game's params are then traced, and `for_game` replaces it.
        params: the pytree that `act` receives; traced, so that changing it compiles nothing.
        name: what reports call it.
        sees: whether `act` reads the full state or only what the observation shows.
        cpu_envs: how many games one CPU core should play at once to stay within its cache.
        propose: for searches, `(params, states, keys, k) -> int32[games, k, tokens]`, best first.
        on_host: `act` is plain Python on real arrays, so the games are stepped from the host around it.
        explain: `(params, states) -> {name: [games]}`, figures about a decision, shown beside it.
        game: the game that `act` was built for, and is refused outside; None if it can play any.
        settings: what decides its play besides `params`, such as a temperature, as JSON data.
        build: builds the policy for another game that it is given to, if it can play one.
        transfer: for a network, how `game` differs from the one that it was trained on.
    """

    act: Act
    params: PyTree = None
    name: str = "custom"
    sees: Sight = "state"
    cpu_envs: int = 256
    propose: Callable[..., Int[Array, "games k tokens"]] | None = None
    explain: Callable[[PyTree, State], dict[str, Array]] | None = None
    on_host: bool = False
    game: Game | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    build: "Callable[[Game], Policy] | None" = field(default=None, repr=False)
    transfer: tuple[str, ...] = ()

    @classmethod
    def from_search(
        cls,
        propose: Callable[..., Array],
        params: PyTree,
        name: str,
        cpu_envs: int,
        sees: Sight = "state",
        **fields: Any,
    ) -> Self:
        """The policy that plays a search's best proposal."""
        return cls(Partial(_best, propose), params, name, sees, cpu_envs, Partial(_proposals, propose), **fields)

    def for_game(self, game: Game) -> "Policy":
        """The policy that plays this game. One that is tied to another game, maze or rules is refused."""
        if self.build and self.game is None:
            return self.build(game)
        if self.build and self.game != game:  # a search must simulate the opponent that it will meet
            built, params = self.build(game), self.params
            if isinstance(params, dict) and "tables" in params:  # a network's tables belong to its game
                params = params | {"tables": built.params["tables"]}
            return replace(built, params=params, name=self.name)
        if self.game is not None and self.game != game:
            check_made_for(describe_game(self.game), game, self.name)
            return self._given(game)
        return self

    def _given(self, game: Game) -> "Policy":
        """The policy with `game` in place of its own, wherever its functions take that as an argument."""

        def is_own(node: Any) -> bool:
            return type(node) is type(self.game) and node == self.game

        functions = self.act, self.propose, self.explain
        if not any(map(is_own, jax.tree.leaves(functions, is_own))):
            return self
        act, propose, explain = jax.tree.map(lambda node: game if is_own(node) else node, functions, is_leaf=is_own)
        return replace(self, act=act, propose=propose, explain=explain, game=game)

    def fingerprint(self) -> int:
        """A checksum of the parameters."""
        return zlib.crc32(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(self.params)))

    def __call__(self, params: PyTree, states: State, keys: Key[Array, " games"]) -> Int[Array, "games tokens"]:
        if states is not None:  # a function that reads no state may be called without one
            keys = key_for_each(states, keys)
        return self.act(params, states, keys)


def _proposals(
    propose: Callable[..., Array], params: PyTree, states: State, keys: Key[Array, " games"], k: int
) -> Int[Array, "games k tokens"]:
    return propose(params, states, key_for_each(states, keys), k)


def _best(
    propose: Callable[..., Array], params: PyTree, states: State, keys: Key[Array, " games"]
) -> Int[Array, "games tokens"]:
    return _proposals(propose, params, states, keys, 1)[:, 0]
