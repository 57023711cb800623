"""Marks sweep work, so that API clients can leave part of each rate limit for live events."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_background: ContextVar[bool] = ContextVar("background", default=False)


def is_background() -> bool:
    return _background.get()


@contextmanager
def background(active: bool = True) -> Iterator[None]:
    token = _background.set(active)
    try:
        yield
    finally:
        _background.reset(token)
