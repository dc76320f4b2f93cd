"""One game driven from Python, with its state and key packed in a single vector.

A compiled call costs a microsecond or two for each array that goes in or out, which for one game is more than
the step itself.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Key

from policy_jax.checks import typed_keys
from policy_jax.game import Game, State


class Episode(NamedTuple):
    """A game, and the data of the key that its later steps draw from."""

    seed: Int[Array, "2"]
    state: State


def draw_seeds(generator: np.random.Generator, games: int) -> Int[np.ndarray, "games 2"]:
    return generator.integers(-(2**31), 2**31, (games, 2), np.int32)


class Packed:
    def __init__(self, game: Game) -> None:
        like = jax.eval_shape(lambda: game.init(jax.random.key(0)))
        self.game, (self._leaves, self._structure) = game, jax.tree.flatten(like)
        self._edges = np.cumsum([2, *map(_length, self._leaves)]).tolist()
        places = map(slice, self._edges, self._edges[1:])
        self._places = list(zip(places, self._leaves, strict=True))
        self._fields = jax.tree.unflatten(self._structure, self._places)
        self._reset, self._step = jax.jit(lambda seed: _pack(self.start(seed))), jax.jit(self.advance)
        self._observe = jax.jit(lambda words: game.observe(self.state(words)))

    @staticmethod
    def of(game: Game) -> "Packed":
        """The one that all users of equal games share, so that each function compiles once."""
        return _shared(game, jax.dtypes.canonicalize_dtype(int))

    def __reduce__(self) -> tuple[Callable[[Game], "Packed"], tuple[Game]]:
        return Packed.of, (self.game,)  # compiled functions cannot be pickled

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
            for leaf, like in zip(jax.tree.leaves(state), self._leaves, strict=True)
        )
        return Episode(jax.random.key_data(key).view(jnp.int32), jax.tree.unflatten(self._structure, leaves))

    def advance(self, inputs: Int[Array, " words+tokens"]) -> Int[Array, " words"]:
        """`step`, for use inside `jit`."""
        inputs = inputs.astype(jnp.int32)
        return _pack(self.play(Episode(inputs[:2], self.state(inputs)), inputs[self._edges[-1] :]))

    def reset(self, generator: np.random.Generator) -> Int[np.ndarray, " words"]:
        return np.asarray(self._reset(draw_seeds(generator, 1)[0]))

    def step(self, words: Int[np.ndarray, " words"], action: Int[np.ndarray, " tokens"]) -> Int[np.ndarray, " words"]:
        return np.asarray(self._step(np.concatenate([words, action])))

    def observe(self, words: Int[np.ndarray, " words"]) -> np.ndarray:
        return np.array(self._observe(words))

    def state(self, words: Any) -> State:
        return jax.tree.unflatten(self._structure, (_leaf(words, *place) for place in self._places))

    def field(self, words: Int[np.ndarray, " words"], name: str) -> Any:
        """One scalar of the state, without unpacking the rest."""
        return _leaf(words, *getattr(self._fields, name)).item()


@cache
def _shared(game: Game, default_int: np.dtype) -> Packed:
    """`default_int` is part of the cache's key, since 64-bit mode can change a state's layout."""
    return Packed(game)


def _split(seed: Int[Array, "2"]) -> Key[Array, "2"]:
    return jax.random.split(typed_keys(seed.view(jnp.uint32)))


def _length(like: jax.ShapeDtypeStruct) -> int:
    return like.size * max(like.dtype.itemsize // 4, 1)


def _pack(episode: Episode) -> Int[Array, " words"]:
    """Every bit of every leaf. An element narrower than a word gets a word to itself."""
    parts = []
    for leaf in map(jnp.ravel, jax.tree.leaves(episode)):
        parts.append(leaf.view(jnp.int32) if leaf.itemsize >= 4 else leaf.view(f"u{leaf.itemsize}").astype(jnp.int32))
    return jnp.concatenate(parts)


def _leaf(words: Any, place: slice, like: jax.ShapeDtypeStruct) -> Any:
    part, itemsize = words[place], like.dtype.itemsize
    return (part if itemsize >= 4 else part.astype(f"u{itemsize}")).view(like.dtype).reshape(like.shape)
