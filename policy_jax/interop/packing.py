"""One game driven from Python, with its state and key packed in a single vector.

A compiled call costs a microsecond or two for each array that goes in or out, which for one game is more than
the step itself.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Key

from policy_jax.checks import typed_keys
from policy_jax.game import Game, State
from policy_jax.pytrees import Traced


class Episode(NamedTuple):
    """A game, and the data of the key that its later steps draw from."""

    seed: Int[Array, "2"]
    state: State


def draw_seeds(generator: np.random.Generator, games: int) -> Int[np.ndarray, "games 2"]:
    return generator.integers(-(2**31), 2**31, (games, 2), np.int32)


class _Fields:
    """Where each leaf of a state lies in the vector. Games that differ only in their params share one."""

    def __init__(self, game: Traced) -> None:
        like = jax.eval_shape(lambda game: game.value.init(jax.random.key(0)), game)
        self.game_structure = jax.tree.structure(game)
        self.leaves, self.structure = jax.tree.flatten(like)
        edges = np.cumsum([2, *map(_length, self.leaves)]).tolist()
        self.words = edges[-1]
        self.places = list(zip(map(slice, edges, edges[1:]), self.leaves, strict=True))
        self.by_name = jax.tree.unflatten(self.structure, self.places)


@lru_cache(maxsize=64)
def _shared_fields(structure: Any, arrays: tuple[jax.ShapeDtypeStruct, ...], default_int: np.dtype) -> _Fields:
    """`default_int` is part of the cache's key, since 64-bit mode can change a state's layout."""
    return _Fields(jax.tree.unflatten(structure, arrays))


@jax.tree_util.register_pytree_node_class
class Packed:
    """A pytree of its game's params, so that each function compiles once for all games of one shape."""

    def __init__(self, fields: _Fields, arrays: Sequence[Array]) -> None:
        self._fields, self._arrays = fields, arrays

    @classmethod
    def of(cls, game: Game) -> Self:
        arrays, structure = jax.tree.flatten(jax.device_put(Traced(game)))
        shapes = tuple(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays)
        packed = cls(_shared_fields(structure, shapes, jax.dtypes.canonicalize_dtype(int)), arrays)
        packed.game = game
        return packed

    @cached_property
    def game(self) -> Game:
        return jax.tree.unflatten(self._fields.game_structure, self._arrays).value

    def tree_flatten(self) -> tuple[Sequence[Array], _Fields]:
        return self._arrays, self._fields

    @classmethod
    def tree_unflatten(cls, fields: _Fields, arrays: Sequence[Array]) -> Self:
        return cls(fields, arrays)

    def __reduce__(self) -> tuple[Callable[[Game], "Packed"], tuple[Game]]:
        return Packed.of, (self.game,)

    def start(self, seed: Int[Array, "2"]) -> Episode:
        now, later = _split(seed)
        return self._episode(later, self.game.init(now))

    def play(self, episode: Episode, action: Int[Array, " tokens"]) -> Episode:
        now, later = _split(episode.seed)
        return self._episode(later, self.game.step(episode.state, action, now))

    def _episode(self, key: Key[Array, ""], state: State) -> Episode:
        # A step may widen a type, above all in 64-bit mode, but the layout is that of a new game.
        leaves = (
            jnp.asarray(leaf).astype(like.dtype)
            for leaf, like in zip(jax.tree.leaves(state), self._fields.leaves, strict=True)
        )
        return Episode(jax.random.key_data(key).view(jnp.int32), jax.tree.unflatten(self._fields.structure, leaves))

    def advance(self, inputs: Int[Array, " words+tokens"]) -> Int[Array, " words"]:
        """`step`, for use inside `jit`."""
        inputs = inputs.astype(jnp.int32)
        return _pack(self.play(Episode(inputs[:2], self.state(inputs)), inputs[self._fields.words :]))

    def reset(self, generator: np.random.Generator) -> Int[np.ndarray, " words"]:
        return np.asarray(_reset(self, draw_seeds(generator, 1)[0]))

    def step(self, words: Int[np.ndarray, " words"], action: Int[np.ndarray, " tokens"]) -> Int[np.ndarray, " words"]:
        return np.asarray(_step(self, np.concatenate([words, action])))

    def next_key(self, words: Int[Array, " words"]) -> Key[Array, ""]:
        """The key that the next step will draw from."""
        return _split(words[:2])[0]

    def observe(self, words: Int[np.ndarray, " words"]) -> np.ndarray:
        return np.array(_observe(self, words))

    def state(self, words: Any) -> State:
        return jax.tree.unflatten(self._fields.structure, (_leaf(words, *place) for place in self._fields.places))

    def with_state(self, words: Int[np.ndarray, " words"], state: State) -> Int[np.ndarray, " words"]:
        """Another state, with the same key."""
        leaves = zip(jax.tree.leaves(state), self._fields.leaves, strict=True)
        return _pack((words[:2], [np.asarray(leaf).astype(like.dtype) for leaf, like in leaves]), np)

    def with_seed(self, words: Int[np.ndarray, " words"], generator: np.random.Generator) -> Int[np.ndarray, " words"]:
        """The same state, with another key."""
        return np.concatenate([draw_seeds(generator, 1)[0], words[2:]])

    def field(self, words: Int[np.ndarray, " words"], name: str) -> Any:
        """One scalar of the state, without unpacking the rest."""
        place, like = getattr(self._fields.by_name, name)
        if like.dtype == np.int32:
            return words.item(place.start)
        return bool(words.item(place.start)) if like.dtype == bool else _leaf(words, place, like).item()


_reset = jax.jit(lambda packed, seed: _pack(packed.start(seed)))
_step = jax.jit(Packed.advance)
_observe = jax.jit(lambda packed, words: packed.game.observe(packed.state(words)))


def _split(seed: Int[Array, "2"]) -> Key[Array, "2"]:
    return jax.random.split(typed_keys(seed.view(jnp.uint32)))


def _length(like: jax.ShapeDtypeStruct) -> int:
    return like.size * max(like.dtype.itemsize // 4, 1)


def _pack(episode: tuple, xp: Any = jnp) -> Any:
    """Every bit of every leaf. An element narrower than a word gets a word to itself."""
    parts = []
    for leaf in map(xp.ravel, jax.tree.leaves(episode)):
        parts.append(leaf.view(jnp.int32) if leaf.itemsize >= 4 else leaf.view(f"u{leaf.itemsize}").astype(jnp.int32))
    return xp.concatenate(parts)


def _leaf(words: Any, place: slice, like: jax.ShapeDtypeStruct) -> Any:
    part, itemsize = words[place], like.dtype.itemsize
    return (part if itemsize >= 4 else part.astype(f"u{itemsize}")).view(like.dtype).reshape(like.shape)
