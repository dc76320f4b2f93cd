"""Runs numbered episodes on every device, in chunks of bounded size."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Int, Key, PyTree

from policy_jax import devices, hosts
from policy_jax.devices import AXIS
from policy_jax.policy import Policy
from policy_jax.pytrees import Traced

GAMES_PER_ENV = 32  # in one chunk: enough that few envs idle at its end


def plan_envs(policy: Policy, mesh: Mesh, games: int, games_per_env: int) -> tuple[int, int]:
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


class Chunked:
    """Wraps `work(shared, key, first, count)`, which does up to `capacity` episodes from number `first`.

    Each leaf that `work` returns has a row for each episode. `on_all` gives those rows for each device.
    """

    def __init__(self, mesh: Mesh, capacity: int, work: Callable[..., PyTree]) -> None:
        def on_one(inputs: PyTree, key: Key[Array, ""], first: Int[Array, ""], count: Int[Array, ""]) -> PyTree:
            leading, shared = inputs
            return jax.tree.map(lambda leaf: leaf[None], work(*leading.value, shared, key, *own_share(first, count)))

        self.mesh, self.capacity, self.leading = mesh, capacity, Traced(())
        tuning = devices.tuning(mesh)
        self.on_all = jax.jit(
            jax.shard_map(on_one, mesh=mesh, in_specs=P(), out_specs=P(AXIS), check_vma=False),
            compiler_options=tuning.compiler_options | tuning.rollout_options,
        )

    def given(self, *leading: PyTree) -> Self:
        """The same program, with arguments for `work` before `shared`, such as a game. Their arrays are traced."""
        given = copy(self)
        given.leading = Traced(leading)
        return given

    def inputs(self, shared: PyTree) -> PyTree:
        """The first argument of `on_all`."""
        return self.leading, shared

    def _everywhere(self, shared: PyTree, key: Key[Array, ""]) -> tuple[PyTree, Key[Array, ""]]:
        inputs, key_data = hosts.put((self.inputs(shared), jax.random.key_data(key)), jax.NamedSharding(self.mesh, P()))
        return inputs, jax.random.wrap_key_data(key_data, impl=jax.random.key_impl(key))

    def compile(self, shared: PyTree, key: Key[Array, ""]) -> jax.stages.Compiled:
        return self.on_all.lower(*self._everywhere(shared, key), np.int32(0), np.int32(0)).compile()

    def dispatch(self, shared: PyTree, key: Key[Array, ""], stop: int, start: int = 0) -> Iterator[tuple[PyTree, int]]:
        """Each chunk's results on the devices, and its number of episodes. The next runs while the caller has one."""
        shared, key = self._everywhere(shared, key)
        size, running = self.capacity * self.mesh.size, []
        for first in range(start, stop, size):
            count = min(size, stop - first)
            running.append((self.on_all(shared, jax.random.clone(key), np.int32(first), np.int32(count)), count))
            if len(running) == 2:
                yield running.pop(0)
        yield from running

    def run(self, shared: PyTree, key: Key[Array, ""], stop: int, start: int = 0) -> Iterator[PyTree]:
        """Each chunk's results, on the host and in order."""
        for results, count in self.dispatch(shared, key, stop, start):
            yield in_order(hosts.fetch(results), count)


def in_order(results: PyTree, count: int) -> PyTree:
    """A row for each episode, from rows for each device."""

    def join(leaf: Array) -> Array:
        each = -(-count // len(leaf))
        return leaf[:, :each].reshape(-1, *leaf.shape[2:])[:count]

    return jax.tree.map(join, results)
