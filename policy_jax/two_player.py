"""The contract of a game whose two sides take turns, and the one-player games made by binding an opponent to it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, PyTree

from mousehive_core.errors import UserError
from mousehive_core.grammar import Grammar
from policy_jax.batching import select, take, with_batch_axis
from policy_jax.checks import check_one_game, check_shape, int32_tokens, one_key
from policy_jax.evaluation.episodes import checked_actions
from policy_jax.game import Features, Game, Outcome, State
from policy_jax.policy import Act, Policy
from policy_jax.pytrees import ByValue

FIRST, SECOND = 0, 1
OPENING_ROUND = 2**31  # folded into the key of `init`; small numbers would repeat the words that draw the position


class Side(Protocol):
    """All of a one-player `Game` that does not depend on the opponent. Its states are those of `seen_by`."""

    name: ClassVar[str]
    endings: ClassVar[tuple[str, ...]]
    opponent_rules: ClassVar[tuple[str, ...]]

    @property
    def grammar(self) -> Grammar: ...

    @property
    def max_turns(self) -> int: ...

    def observe(self, state: State) -> Float[Array, "..."]: ...

    def observation_bounds(self) -> tuple[Any, Any]: ...

    def legal_actions(self, state: State) -> Bool[Array, "*tokens vocabulary"]: ...

    def outcome(self, state: State) -> Outcome: ...

    def features(self) -> Features: ...

    def progress(self, state: State) -> dict[str, Array]: ...

    def imagine(self, state: State, key: Key[Array, ""]) -> State: ...


class TwoPlayerState(NamedTuple):
    """One game between two outside players.

    Attributes:
        position: the game's own state.
        to_play: the side that moves next.
        rewards: what the last move gave to each side.
    """

    position: State
    to_play: Int[Array, ""]
    rewards: Float[Array, "2"]

    @property
    def terminated(self) -> Bool[Array, ""]:
        return self.position.terminated

    @property
    def invalid(self) -> Bool[Array, ""]:
        return self.position.invalid


class TwoPlayerGame(ABC):
    """Pure functions over one game, in whose every round side 0 moves and then side 1. It is hashable.

    A subclass writes the abstract methods. A side's reward is the change in the score of its `outcome`.

    Attributes:
        players: what the two sides are called.
    """

    players: ClassVar[tuple[str, str]]
    rules: Any

    @abstractmethod
    def side(self, side: int) -> Side:
        """What one side sees, may do, and plays for."""

    @abstractmethod
    def default_player(self, side: int) -> Policy:
        """The policy that plays a side unless another is given."""

    @abstractmethod
    def start(self, key: Key[Array, ""]) -> State:
        """A new position."""

    @abstractmethod
    def draw(self, key: Key[Array, ""]) -> tuple[PyTree, Key[Array, ""]]:
        """The dice for a move of each side, and an unrelated key for a bound opponent."""

    @abstractmethod
    def move(self, position: State, side: int, action: Int[Array, " tokens"], dice: PyTree) -> State:
        """One side's move, which sets `invalid` and `terminated`.

        Side 1 is also given a game that side 0 has just ended, and must leave its outcome as it is.
        """

    def seen_by(self, position: State, side: int) -> State:
        """The position as a side's policies read it. Doing this twice gives the position back."""
        return position

    def one_player(self, side: int) -> Game:
        """A side's game against its default opponent."""
        return _against_default(self, side)

    def bind(self, side: int, opponent: Policy | Act) -> "BoundGame":
        """The one-player game of `side`, in which `opponent` plays the other."""
        if not callable(opponent):
            raise UserError(f"an opponent is a policy, or a function of (params, states, keys), not {opponent!r}")
        if not isinstance(opponent, Policy):
            opponent = Policy(opponent, name=getattr(opponent, "__name__", "custom"))
        return BoundGame.of(self, side, opponent.for_game(self.one_player(1 - side)))

    def init(self, key: Key[Array, ""]) -> TwoPlayerState:
        return TwoPlayerState(self.start(one_key(key)), jnp.int32(FIRST), jnp.zeros(2, jnp.float32))

    def observe(self, state: TwoPlayerState, side: int) -> Float[Array, "..."]:
        return self.side(side).observe(self.seen_by(state.position, side))

    def legal_actions(self, state: TwoPlayerState, side: int) -> Bool[Array, "*tokens vocabulary"]:
        return self.side(side).legal_actions(self.seen_by(state.position, side))

    def outcome(self, state: TwoPlayerState, side: int) -> Outcome:
        return self.side(side).outcome(self.seen_by(state.position, side))

    @property
    def action_length(self) -> int:
        return max(self.side(side).grammar.length for side in (FIRST, SECOND))

    @jax.jit(static_argnums=0)
    def step(self, state: TwoPlayerState, action: Int[ArrayLike, " tokens"], key: Key[Array, ""]) -> TwoPlayerState:
        """Plays the move of the side that is to play. A finished game stays as it is, with rewards of 0.

        Args:
            action: `action_length` tokens, of which a side with shorter actions uses the first.
        """
        check_one_game(state)
        action = jnp.atleast_1d(int32_tokens(action))
        check_shape(action, (self.action_length,), f"an action is padded to {self.action_length} tokens")
        dice, _ = self.draw(one_key(key))
        moves = (
            self.move(state.position, side, action[: self.side(side).grammar.length], dice) for side in (FIRST, SECOND)
        )
        moved = state._replace(position=select(state.to_play == FIRST, *moves), to_play=1 - state.to_play)
        after = select(state.terminated, state, moved)
        gains = [self.outcome(after, side).score - self.outcome(state, side).score for side in (FIRST, SECOND)]
        return after._replace(rewards=jnp.stack(gains).astype(jnp.float32))


