"""The contract of a game whose two sides take turns, and the one-player games made by binding an opponent to it."""

from abc import ABC, abstractmethod
from collections import namedtuple
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, PyTree

from mousehive_core.errors import UserError
from policy_jax.batching import select, take, with_batch_axis
from policy_jax.checks import check_one_game, check_shape, int32_tokens, one_key
from policy_jax.game import Features, Game, Outcome, State, class_name
from policy_jax.policy import Act, Policy, as_policy
from policy_jax.pytrees import ByValue

FIRST, SECOND = 0, 1
OPENING_ROUND = 2**31  # folded into the key of `init`; small numbers would repeat the words that draw the position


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
    def side(self, side: int) -> Any:
        """What one side sees, may do, and plays for, in the states of `seen_by`.

        It is a `Game`, or has those of its members that do not depend on the opponent: `name`, `endings`, `grammar`,
        `max_turns`, `opponent_rules`, `observe`, `observation_bounds`, `legal_actions`, `outcome`, `features`,
        `progress` and `imagine`.
        """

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

    def bind(self, side: int, opponent: Policy | Act) -> Game:
        """The one-player game of `side`, in which `opponent` plays the other."""
        return self.one_player(side).against(opponent)

    def with_rules(self, rules: Any) -> Self:
        """The same game under other rules."""
        return replace(self, rules=rules)  # type: ignore[type-var]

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
    return BoundGame(two_player, side, bound=ByValue(two_player.default_player(1 - side)))


def other_game(game: Any) -> Game:
    """The game that an opponent of `game` is built for."""
    if game.two_player is None:
        raise UserError(f"the {game.name} game has one player and no other side, so it takes no opponent")
    return game.two_player.one_player(1 - game.side)


@cache
def _with_memory_field(kind: Any) -> type:
    """A NamedTuple's class, with its methods, and one field more."""
    longer = namedtuple(kind.__name__, [*kind._fields, "opponent_memory"])  # type: ignore[misc]
    return type(kind.__name__, (longer, kind), {"plain": kind, "__reduce__": lambda s: (with_memory, split_memory(s))})


def with_memory(state: State, memory: PyTree) -> State:
    """A state that also holds its opponent's memory, if there is one, as the field `opponent_memory`."""
    return state if memory is None else _with_memory_field(state.__class__)(*state, memory)


def split_memory(state: State) -> tuple[State, PyTree]:
    """The inverse of `with_memory`."""
    return (state.plain(*state[:-1]), state[-1]) if hasattr(state, "opponent_memory") else (state, None)


class HasTwoSides:
    """For a one-player game that is one side of a `TwoPlayerGame`. It gives `two_player` and `side`."""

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

    def against(self, policy: Policy | Act) -> Game:
        """This side's game against a policy of the other side, whose parameters become the game's `params`."""
        self._refuse_lost_methods("another opponent")
        return BoundGame(self.two_player, self.side).against(policy)

    def other_side(self, policy: Policy | Act | None = None) -> Game:
        """The other side's game, against a policy of this side, or else its default opponent."""
        self._refuse_lost_methods("its other side")
        return other_game(self) if policy is None else other_game(self).against(policy)

    def _refuse_lost_methods(self, wanted: str) -> None:
        """A subclass's `step` plays a whole round, and a game that is bound anew plays the sides' moves one by one."""
        is_carried = type(self.two_player.side(self.side)) is type(self)
        lost = {"step", "play"} if is_carried else {"step", "play", "init", "observe", "outcome", "legal_actions"}
        for kind in type(self).__mro__:
            if "two_player" in vars(kind) or "two_player" in vars(self):
                return
            for name in lost & vars(kind).keys():
                raise UserError(
                    f"{kind.__name__} replaces {name}, which {wanted} would not play by: "
                    "change the moves of its two-player game instead"
                )


@dataclass(frozen=True)
class HoldsOpponent(HasTwoSides, Game):
    """One side's game, whose opponent is a field. So `against` keeps the game's class, with all that it replaces.

    Opponents that differ only in their parameters and names share every compiled program.

    Attributes:
        bound: the opponent's `Policy`, or None for the one that the rules describe.
    """

    bound: ByValue | None = field(default=None, kw_only=True, repr=False)

    can_truncate: ClassVar[bool] = False

    @property
    def opponent(self) -> Policy:
        return self.bound.value if self.bound else self.default_opponent

    @property
    def params(self) -> PyTree:
        return self.bound.value.params if self.bound else None

    def with_params(self, params: PyTree) -> Self:
        if self.bound is None:
            return super().with_params(params)
        return replace(self, bound=ByValue(replace(self.opponent, params=params)))

    def against(self, policy: Policy | Act) -> Self:
        if not callable(policy):
            raise UserError(f"an opponent is a policy, or a function of (params, states, keys), not {policy!r}")
        opponent = as_policy(other_game(self), policy)
        if opponent.on_host:
            raise UserError(f"{opponent.name} runs outside JAX, so it cannot be an opponent: give its Orbax checkpoint")
        return replace(self, bound=ByValue(opponent))

    def with_rules(self, rules: Any) -> Self:
        """A bound opponent stays, unless the changes describe another."""
        changed = replace(self, rules=rules, bound=None)  # type: ignore[call-arg]
        is_described = any(getattr(rules, name) != getattr(self.rules, name) for name in self.opponent_rules)
        return changed.against(self.opponent) if self.bound and not is_described else changed

    def describe_opponents(self) -> dict[str, Any]:
        if self.bound is None:
            return {}
        return {"opponent": {"settings": self.opponent.settings, "fingerprint": self.opponent.fingerprint()}}

    def with_new_memory(self, state: State) -> State:
        """The state, with the memory that a bound opponent starts from."""
        memory = take(self.opponent.first_memory(1), 0) if self.bound else None
        return with_memory(split_memory(state)[0], memory)

    def opponent_acts(self, position: State, key: Key[Array, ""]) -> tuple[State, Int[Array, " tokens"]]:
        """The position with the bound opponent's next memory, and that opponent's action there."""
        game, other = self.two_player, 1 - self.side
        opponent, grammar = self.opponent, game.side(other).grammar

        def decide(params: PyTree, states: State, keys: Key[Array, " games"], memory: PyTree) -> tuple[Array, PyTree]:
            return replace(opponent, params=params).decide(grammar, states, keys, memory)

        position, memory = split_memory(position)
        batch_of_one = take((game.seen_by(position, other), key, memory), None)
        action, memory = take(_merging_batches(decide)(opponent.params, *batch_of_one), 0)
        return with_memory(position, memory), action


