"""Ways to pass things that hold both arrays and Python objects, such as a game and its opponent, to `jit`."""

import hashlib
import operator
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from types import MethodType
from typing import Any, Self

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import PyTree


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic)


def _identity(leaf: Any) -> Hashable:
    if isinstance(leaf, jax.core.Tracer):
        return id(leaf)
    if _is_array(leaf):
        return leaf.dtype, leaf.shape, hashlib.sha256(np.asarray(leaf).tobytes()).digest()
    return leaf


@dataclass(frozen=True, eq=False)
class ByValue:
    """Arrays as a field of a frozen dataclass: they hash and compare by their contents, and tracers by identity."""

    value: PyTree

    @cached_property
    def _contents(self) -> Hashable:
        leaves, structure = jax.tree.flatten(self.value)
        return structure, tuple(map(_identity, leaves))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByValue) and (self.value is other.value or self._contents == other._contents)

    def __hash__(self) -> int:
        return hash(self._contents)

    def __reduce__(self) -> tuple[type, tuple[PyTree]]:
        return ByValue, (self.value,)


@jax.tree_util.register_pytree_node_class
class Traced:
    """An argument for `jit` whose arrays are traced. Its other leaves, such as functions, are static."""

    def __init__(self, value: PyTree) -> None:
        leaves, structure = jax.tree.flatten(value)
        self._arrays = [leaf for leaf in leaves if _is_array(leaf)]
        self._static = structure, tuple(None if _is_array(leaf) else leaf for leaf in leaves)

    @property
    def value(self) -> PyTree:
        structure, others = self._static
        arrays = iter(self._arrays)
        return jax.tree.unflatten(structure, [next(arrays) if other is None else other for other in others])

    def tree_flatten(self) -> tuple[list[Any], Any]:
        return self._arrays, self._static

    @classmethod
    def tree_unflatten(cls, static: Any, arrays: list[Any]) -> Self:
        traced = object.__new__(cls)
        traced._arrays, traced._static = list(arrays), static
        return traced


def as_pytree(function: Any) -> Any:
    """A `partial` or a bound method, with what it holds as its leaves. Anything else stays as it is."""
    if isinstance(function, MethodType):
        return Partial(function.__func__, function.__self__)
    if isinstance(function, partial):
        arguments = map(as_pytree, (function.func, *function.args))
        return Partial(operator.call, *arguments, **function.keywords)
    return function
