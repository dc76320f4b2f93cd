"""Runs numbered jobs on every device, in chunks of bounded size."""

from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Int, Key, PyTree

from policy_jax import devices
from policy_jax.game import Policy

GAMES_PER_LANE = 32  # in one chunk: enough that few lanes idle at its end
ACCELERATOR_LANES = 256  # times a CPU core's


def plan_lanes(policy: Policy, jobs_per_device: int, games_per_lane: int) -> tuple[int, int]:
    """Lanes and games for each device in one chunk. Powers of two, so that few sizes need compiling."""
    jobs = 1 << (jobs_per_device - 1).bit_length()
    if devices.on_cpu():
        lanes = min(policy.cpu_lanes, max(jobs // games_per_lane, 1))
    else:
        lanes = min(policy.cpu_lanes * ACCELERATOR_LANES, jobs)
    return lanes, min(jobs, lanes * GAMES_PER_LANE)


class Chunked:
    """Wraps `work(shared, key, first, jobs)`, which does up to `capacity` jobs from number `first`.

    Each leaf that `work` returns has a row for each job, or is a scalar.
    """

    def __init__(self, mesh: Mesh, capacity: int, work: Callable[..., PyTree]) -> None:
        def on_one(shared: PyTree, key: Key[Array, ""], first: Int[Array, "1"], jobs: Int[Array, "1"]) -> PyTree:
            return jax.tree.map(lambda leaf: leaf[None], work(shared, key, first[0], jobs[0]))

        split = P(devices.AXIS)
        self.mesh, self.capacity = mesh, capacity
        self.on_all = jax.jit(
            jax.shard_map(on_one, mesh=mesh, in_specs=(P(), P(), split, split), out_specs=split, check_vma=False),
            compiler_options=devices.compiler_options(),
        )

    def share_out(self, first: int, jobs: int) -> tuple[Int[np.ndarray, " devices"], Int[np.ndarray, " devices"]]:
        """Each device's first job and number of jobs."""
        edges = (first + np.arange(self.mesh.size + 1) * jobs // self.mesh.size).astype(np.int32)
        return edges[:-1], np.diff(edges)

    def _everywhere(self, tree: PyTree) -> PyTree:
        return jax.device_put(tree, jax.NamedSharding(self.mesh, P()))

    def compile(self, shared: PyTree, key: Key[Array, ""]) -> jax.stages.Compiled:
        return self.on_all.lower(*self._everywhere((shared, key)), *self.share_out(0, 0)).compile()

    def run(self, shared: PyTree, key: Key[Array, ""], stop: int, start: int = 0) -> Iterator[PyTree]:
        """Each chunk's results, on the host and in order. The next chunk runs while the caller reads one."""
        shared, key = self._everywhere((shared, key))
        size, running = self.capacity * self.mesh.size, []
        for first in range(start, stop, size):
            firsts, counts = self.share_out(first, min(size, stop - first))
            running.append((self.on_all(shared, jax.random.clone(key), firsts, counts), counts))
            if len(running) == 2:
                yield _filled_rows(*running.pop(0))
        yield from (_filled_rows(*chunk) for chunk in running)


def _filled_rows(results: PyTree, counts: Int[np.ndarray, " devices"]) -> PyTree:
    def join(leaf: np.ndarray) -> np.ndarray:
        return (
            leaf if leaf.ndim == 1 else np.concatenate([rows[:count] for rows, count in zip(leaf, counts, strict=True)])
        )

    return jax.tree.map(join, jax.device_get(results))
