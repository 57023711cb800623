"""Time, injected everywhere so that tests and the demo can move it."""

import asyncio
import time
from datetime import UTC, datetime


class Clock:
    """The wall clock. Times are seconds since the epoch."""

    def now(self) -> float:
        return time.time()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


class ManualClock(Clock):
    """A clock that moves only when someone sleeps on it or advances it."""

    def __init__(self, start: float = 1_800_000_000.0) -> None:
        self._now = start

    def now(self) -> float:
        return self._now

    def advance(self, seconds: float) -> None:
        self._now += seconds

    async def sleep(self, seconds: float) -> None:
        # Sleepers overlap, as they do in real time, so the wake-up time is fixed before yielding.
        wake = self._now + seconds
        await asyncio.sleep(0)
        self._now = max(self._now, wake)


def to_iso(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def from_iso(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