@lru_cache(maxsize=32)
def _against_default(two_player: TwoPlayerGame, side: int) -> "BoundGame":
    return BoundGame.of(two_player, side, two_player.default_player(1 - side))


class HasTwoSides:
    """For a one-player game that is one side of a `TwoPlayerGame`."""

    two_player: Any
    side: Any

    @property
    def default_opponent(self) -> Policy:
        return self.two_player.default_player(1 - self.side)

    @property
    def opponent(self) -> Policy:
        return self.default_opponent

    @property
    def opponent_name(self) -> str:
        return self.opponent.name

    def against(self, policy: Policy | Act) -> "BoundGame":
        """This side's game against a policy of the other side, whose parameters become the game's `params`."""
        return self.two_player.bind(self.side, policy)

    def other_side(self, policy: Policy | Act) -> "BoundGame":
        """The other side's game, against a policy of this side."""
        return self.two_player.bind(1 - self.side, policy)


@dataclass(frozen=True)
class BoundGame(HasTwoSides, Game):
    """One side's game against a policy. In its states that side is to play, so side 1's begin after the first move.

    Opponents that differ only in their parameters and names share every compiled program.
    """

    two_player: TwoPlayerGame
    side: int
    _act: ByValue = field(repr=False)
    _params: ByValue = field(repr=False)
    _policy: Policy = field(compare=False, repr=False)

    can_truncate: ClassVar[bool] = False

    @classmethod
    def of(cls, two_player: TwoPlayerGame, side: int, opponent: Policy) -> Self:
        if opponent.on_host:
            raise UserError(f"{opponent.name} runs outside JAX, so it cannot be an opponent: give its Orbax checkpoint")
        return cls(two_player, side, ByValue(opponent.act), ByValue(opponent.params), replace(opponent, params=None))

    @property
    def params(self) -> PyTree:
        return self._params.value

    def with_params(self, params: PyTree) -> Self:
        return replace(self, _params=ByValue(params))

    @property
    def opponent(self) -> Policy:
        return replace(self._policy, params=self.params)

    @jax.jit
    def init(self, key: Key[Array, ""]) -> State:
        game, key = self.two_player, one_key(key)
        position = game.start(key)
        if self.side == SECOND:
            dice, opponent_key = game.draw(jax.random.fold_in(key, OPENING_ROUND))
            position = self._opponent_moves(position, dice, opponent_key)
        return game.seen_by(position, self.side)._replace(invalid=jnp.bool(False), reward=jnp.float32(0))

    @jax.jit
    def step(self, state: State, action: Int[ArrayLike, " tokens"], key: Key[Array, ""]) -> State:
        """This side's move, and then the opponent's."""
        check_one_game(state)
        game, action = self.two_player, jnp.atleast_1d(int32_tokens(action))
        check_shape(action, (self.grammar.length,), f"an action is {self.grammar.length} whole numbers")
        dice, opponent_key = game.draw(one_key(key))
        moved = game.move(game.seen_by(state, self.side), self.side, action, dice)
        answered = self._opponent_moves(moved, dice, opponent_key)
        if self.side == SECOND:  # the answer belongs to the next round
            answered = select(moved.terminated, moved, answered)
        after = game.seen_by(answered, self.side)
        reward = self.outcome(after).score - self.outcome(state).score
        return after._replace(invalid=moved.invalid, reward=reward.astype(jnp.float32))

    def _opponent_moves(self, position: State, dice: PyTree, key: Key[Array, ""]) -> State:
        game, other = self.two_player, 1 - self.side

        def act(params: PyTree, states: State, keys: Key[Array, " games"]) -> Int[Array, "games tokens"]:
            return checked_actions(game.one_player(other), self._act.value(params, states, keys), len(keys))

        batch_of_one = jax.tree.map(lambda leaf: leaf[None], (game.seen_by(position, other), key))
        action = take(_merging_batches(act)(self.params, *batch_of_one), 0)
        return game.move(position, other, action, dice)

    @cached_property
    def _own(self) -> Side:
        return self.two_player.side(self.side)

    @property
    def rules(self) -> Any:
        return self.two_player.rules

    @property
    def name(self) -> str:  # type: ignore[override]
        return self._own.name

    @property
    def endings(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._own.endings

    @property
    def opponent_rules(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._own.opponent_rules

    @property
    def grammar(self) -> Grammar:  # type: ignore[override]
        return self._own.grammar

    @property
    def max_turns(self) -> int:
        return self._own.max_turns

    def observe(self, state: State) -> Float[Array, "..."]:
        return self._own.observe(state)

    def observation_bounds(self) -> tuple[Float[ArrayLike, "..."], Float[ArrayLike, "..."]]:
        return self._own.observation_bounds()

    def legal_actions(self, state: State) -> Bool[Array, "*tokens vocabulary"]:
        return self._own.legal_actions(state)

    def outcome(self, state: State) -> Outcome:
        return self._own.outcome(state)

    def features(self) -> Features:
        return self._own.features()

    def progress(self, state: State) -> dict[str, Array]:
        return self._own.progress(state)

    def imagine(self, state: State, key: Key[Array, ""]) -> State:
        return self._own.imagine(state, key)


def _merging_batches(act: Act) -> Act:
    """`act`, to which a caller's `vmap` gives one larger batch: minimax groups a batch's games to save work."""
    merging = jax.custom_batching.custom_vmap(act)

    @merging.def_vmap
    def _(size: int, batched: list[PyTree], params: PyTree, *games: PyTree) -> tuple[Array, bool]:
        states, keys = with_batch_axis(size, games, tuple(batched[1:]))
        if any(jax.tree.leaves(batched[0])):  # each has an opponent of its own
            axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, batched[0])
            return jax.vmap(act, (axes, 0, 0))(params, states, keys), True
        flat = jax.tree.map(lambda leaf: leaf.reshape(keys.size, *leaf.shape[2:]), (states, keys))
        return merging(params, *flat).reshape(*keys.shape, -1), True

    return merging


def describe_opponent(game: Game) -> dict[str, Any] | None:
    """A bound opponent as JSON data, for work that must resume against the same one. The rules describe any other."""
    if not isinstance(game, BoundGame):
        return None
    opponent = game.opponent
    return {"name": opponent.name, "settings": opponent.settings, "fingerprint": opponent.fingerprint()}
