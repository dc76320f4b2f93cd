"""Lets writes that arrive together share one wait for the disk."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")


class GroupCommit(Generic[T]):
    """Calls `write` in a thread, one call at a time, on all that was put since its last call began, in order."""

    def __init__(self, write: Callable[[list[T]], None]) -> None:
        self._write = write
        self._waiting: list[T] = []
        self._next_write: asyncio.Task[None] | None = None
        self._lock = asyncio.Lock()

    async def put(self, items: Iterable[T]) -> None:
        """Returns once the items are written, or raises what their write raised."""
        self._waiting += items
        if self._next_write is None:
            self._next_write = asyncio.create_task(self._write_waiting())
        await asyncio.shield(self._next_write)

    async def _write_waiting(self) -> None:
        async with self._lock:
            items, self._waiting, self._next_write = self._waiting, [], None
            await asyncio.to_thread(self._write, items)
