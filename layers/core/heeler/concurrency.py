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

    outcomes = await asyncio.gather(*(map(in_turn, calls) if at_once else calls), return_exceptions=True)
    results = []
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results
