"""A read that many keys share, such as the list of clusters."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from heeler.clock import Clock

T = TypeVar("T")


class Cached(Generic[T]):
    """Concurrent callers share one read. A failed read is not kept."""

    def __init__(self, read: Callable[[], Awaitable[T]], clock: Clock, max_age: float) -> None:
        self._read = read
        self._clock = clock
        self._max_age = max_age
        self._lock = asyncio.Lock()
        self._reads_begun = 0
        self._kept: tuple[T, int, float] | None = None  # the value, and its read's number and start

    async def get(self) -> T:
        """A value whose read began at most `max_age` seconds ago."""
        return self._usable(0)[0] if self._usable(0) else await self._load(0)

    async def fresh(self) -> T:
        """A value whose read began after this call did."""
        return await self._load(self._reads_begun + 1)

    def clear(self) -> None:
        self._kept = None

    def _usable(self, earliest: int) -> list[T]:
        if self._kept is None:
            return []
        value, number, began = self._kept
        return [value] if number >= earliest and self._clock.now() - began <= self._max_age else []

    async def _load(self, earliest: int) -> T:
        async with self._lock:
            if usable := self._usable(earliest):
                return usable[0]
            self._reads_begun += 1
            number, began = self._reads_begun, self._clock.now()
            value = await self._read()
            self._kept = value, number, began
            return value
