"""Runs numbered episodes on every device, in chunks of bounded size."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Int, Key, PyTree

from policy_jax import devices, hosts
from policy_jax.devices import AXIS
from policy_jax.policy import Policy

GAMES_PER_ENV = 32  # in one chunk: enough that few envs idle at its end


def plan_envs(policy: Policy, mesh: Mesh, games: int, games_per_env: int = 8) -> tuple[int, int]:
    """Envs and episodes for each device in one chunk. Powers of two, so that few sizes need compiling."""
    tuning, per_device = devices.tuning(mesh), -(-games // mesh.size)
    count = 1 << (per_device - 1).bit_length()
    wanted = max(count // games_per_env, 1) if tuning.refills_envs else count
    envs = min(policy.cpu_envs * tuning.env_factor, wanted)
    return envs, min(count, envs * GAMES_PER_ENV)


def own_share(first: Int[Array, ""], count: Int[Array, ""]) -> tuple[Int[Array, ""], Int[Array, ""]]:
    """Inside `shard_map`: this device's first episode, and how many it has."""
    each = -(-count // jax.lax.axis_size(AXIS))
    earlier = jax.lax.axis_index(AXIS) * each
    return first + earlier, jnp.clip(count - earlier, 0, each)


@lru_cache(maxsize=64)
def _program(work: Callable[..., PyTree], mesh: Mesh, envs: int, capacity: int, static: Hashable) -> jax.stages.Wrapped:
    """One for each `static` part of the inputs, so that those long unused are freed."""

    def play_games(inputs: tuple, root: Key[Array, ""], first: Int[Array, ""], count: Int[Array, ""]) -> PyTree:
        rows = work(envs, capacity, *inputs, root, *own_share(first, count))
        devices.say_compiling("the games")
        return jax.tree.map(lambda leaf: leaf[None], rows)

    tuning = devices.tuning(mesh)
    return jax.jit(
        jax.shard_map(play_games, mesh=mesh, in_specs=P(), out_specs=P(AXIS), check_vma=False),
        compiler_options=tuning.compiler_options | tuning.quick_options,
    )


@dataclass(frozen=True, eq=False)
class Chunked:
    """The one compiled program of rollouts, recording and searches.

    Attributes:
        work: `(envs, capacity, *inputs, root, first, count)` plays up to `capacity` episodes from number `first`, and
            gives a row for each. Equal functions share a program.
        inputs: pytrees, such as a game and a policy. Their arrays are traced.
        turns: how many the whole job plays at most, which decides how long it is worth compiling for.
    """

    work: Callable[..., PyTree]
    inputs: tuple
    mesh: Mesh
    envs: int
    capacity: int
    turns: int

    @property
    def program(self) -> jax.stages.Wrapped:
        """`(inputs, root, first, count)`, which gives the rows of each device."""
        return _program(self.work, self.mesh, self.envs, self.capacity, jax.tree.structure(self.inputs))

    def _everywhere(self, root: Key[Array, ""]) -> tuple[Any, Key[Array, ""]]:
        inputs, key_data = hosts.put((self.inputs, jax.random.key_data(root)), jax.NamedSharding(self.mesh, P()))
        return inputs, jax.random.wrap_key_data(key_data, impl=jax.random.key_impl(root))

    def compile(self, root: Key[Array, ""]) -> jax.stages.Compiled:
        with devices.compiling_for(self.mesh, self.turns):
            return self.program.lower(*self._everywhere(root), np.int32(0), np.int32(0)).compile()

    def dispatch(self, root: Key[Array, ""], stop: int, start: int = 0) -> Iterator[tuple[PyTree, int]]:
        """Each chunk's results on the devices, and its number of episodes. The next runs while the caller has one."""
        program, (inputs, root) = self.program, self._everywhere(root)
        size, running = self.capacity * self.mesh.size, []
        for first in range(start, stop, size):
            count = min(size, stop - first)
            with devices.compiling_for(self.mesh, self.turns):
                running.append((program(inputs, jax.random.clone(root), np.int32(first), np.int32(count)), count))
            if len(running) == 2:
                yield running.pop(0)
        yield from running

    def run(self, root: Key[Array, ""], stop: int, start: int = 0) -> Iterator[PyTree]:
        """Each chunk's results, on the host and in order."""
        for results, count in self.dispatch(root, stop, start):
            yield in_order(hosts.fetch(results), count)


def in_order(results: PyTree, count: int) -> PyTree:
    """A row for each episode, from rows for each device."""

    def join(leaf: Array) -> Array:
        each = -(-count // len(leaf))
        return leaf[:, :each].reshape(-1, *leaf.shape[2:])[:count]

    return jax.tree.map(join, results)
