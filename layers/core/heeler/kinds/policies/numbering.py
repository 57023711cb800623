"""Okta's two ways of numbering priorities, modelled so that a plan can name every number before it writes."""

from collections.abc import Iterator, Sequence

from heeler.errors import Blocked
from heeler.kinds.policies.state import Item

LAST_GAPPED = 98  # the catch-all has 99


class Dense:
    """Numbers from 1 with no gaps: writing to a taken number shifts those in between."""

    def __init__(self, items: Sequence[Item]) -> None:
        self.numbers = {item.ref: item.priority for item in items}

    def write(self, ref: str, order: Sequence[Item]) -> Iterator[tuple[Item, int]]:
        """The writes, with their numbers, that put `ref` where `order` has it. The last is its own."""
        if list(self.numbers) != [item.ref for item in order]:
            self.numbers = {item.ref: index for index, item in enumerate(order, 1)}
        yield next(item for item in order if item.ref == ref), self.numbers[ref]


class Gapped:
    """Numbers from 0, with gaps: a write pushes down the unbroken run that starts at its number.

    The written rule's own old number counts as taken, so even an edit in place pushes its followers.
    """

    def __init__(self, items: Sequence[Item]) -> None:
        self.numbers = {item.ref: item.priority for item in items if not item.system}

    def write(self, ref: str, order: Sequence[Item]) -> Iterator[tuple[Item, int]]:
        """As `Dense.write`. When the numbers have crept up to the end, earlier writes close some gaps."""
        by_ref = {item.ref: item for item in order}
        if by_ref[ref].system:
            yield by_ref[ref], by_ref[ref].priority
            return
        refs = [item.ref for item in order if not item.system]
        while (number := self._number_for(ref, refs)) is None:
            other, lower = self._first_gap()
            self.numbers[other] = lower
            yield by_ref[other], lower
        self.numbers = self._after(ref, number)
        yield by_ref[ref], number

    def _number_for(self, ref: str, refs: list[str]) -> int | None:
        index = refs.index(ref)
        lowest = self.numbers[refs[index - 1]] + 1 if index else 0
        for number in (self.numbers.get(ref, lowest), lowest):
            after = self._after(ref, number)
            if sorted(after, key=after.__getitem__) == refs and max(after.values()) <= LAST_GAPPED:
                return number
        return None

    def _after(self, ref: str, number: int) -> dict[str, int]:
        taken, end = set(self.numbers.values()), number
        while end in taken:
            end += 1
        return {other: old + (number <= old < end) for other, old in self.numbers.items()} | {ref: number}

    def _first_gap(self) -> tuple[str, int]:
        """The first rule with a free number above it, and that number."""
        for free, ref in enumerate(sorted(self.numbers, key=self.numbers.__getitem__)):
            if self.numbers[ref] > free:
                return ref, free
        raise Blocked("its rules fill all of Okta's priorities; delete an inactive rule in Okta to make room")
