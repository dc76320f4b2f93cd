"""How every benchmark reads the clock."""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax

Figures = dict[str, float]


def seconds(work: Callable[[], Any], budget: float = 2.0) -> float:
    """The median time of a call, after one to warm up and compile. It waits for all that `work` returns."""
    jax.block_until_ready(work())
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        began = time.perf_counter()
        jax.block_until_ready(work())
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def threaded(step: Callable[[Any], Any], state: Any) -> Callable[[], Any]:
    """For a step that donates its input: each call starts from the last one's result."""

    def work() -> Any:
        nonlocal state
        state = step(state)
        return state

    return work


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6 / 1.024)
