"""One game driven from Python, with its state and key packed in a single vector.

A compiled call costs a microsecond or two for each array that goes in or out, which for one game is more than
the step itself.
"""

import math
from functools import cache
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from policy_jax.game import Game, State


class Packed:
    def __init__(self, game: Game) -> None:
        like = jax.eval_shape(lambda: game.init(jax.random.key(0)))
        self.game, (self._leaves, self._structure) = game, jax.tree.flatten(like)
        self._edges = np.cumsum([2, *(math.prod(leaf.shape) for leaf in self._leaves)]).tolist()
        self._places = jax.tree.unflatten(self._structure, zip(self._edges, self._leaves, strict=False))
        self._reset, self._step = jax.jit(self._first), jax.jit(self.advance)
        self._observe = jax.jit(lambda words: game.observe(self.state(words)))

    @classmethod
    @cache
    def of(cls, game: Game) -> Self:
        return cls(game)

    def _pack(self, key: Array, state: State) -> Int[Array, " words"]:
        leaves = jax.random.key_data(key), *jax.tree.leaves(state)
        return jnp.concatenate(
            [(x.view(jnp.int32) if x.itemsize == 4 else x.astype(jnp.int32)).ravel() for x in leaves]
        )

    def _keys(self, words: Int[Array, " words"]) -> Array:
        return jax.random.split(jax.random.wrap_key_data(words[:2].view(jnp.uint32), impl="threefry2x32"))

    def _first(self, seed: Int[Array, "2"]) -> Int[Array, " words"]:
        now, later = self._keys(seed)
        return self._pack(later, self.game.init(now))

    def advance(self, inputs: Int[Array, " words+tokens"]) -> Int[Array, " words"]:
        """`step`, for use inside `jit`."""
        now, later = self._keys(inputs)
        return self._pack(later, self.game.step(self.state(inputs), inputs[self._edges[-1] :], now))

    def reset(self, generator: np.random.Generator) -> Int[np.ndarray, " words"]:
        return np.asarray(self._reset(generator.integers(-(2**31), 2**31, 2, np.int32)))

    def step(self, words: Int[np.ndarray, " words"], action: Int[np.ndarray, " tokens"]) -> Int[np.ndarray, " words"]:
        return np.asarray(self._step(np.concatenate([words, action])))

    def observe(self, words: Int[np.ndarray, " words"]) -> np.ndarray:
        return np.array(self._observe(words))

    def state(self, words: Any) -> State:
        places = zip(self._edges, self._leaves, strict=False)
        return jax.tree.unflatten(self._structure, (_leaf(words, *place) for place in places))

    def field(self, words: Int[np.ndarray, " words"], name: str) -> Any:
        """One scalar of the state, without unpacking the rest."""
        return _leaf(words, *getattr(self._places, name)).item()


def _leaf(words: Any, start: int, like: jax.ShapeDtypeStruct) -> Any:
    part = words[start : start + like.size]
    return (part.view(like.dtype) if like.dtype.itemsize == 4 else part.astype(like.dtype)).reshape(like.shape)