@dataclass(frozen=True)
class BoundGame(HoldsOpponent):
    """A side of any `TwoPlayerGame`. In its states that side is to play, so side 1's begin after the first move."""

    two_player: TwoPlayerGame = field()
    side: int = field()

    def __getattr__(self, name: str) -> Any:
        if name not in ("name", "endings", "grammar", "max_turns"):
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        return getattr(self._own, name)

    @cached_property
    def _own(self) -> Any:
        return self.two_player.side(self.side)

    @property
    def rules(self) -> Any:
        return self.two_player.rules

    @property
    def opponent_rules(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._own.opponent_rules

    @property
    def added_rules(self) -> tuple[str, ...]:  # type: ignore[override]
        return getattr(self._own, "added_rules", ())

    @property
    def class_name(self) -> str:
        first = self.two_player.side(FIRST)
        return first.class_name if isinstance(first, Game) else class_name(type(self.two_player))

    def with_rules(self, rules: Any) -> Self:
        changed = self.two_player.with_rules(rules)
        is_default = self == _against_default(self.two_player, self.side)
        opponent = changed.default_player(1 - self.side) if is_default else self.opponent
        return replace(self, two_player=changed).against(opponent)

    @jax.jit
    def init(self, key: Key[Array, ""]) -> State:
        game, key = self.two_player, one_key(key)
        position = self.with_new_memory(game.start(key))
        if self.side == SECOND:
            position = self._opponent_moves(position, *game.draw(jax.random.fold_in(key, OPENING_ROUND)))
        return self._seen(position)._replace(invalid=jnp.bool(False), reward=jnp.float32(0))

    @jax.jit
    def step(self, state: State, action: Int[ArrayLike, " tokens"], key: Key[Array, ""]) -> State:
        """This side's move, and then the opponent's."""
        check_one_game(state)
        action = jnp.atleast_1d(int32_tokens(action))
        check_shape(action, (self.grammar.length,), f"an action is {self.grammar.length} whole numbers")
        dice, opponent_key = self.two_player.draw(one_key(key))
        moved = self._moves(self._seen(state), self.side, action, dice)
        answered = self._opponent_moves(moved, dice, opponent_key)
        if self.side == SECOND:  # the answer belongs to the next round
            answered = select(moved.terminated, moved, answered)
        after = self._seen(answered)
        reward = self.outcome(after).score - self.outcome(state).score
        return after._replace(invalid=moved.invalid, reward=reward.astype(jnp.float32))

    def _seen(self, position: State) -> State:
        position, memory = split_memory(position)
        return with_memory(self.two_player.seen_by(position, self.side), memory)

    def _moves(self, position: State, side: int, action: Int[Array, " tokens"], dice: PyTree) -> State:
        position, memory = split_memory(position)
        return with_memory(self.two_player.move(position, side, action, dice), memory)

    def _opponent_moves(self, position: State, dice: PyTree, key: Key[Array, ""]) -> State:
        position, action = self.opponent_acts(position, key)
        return self._moves(position, 1 - self.side, action, dice)

    def observe(self, state: State) -> Float[Array, "..."]:
        return self._own.observe(state)

    def observation_bounds(self) -> tuple[Float[ArrayLike, "..."], Float[ArrayLike, "..."]]:
        return self._own.observation_bounds()

    def legal_actions(self, state: State) -> Bool[Array, "*tokens vocabulary"]:
        return self._own.legal_actions(split_memory(state)[0])

    def outcome(self, state: State) -> Outcome:
        return self._own.outcome(state)

    def features(self) -> Features:
        return self._own.features()

    def progress(self, state: State) -> dict[str, Array]:
        return self._own.progress(state)

    def imagine(self, state: State, key: Key[Array, ""]) -> State:
        return self.with_new_memory(self._own.imagine(split_memory(state)[0], key))


def _merging_batches(decide: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`decide`, to which a caller's `vmap` gives one larger batch: minimax groups a batch's games to save work."""
    merging = jax.custom_batching.custom_vmap(decide)

    @merging.def_vmap
    def _(size: int, batched: list[PyTree], params: PyTree, *games: PyTree) -> tuple[PyTree, PyTree]:
        games = with_batch_axis(size, games, tuple(batched[1:]))
        if any(jax.tree.leaves(batched[0])):  # each has an opponent of its own
            axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, batched[0])
            decided = jax.vmap(decide, (axes, 0, 0, 0))(params, *games)
        else:
            flat = merging(params, *jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), games))
            decided = jax.tree.map(lambda leaf: leaf.reshape(size, -1, *leaf.shape[1:]), flat)
        return decided, jax.tree.map(lambda _: True, decided)

    return merging
