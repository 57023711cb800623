"""Whom a rule matches, as clauses that must all hold, and what can be proved about two sets of them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from heeler.engine.ports import Json
from heeler.kinds.policies.documents import Path, encode, leaves

GROUPS: Path = ("people", "groups")
USERS: Path = ("people", "users")
USER_TYPE: Path = ("userType",)
_NETWORK: Path = ("network",)
_ONE_PER_PERSON = (USERS, USER_TYPE)


class Clause(NamedTuple):
    field: Path
    test: str  # `include`: one of the values holds; `exclude`: none does; `opaque`: only equality is known
    values: frozenset[str]


Condition = frozenset[Clause]
Traits = Mapping[Path, frozenset[str]]  # what is known of one person: their groups, id and type


def parse(conditions: Json, everyone: str | None) -> Condition:
    """From canonical conditions. `everyone` is the id of the group that matches all."""
    return frozenset(
        clause
        for clause in _clauses(conditions)
        if not (clause.field == GROUPS and clause.test == "include" and everyone in clause.values)
    )


def _clauses(conditions: Json) -> Iterator[Clause]:
    fields = dict(leaves(conditions))
    by_zone = fields.get((*_NETWORK, "connection")) == "ZONE" and len(conditions["network"]) > 1
    lists = (GROUPS, *_ONE_PER_PERSON, *([_NETWORK] if by_zone else []))
    for path, value in fields.items():
        if path[:-1] in lists and path[-1] == "include" and isinstance(value, list):
            yield Clause(path[:-1], "include", frozenset(map(str, value)))
        elif path[:-1] in lists and path[-1] == "exclude" and isinstance(value, list):
            yield from (Clause(path[:-1], "exclude", frozenset([str(item)])) for item in value)
        elif not (by_zone and path == (*_NETWORK, "connection")):
            yield Clause(path, "opaque", frozenset([encode(value).decode()]))


def implies(one: Condition, other: Condition) -> bool:
    """Whether every sign-in that matches `one` is sure to match `other`."""
    return all(
        any(known[:2] == needed[:2] and known.values <= needed.values for known in one) for needed in other
    )


def disjoint(one: Condition, other: Condition) -> bool:
    """Whether it is sure that no sign-in matches both."""
    both = one | other
    for clause in both:
        if clause.test != "include":
            continue
        possible = set(clause.values)
        for field, test, values in both:
            if field == clause.field and test == "exclude":
                possible -= values
            elif field == clause.field and field in _ONE_PER_PERSON:
                possible &= values
        if not possible:
            return True
    return False


def given(condition: Condition, traits: Traits) -> Condition | None:
    """What is left to decide for one person, or None if they never match."""
    decided = {clause for clause in condition if clause.field in traits and clause.test != "opaque"}
    if any(bool(values & traits[field]) != (test == "include") for field, test, values in decided):
        return None
    return condition - decided
