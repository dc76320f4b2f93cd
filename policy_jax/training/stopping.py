"""Lets a run save before Ctrl-C or SIGTERM ends it."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread

from policy_jax import hosts


@contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Holds back Ctrl-C and SIGTERM, and yields a test of whether any host has had one."""
    received: list[int] = []
    previous_handlers = {}
    if current_thread() is main_thread():  # no other thread may set a handler
        for number in signal.SIGINT, signal.SIGTERM:
            previous_handlers[number] = signal.signal(number, lambda number, _: received.append(number))
    try:
        yield lambda: hosts.any_host(bool(received))
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
