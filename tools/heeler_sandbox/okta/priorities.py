"""Okta's two ways of numbering policies and rules. Each function edits `priority` in the documents."""

from collections.abc import Iterable

from heeler_sandbox.okta.documents import Json
from heeler_sandbox.okta.errors import invalid_field

CATCH_ALL = 99


def in_order(docs: Iterable[Json]) -> list[Json]:
    return sorted(docs, key=lambda doc: (doc["system"], doc["priority"]))


def asked_priority(body: Json) -> int | None:
    priority = body.get("priority")
    if priority is not None and (type(priority) is not int or priority < 0):
        raise invalid_field("priority", "The value must be a whole number, not negative")
    return priority


def close_up(docs: Iterable[Json]) -> None:
    _number(in_order(docs))


def place_without_gaps(doc: Json, siblings: Iterable[Json], asked: int | None) -> None:
    """Numbers run from 1 and the defaults come last. Too large a number is clamped."""
    order = in_order(other for other in siblings if other is not doc)
    last = sum(not other["system"] for other in order)
    order.insert(min(asked - 1, last) if asked else last, doc)
    _number(order)


def place_with_gaps(doc: Json, siblings: Iterable[Json], asked: int | None) -> None:
    """App sign-on rules: the unbroken run from the asked number moves down, the rule's old slot included."""
    taken = {other["priority"]: other for other in siblings if not other["system"]}
    if asked is None:
        asked = max((number for number, other in taken.items() if other is not doc), default=0) + 1
    end = asked
    while end in taken:
        end += 1
    pushed = [taken[number] for number in range(asked, end) if taken[number] is not doc]
    if max([asked, *(other["priority"] + 1 for other in pushed)]) >= CATCH_ALL:
        raise invalid_field("priority", f"A rule's priority must stay between 0 and {CATCH_ALL - 1}")
    for other in pushed:
        other["priority"] += 1
    doc["priority"] = asked


def _number(order: list[Json]) -> None:
    for priority, doc in enumerate(order, 1):
        doc["priority"] = priority
