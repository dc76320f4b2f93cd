"""Jobs of several processes. Each runs the same program over the devices of them all, and only the first writes."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import PyTree

from mousehive_core.errors import UserError


def join(coordinator: str | None = None, processes: int | None = None, process: int | None = None) -> None:
    """Joins a job. Only without a coordinator does JAX detect it, which can query a cloud's metadata server."""
    jax.config.update("jax_enable_preemption_service", False)  # it would catch SIGTERM, and tell nobody
    if coordinator is None:
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise UserError(f"JAX detected no cluster ({error}) Give its coordinator, processes and process") from None
        return
    is_loopback = coordinator.startswith(("127.", "localhost:"))
    jax.distributed.initialize(
        coordinator,
        processes,
        process,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if is_loopback else None,
    )


def is_first() -> bool:
    return jax.process_index() == 0


def any_host(flag: bool) -> bool:
    """Whether the flag is true on any host. It waits for them all."""
    return flag if jax.process_count() == 1 else bool(multihost_utils.process_allgather(np.array(flag)).any())


@contextmanager
def first_host_first() -> Iterator[None]:
    """The other hosts enter once the first is through, and fail if it did."""
    if not is_first():
        if not any_host(False):
            raise UserError("process 0 failed: see its error")
        yield
        return
    is_through = False
    try:
        yield
        is_through = True
    finally:
        any_host(is_through)


@contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Holds back Ctrl-C and SIGTERM, and yields a test of whether any host has had one."""
    received: list[int] = []
    previous_handlers = {}
    if current_thread() is main_thread():  # no other thread may set a handler
        for number in signal.SIGINT, signal.SIGTERM:
            previous_handlers[number] = signal.signal(number, lambda number, _: received.append(number))
    try:
        yield lambda: any_host(bool(received))
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def from_first(tree: PyTree) -> PyTree:
    """The first host's copy of some NumPy arrays, whose shapes every host knows."""

    def broadcast(leaf: np.ndarray) -> np.ndarray:
        data = np.frombuffer(leaf.tobytes(), np.uint8)  # as bytes, since JAX would round a float64
        if len(data):
            data = np.asarray(multihost_utils.broadcast_one_to_all(data), np.uint8)
        return data.view(leaf.dtype).reshape(leaf.shape)

    return tree if jax.process_count() == 1 else jax.tree.map(broadcast, tree)


def put(tree: PyTree, shardings: PyTree) -> PyTree:
    """Places data that every host has a copy of. Each device gets its own part alone."""

    def place(leaf: np.ndarray, sharding: jax.NamedSharding) -> jax.Array:
        if sharding.is_fully_addressable:
            return jax.device_put(leaf, sharding)
        return jax.make_array_from_callback(np.shape(leaf), sharding, np.asarray(leaf).__getitem__)

    return jax.tree.map(place, tree, jax.tree.broadcast(shardings, tree))


def fetch(tree: PyTree) -> PyTree:
    """Whole arrays in NumPy, wherever their parts lie. If some lie on other hosts, each must call this."""
    if all(leaf.is_fully_addressable or leaf.is_fully_replicated for leaf in jax.tree.leaves(tree)):
        return jax.device_get(tree)
    # A collective gives up on a device that is long in coming, so the work must be done before it starts.
    return multihost_utils.process_allgather(jax.block_until_ready(tree), tiled=True)
