"""Collections that can be paged from a cursor, and views of them that run behind."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator, ValuesView
from typing import Generic, TypeVar

from heeler_sandbox.okta.errors import not_found

T = TypeVar("T")


class Table(Generic[T]):
    """Objects in the order of their ids. Looking up a missing one is Okta's 404."""

    def __init__(self, sort: str) -> None:
        self._sort = sort
        self._rows: dict[str, T] = {}
        self._ids: list[str] = []

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, key: object) -> bool:
        return key in self._rows

    def __getitem__(self, key: str) -> T:
        if key not in self._rows:
            raise not_found(key, self._sort)
        return self._rows[key]

    def __setitem__(self, key: str, row: T) -> None:
        if key not in self._rows:
            insort(self._ids, key)
        self._rows[key] = row

    def get(self, key: str) -> T | None:
        return self._rows.get(key)

    def discard(self, key: str) -> None:
        if key in self._rows:
            del self._rows[key]
            del self._ids[bisect_left(self._ids, key)]

    def values(self) -> ValuesView[T]:
        return self._rows.values()

    def ids(self, after: str = "") -> Iterator[str]:
        return map(self._ids.__getitem__, range(bisect_right(self._ids, after), len(self._ids)))

    def after(self, cursor: str = "") -> Iterator[T]:
        return map(self._rows.__getitem__, self.ids(cursor))


class Lagging(Generic[T]):
    """Remembers what each key held before its recent changes, for readers that have yet to see them."""

    def __init__(self) -> None:
        self._before: dict[str, list[tuple[float, T]]] = {}

    def record(self, key: str, before: T, visible_at: float) -> None:
        self._before.setdefault(key, []).append((visible_at, before))

    def stale(self, now: float, delay: float) -> dict[str, T]:
        """The value that a reader arriving after `delay` still sees, for each key where it is out of date."""
        self._before = self._unseen_at(now)
        return {key: changes[0][1] for key, changes in self._unseen_at(now + delay).items()}

    def _unseen_at(self, moment: float) -> dict[str, list[tuple[float, T]]]:
        return {
            key: unseen
            for key, changes in self._before.items()
            if (unseen := [change for change in changes if change[0] > moment])
        }
