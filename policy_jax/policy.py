"""A player of a game: a function over a batch of states, and what is known about it."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Int, Key, PyTree

from mousehive_core.errors import UserError
from mousehive_core.grammar import Grammar
from policy_jax.checks import int32_tokens, key_for_each
from policy_jax.game import Game, State, check_made_for, describe_game
from policy_jax.pytrees import Traced

Sight: TypeAlias = Literal["state", "observation"]

Act: TypeAlias = Callable[..., Any]
"""`(params, states, keys) -> actions`, over a batch of games. `Policy` has the form for one with memory."""


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False)
class Policy:
    """A player of one game. Calling it checks the shapes, and calls `act` with typed keys.

    It is a pytree of its functions and `params`, so a compiled program can take it as an argument.

    Attributes:
        act: `(params, states, keys) -> int32[games, tokens]`. One that needs its game should be a
            `jax.tree_util.Partial(function, game)`: that game's params are then traced, and `for_game` replaces it.
        params: the pytree that `act` receives; traced, so that changing it compiles nothing.
        name: what reports call it.
        sees: whether `act` reads the full state or only what the observation shows.
        cpu_envs: how many games one CPU core should play at once to stay within its cache.
        propose: for searches, `(params, states, keys, k) -> int32[games, k, tokens]`, best first.
        on_host: `act` is plain Python on NumPy arrays. It is asked only about the games that are still going.
        explain: `(params, states) -> {name: [games]}`, figures about a decision, shown beside it.
        game: the game that `act` was built for, and is refused outside; None if it can play any.
        settings: what decides its play besides `params`, such as a temperature, as JSON data.
        build: builds the policy for another game that it is given to, if it can play one.
        transfer: for a network, how `game` differs from the one that it was trained on.
        trained_on: the checksums of the fixed levels, such as mazes, that its `params` were trained on.
        initial_memory: for a policy that remembers, `(params, games) -> memory`: arrays with a row for each game,
            from which each episode starts. `act` is then `(params, states, keys, memory) -> (actions, memory)`.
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
    initial_memory: Callable[[PyTree, int], PyTree] | None = None
    trained_on: frozenset[str] = field(default=frozenset(), repr=False)

    def tree_flatten(self) -> tuple[tuple[Traced, PyTree], None]:
        functions = vars(self).get("_functions") or Traced((self.act, self.propose, self.initial_memory))
        return (functions, self.params), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Traced, PyTree]) -> Self:
        functions, params = children
        act, propose, initial_memory = functions.value
        policy = cls(act, params, propose=propose, initial_memory=initial_memory)
        vars(policy)["_functions"] = functions  # JAX may put placeholders for arrays, which could not be found again
        return policy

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
        """The policy that plays this game with the same `params`. One that is tied to other rules is refused."""
        if self.game == game:
            return self
        if self.build:
            built, params = self.build(game), self.params
            if isinstance(params, dict) and "tables" in params:  # a network's tables belong to its game
                params = params | {"tables": built.params["tables"]}
            return built if params is None else replace(built, params=params, name=self.name)
        if self.game is None:
            return self
        if game not in self.game.split_for_validation():
            check_made_for(describe_game(self.game), game, self.name)

        def is_own_game(node: Any) -> bool:
            return isinstance(node, Game) and node == self.game

        functions = self.act, self.propose, self.explain
        given = jax.tree.map(lambda node: game if is_own_game(node) else node, functions, is_leaf=is_own_game)
        return replace(self, act=given[0], propose=given[1], explain=given[2], game=game)

    def first_memory(self, games: int) -> PyTree:
        """What a batch of new episodes starts from; None for a policy without memory."""
        return self.initial_memory(self.params, games) if self.initial_memory else None

    def decide(
        self, grammar: Grammar, states: State, keys: Key[Array, " games"], memory: PyTree
    ) -> tuple[Int[Array, "games tokens"], PyTree]:
        """The actions, checked, and the memory for the next turn."""
        if not self.initial_memory:
            return checked_actions(grammar, self.act(self.params, states, keys), len(keys)), None
        result = self.act(self.params, states, keys, memory)
        is_pair = isinstance(result, tuple) and len(result) == 2
        if not is_pair or jax.tree.map(np.shape, result[1]) != jax.tree.map(np.shape, memory):
            raise UserError("a policy with memory must return (actions, memory), in the shapes of its initial_memory")
        return checked_actions(grammar, result[0], len(keys)), result[1]

    def fingerprint(self) -> int:
        """A checksum of the parameters."""
        return zlib.crc32(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(self.params)))

    def __call__(self, params: PyTree, states: State, keys: Key[Array, " games"], *memory: PyTree) -> Any:
        if states is not None:  # a function that reads no state may be called without one
            keys = key_for_each(states, keys)
        return self.act(params, states, keys, *memory)


def innermost_function(policy: Policy) -> Act:
    """The function that decides, without its bound arguments. For `from_search`, that is the search."""
    act = policy.act
    if isinstance(act, Partial) and act.func is _best:
        act = act.args[0]
    return act.func if isinstance(act, Partial) else act


def as_policy(game: Game, policy: Policy | Act) -> Policy:
    """A policy or a plain function, ready to play this game."""
    if not callable(policy):
        raise UserError(f"a policy is a Policy, or a function of (params, states, keys), not {policy!r:.60}")
    if isinstance(policy, Policy):
        return policy.for_game(game)
    return Policy(policy, name=getattr(policy, "__name__", "custom"))


def checked_actions(grammar: Grammar, actions: Any, games: int) -> Int[Array, "games tokens"]:
    expected = f"for {games} games a policy must return integers of shape {[games, grammar.length]}"
    try:
        array = actions if isinstance(actions, jax.Array | np.ndarray) else jnp.asarray(actions)
    except (TypeError, ValueError):
        raise UserError(f"{expected}, not a {type(actions).__name__}") from None
    if array.shape == (games,) and grammar.length == 1:
        array = array[:, None]
    if array.shape != (games, grammar.length) or not jnp.issubdtype(array.dtype, jnp.integer):
        raise UserError(f"{expected}, not {array.dtype}{list(array.shape)}")
    return array if array.dtype == jnp.int32 else int32_tokens(array)  # type: ignore[return-value]


def _proposals(
    propose: Callable[..., Array], params: PyTree, states: State, keys: Key[Array, " games"], k: int
) -> Int[Array, "games k tokens"]:
    return propose(params, states, key_for_each(states, keys), k)


def _best(
    propose: Callable[..., Array], params: PyTree, states: State, keys: Key[Array, " games"]
) -> Int[Array, "games tokens"]:
    return _proposals(propose, params, states, keys, 1)[:, 0]
