"""Running several reads or writes at once."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


async def together(*calls: Awaitable[Any]) -> list[Any]:
    """Like `asyncio.gather`, but a failure waits for the rest: Lambda would freeze them half done."""
    return await each(calls)


async def each(calls: Iterable[Awaitable[T]], at_once: int = 0) -> list[T]:
    """The results in order, or the first failure once all have ended."""
    slots = asyncio.Semaphore(at_once)

    async def in_turn(call: Awaitable[T]) -> T:
        async with slots:
            return await call

    tasks = [asyncio.ensure_future(in_turn(call) if at_once else call) for call in calls]
    await asyncio.gather(*tasks, return_exceptions=True)
    # Asked of each task, because an error that a call returns is a result like any other.
    return [task.result() for task in tasks]
