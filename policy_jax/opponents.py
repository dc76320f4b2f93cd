"""A game against many opponents at once, for training."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, NoReturn, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key, PyTree, UInt32

from mousehive_core.errors import UserError
from policy_jax.batching import take
from policy_jax.checks import typed_keys
from policy_jax.game import Game, State
from policy_jax.policy import Policy
from policy_jax.pytrees import ByValue
from policy_jax.randomness import opponent_key, start_key
from policy_jax.two_player import split_memory, with_memory
from policy_jax.wrappers import Wrapper

MAX_OPPONENTS = 256


class Between(NamedTuple):
    """A distribution of opponents. For each game, every number in `policy.params` is drawn from `low` to `high`."""

    policy: Policy
    low: Float[np.ndarray, "..."]
    high: Float[np.ndarray, "..."]


Opponent: TypeAlias = Policy | Between


@partial(jax.tree_util.register_dataclass, data_fields=["policy", "stacked", "high"], meta_fields=["size"])
@dataclass(frozen=True, eq=False)
class _Group:
    """Opponents that differ only in their params, and so play side by side under one `vmap`.

    Attributes:
        policy: it has their params if they are all one opponent, and otherwise none.
        stacked: their params, or the low ends of their ranges; None if they are all one opponent.
        high: the high ends of their ranges.
    """

    policy: Policy
    stacked: PyTree
    high: Float[Array | np.ndarray, "size ..."] | None
    size: int

    def play(self, work: Callable[..., State], episode_keys: UInt32[Array, "envs size 2"], *inputs: PyTree) -> State:
        """`work(opponent, episode_key, *inputs)` in each env. The opponents are the second axis."""

        def one_env(params: PyTree, high: Array | np.ndarray | None, key: UInt32[Array, "2"], *inputs: PyTree) -> State:
            if high is not None:
                share = jax.random.uniform(opponent_key(typed_keys(key)), high.shape, jnp.float32)
                params = params + share * (high - params)
            return work(self.policy if params is None else replace(self.policy, params=params), key, *inputs)

        def one_opponent(params: PyTree, high: Array | np.ndarray | None, inputs: tuple) -> State:
            return jax.vmap(partial(one_env, params, high))(*inputs)

        return jax.vmap(one_opponent, (0, 0, 1), 1)(self.stacked, self.high, (episode_keys, *inputs))


@dataclass(frozen=True)
class OpponentPool(Wrapper):
    """A game whose envs are dealt to its opponents in turn, so each env pays for one opponent's move alone.

    It is played a batch at a time. Pools whose opponents differ only in their params share their compiled programs.
    `make_pool` makes one.
    """

    groups: ByValue
    opponents: tuple[Opponent, ...] = field(default=(), compare=False)

    opponent_name = "a pool"

    @property
    def class_name(self) -> str:
        return self.game.class_name

    @property
    def params(self) -> PyTree:
        return self.game.params, self.groups.value

    def with_params(self, params: PyTree) -> Self:
        own, groups = params
        return replace(self, game=self.game if own is None else self.game.with_params(own), groups=ByValue(groups))

    def without_params(self) -> Self:
        return replace(self, game=self.game.without_params(), groups=ByValue(None), opponents=())

    def against(self, policy: Any) -> Game:  # type: ignore[override]
        return self.game.against(policy)

    def other_side(self, policy: Any = None) -> Game:  # type: ignore[override]
        return self.game.other_side(policy)

    def step(self, *_: Any) -> NoReturn:
        raise UserError("a pool of opponents cannot step a single game, as a search or an imagined future does")

    def init_envs(self, episode_keys: UInt32[Array, "envs 2"]) -> State:
        def init(opponent: Policy, key: UInt32[Array, "2"], *_: None) -> State:
            return self.game.against(opponent).init(start_key(typed_keys(key)))

        return self._dealt(init, None, episode_keys)

    def step_envs(
        self,
        episode_keys: UInt32[Array, "envs 2"],
        states: State,
        actions: Int[Array, "envs tokens"],
        keys: Key[Array, " envs"],
    ) -> State:
        def step(opponent: Policy, _: Array, state: State, action: Array, key: Array, memory: PyTree) -> State:
            return self.game.against(opponent).step(with_memory(state, memory), action, typed_keys(key))

        states, memories = split_memory(states)
        return self._dealt(step, memories, episode_keys, states, actions, jax.random.key_data(keys))

    def _dealt(self, work: Callable[..., State], memories: tuple | None, *inputs: PyTree) -> State:
        """`work(opponent, *inputs, memory)` in each env. Every env has room for the memory of each group."""
        groups: tuple[_Group, ...] = self.groups.value
        envs, size = len(inputs[0]), sum(group.size for group in groups)
        everything = inputs, memories or (None,) * len(groups)
        if envs % size:
            everything = take(everything, np.arange(envs + -envs % size) % envs)
        inputs, memories = jax.tree.map(lambda leaf: leaf.reshape(-1, size, *leaf.shape[1:]), everything)

        states, new_memories, first = [], [], 0
        for group, memory in zip(groups, memories or (), strict=True):
            own = np.s_[:, first : first + group.size]
            state, memory = split_memory(group.play(work, *take((*inputs, memory), own)))
            states.append(state)
            new_memories.append(take(memory, np.s_[:, np.clip(np.arange(size) - first, 0, group.size - 1)]))
            first += group.size
        joined = jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), *states)
        if jax.tree.leaves(new_memories):
            joined = with_memory(joined, tuple(new_memories))
        return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:envs], joined)

    def one_by_one(self) -> list[tuple[Game, float]]:
        counts, distinct = Counter(map(id, self.opponents)), {id(opponent): opponent for opponent in self.opponents}
        return [(make_pool(self.game, [distinct[key]]), count / len(self.opponents)) for key, count in counts.items()]

    def describe_opponents(self) -> dict[str, Any]:
        def one(opponent: Opponent) -> dict[str, Any]:
            if isinstance(opponent, Between):
                return {"low": np.asarray(opponent.low).tolist(), "high": np.asarray(opponent.high).tolist()}
            return {"weights": opponent.fingerprint(), "settings": opponent.settings, "sees": opponent.sees}

        return {f"opponent {number}": one(opponent) for number, opponent in enumerate(self.opponents, 1)}


def _group(policies: list[Policy], opponents: list[Any]) -> _Group:
    first, size = policies[0], len(policies)
    if isinstance(opponents[0], Between):
        lows = np.array([opponent.low for opponent in opponents], np.float32)
        highs = np.array([opponent.high for opponent in opponents], np.float32)
        return _Group(replace(first, params=None), lows, highs, size)
    if all(opponent is opponents[0] for opponent in opponents):
        return _Group(first, None, None, size)
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *(policy.params for policy in policies))
    return _Group(replace(first, params=None), stacked, None, size)


def make_pool(game: Game, opponents: Sequence[Opponent]) -> OpponentPool:
    """Each opponent gets an equal share of the envs, so one that is given twice gets two."""
    if not 1 <= len(opponents) <= MAX_OPPONENTS:
        raise UserError(f"a pool holds 1 to {MAX_OPPONENTS} opponents, not {len(opponents)}")
    kinds: dict[Hashable, tuple[list[Policy], list[Opponent]]] = {}
    for opponent in opponents:
        if not isinstance(opponent, Policy | Between):
            raise UserError(f"an opponent is a Policy or a Between, not {opponent!r}")
        bound: Any = game.against(opponent.policy if isinstance(opponent, Between) else opponent)
        policy = bound.opponent
        if isinstance(opponent, Between):
            _check_range(opponent, policy.params)
        shapes = jax.tree.structure(policy.params), tuple(map(np.shape, jax.tree.leaves(policy.params)))
        kind = isinstance(opponent, Between), ByValue(replace(policy, params=None)), shapes
        policies, members = kinds.setdefault(kind, ([], []))
        policies.append(policy)
        members.append(opponent)
    return OpponentPool(game, ByValue(tuple(_group(*kind) for kind in kinds.values())), tuple(opponents))


def _check_range(between: Between, params: PyTree) -> None:
    name, low, high = between.policy.name, np.asarray(between.low), np.asarray(between.high)
    if not low.shape == high.shape == getattr(params, "shape", None):
        raise UserError(f"a range of '{name}' needs params that are one array, and a low and a high end of its shape")
    if not (low <= high).all():
        raise UserError(f"a range of '{name}' runs from low to high, not from {low.tolist()} to {high.tolist()}")
