"""A game against many opponents at once, for training."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key, PyTree, UInt32

from mousehive_core.errors import UserError
from policy_jax.batching import take
from policy_jax.checks import typed_keys
from policy_jax.game import Game, State
from policy_jax.policy import Policy
from policy_jax.pytrees import Traced
from policy_jax.randomness import opponent_key, start_key

MAX_OPPONENTS = 256


class Between(NamedTuple):
    """A distribution of opponents. For each game, every number in `policy.params` is drawn from `low` to `high`."""

    policy: Policy
    low: Float[np.ndarray, "..."]
    high: Float[np.ndarray, "..."]


Opponent: TypeAlias = Policy | Between


@partial(jax.tree_util.register_dataclass, data_fields=["game", "stacked", "high"], meta_fields=["size"])
@dataclass(frozen=True, eq=False)
class _Group:
    """Opponents that differ only in their params, and so play side by side under one `vmap`.

    Attributes:
        game: the game against them. If they are all one opponent it has its params, and otherwise none.
        stacked: their params, or the low ends of their ranges; None if they are all one opponent.
        high: the high ends of their ranges.
    """

    game: Game
    stacked: PyTree
    high: Float[Array | np.ndarray, "size ..."] | None
    size: int

    def play(self, work: Callable[..., State], episode_keys: UInt32[Array, "envs size 2"], *inputs: PyTree) -> State:
        """`work(game, episode_key, *inputs)` in each env. The opponents are the second axis."""

        def one_env(params: PyTree, high: Array | np.ndarray | None, key: UInt32[Array, "2"], *inputs: PyTree) -> State:
            if high is not None:
                share = jax.random.uniform(opponent_key(typed_keys(key)), high.shape, jnp.float32)
                params = params + share * (high - params)
            return work(self.game if params is None else self.game.with_params(params), key, *inputs)

        def one_opponent(params: PyTree, high: Array | np.ndarray | None, inputs: tuple) -> State:
            return jax.vmap(partial(one_env, params, high))(*inputs)

        return jax.vmap(one_opponent, (0, 0, 1), 1)(self.stacked, self.high, (episode_keys, *inputs))


@partial(jax.tree_util.register_dataclass, data_fields=["game", "groups"], meta_fields=[], drop_fields=["opponents"])
@dataclass(frozen=True, eq=False)
class OpponentPool:
    """A game whose envs are dealt to its opponents in turn, so each env pays for one opponent's move alone.

    It is played a batch at a time, by the episode loop. Its facts and its observations are those of `game`. Pools whose
    opponents differ only in their params share their compiled programs. `make_pool` makes one.
    """

    game: Game
    groups: tuple[_Group, ...]
    opponents: tuple[Opponent, ...] = ()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "game"), name)

    @property
    def opponent_name(self) -> str:
        return "a pool"

    def step(self, *_: Any) -> NoReturn:
        raise UserError("a pool of opponents cannot step a single game, as a search or an imagined future does")

    def init_envs(self, episode_keys: UInt32[Array, "envs 2"]) -> State:
        return self._dealt(lambda game, key: game.init(start_key(typed_keys(key))), episode_keys)

    def step_envs(
        self,
        episode_keys: UInt32[Array, "envs 2"],
        states: State,
        actions: Int[Array, "envs tokens"],
        keys: Key[Array, " envs"],
    ) -> State:
        def step(game: Game, _: Array, state: State, action: Int[Array, " tokens"], key: UInt32[Array, "2"]) -> State:
            return game.step(state, action, typed_keys(key))

        return self._dealt(step, episode_keys, states, actions, jax.random.key_data(keys))

    def _dealt(self, work: Callable[..., State], *inputs: PyTree) -> State:
        envs, size = len(inputs[0]), sum(group.size for group in self.groups)
        if envs % size:
            inputs = take(inputs, np.arange(envs + -envs % size) % envs)
        inputs = jax.tree.map(lambda leaf: leaf.reshape(-1, size, *leaf.shape[1:]), inputs)
        results, first = [], 0
        for group in self.groups:
            results.append(group.play(work, *take(inputs, np.s_[:, first : first + group.size])))
            first += group.size
        return jax.tree.map(lambda *parts: jax.lax.collapse(jnp.concatenate(parts, 1), 0, 2)[:envs], *results)

    def one_by_one(self) -> list[tuple["OpponentPool", float]]:
        """The game against each opponent alone, and that opponent's share of the envs."""
        counts, distinct = Counter(map(id, self.opponents)), {id(opponent): opponent for opponent in self.opponents}
        return [(make_pool(self.game, [distinct[key]]), count / len(self.opponents)) for key, count in counts.items()]

    def describe(self) -> dict[str, Any]:
        """All that decides how the opponents play, as JSON data."""

        def one(opponent: Opponent) -> dict[str, Any]:
            if isinstance(opponent, Between):
                return {"low": np.asarray(opponent.low).tolist(), "high": np.asarray(opponent.high).tolist()}
            return {"weights": opponent.fingerprint(), "settings": opponent.settings, "sees": opponent.sees}

        return {f"opponent {number}": one(opponent) for number, opponent in enumerate(self.opponents, 1)}


def _stack(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _group(games: list[Game], opponents: list[Any]) -> _Group:
    first = opponents[0]
    if isinstance(first, Between):
        lows = np.array([opponent.low for opponent in opponents], np.float32)
        highs = np.array([opponent.high for opponent in opponents], np.float32)
        return _Group(games[0].without_params(), lows, highs, len(games))
    if all(opponent is first for opponent in opponents):
        return _Group(games[0], None, None, len(games))
    return _Group(games[0].without_params(), _stack([game.params for game in games]), None, len(games))


def _kind(game: Game, opponent: Opponent) -> Hashable:
    traced = Traced(game)
    return isinstance(opponent, Between), jax.tree.structure(traced), tuple(map(np.shape, jax.tree.leaves(traced)))


def check_has_other_side(game: Game) -> None:
    if not hasattr(game, "against"):
        raise UserError(f"the {game.name} game has no other side, so it takes no opponents")


def make_pool(game: Any, opponents: Sequence[Opponent]) -> OpponentPool:
    """Each opponent gets an equal share of the envs, so one that is given twice gets two."""
    check_has_other_side(game)
    if not 1 <= len(opponents) <= MAX_OPPONENTS:
        raise UserError(f"a pool holds 1 to {MAX_OPPONENTS} opponents, not {len(opponents)}")
    kinds: dict[Hashable, tuple[list[Game], list[Opponent]]] = {}
    for opponent in opponents:
        if not isinstance(opponent, Policy | Between):
            raise UserError(f"an opponent is a Policy or a Between, not {opponent!r}")
        bound = game.against(opponent.policy if isinstance(opponent, Between) else opponent)
        if isinstance(opponent, Between):
            _check_range(opponent, bound.params)
        games, members = kinds.setdefault(_kind(bound, opponent), ([], []))
        games.append(bound)
        members.append(opponent)
    return OpponentPool(game, tuple(_group(*kind) for kind in kinds.values()), tuple(opponents))


def _check_range(between: Between, params: PyTree) -> None:
    name, low, high = between.policy.name, np.asarray(between.low), np.asarray(between.high)
    if not low.shape == high.shape == getattr(params, "shape", None):
        raise UserError(f"a range of '{name}' needs params that are one array, and a low and a high end of its shape")
    if not (low <= high).all():
        raise UserError(f"a range of '{name}' runs from low to high, not from {low.tolist()} to {high.tolist()}")
