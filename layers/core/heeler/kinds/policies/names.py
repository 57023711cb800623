"""Where a policy refers to groups, users, zones, user types and apps, and the ids behind the names."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from heeler.config.policies import NAMING, SHORTHANDS, Baseline, Policy, Rule, dig
from heeler.config.users import fold_login
from heeler.engine.ports import Json
from heeler.kinds.policies.documents import nest, overlay

GROUP, USER, ZONE, USER_TYPE, APP = "group", "user", "zone", "user type", "app"


class Reference(NamedTuple):
    type: str
    name: str  # or an id

    @property
    def pin(self) -> str:
        return f"{self.type}:{self.name}"

    @property
    def folded(self) -> "Reference":
        return self._replace(name=fold_login(self.name) if self.type == USER else self.name.casefold())


EVERYONE = Reference(GROUP, "Everyone")
COMING = "which this config creates"  # ends a problem that is only a wait
ALL_ZONES = Reference(ZONE, "ALL_ZONES")  # Okta's keyword


@dataclass(frozen=True)
class Resolved:
    ids: Mapping[Reference, str] = field(default_factory=dict)
    problems: Mapping[Reference, str] = field(default_factory=dict)

    def problems_in(self, conditions: Json | None) -> list[str]:
        return [self.problems[name] for name in references(conditions) if name in self.problems]

    def by_id(self, conditions: Json) -> Json:
        return rewrite(conditions, self.ids.__getitem__)


def rewrite(conditions: Json, replacement: Callable[[Reference], str]) -> Json:
    """`conditions` with each name or id replaced."""

    def one(type: str, entry: Any) -> Any:
        if isinstance(entry, dict):
            return {**entry, "id": one(type, entry["id"])} if entry.get("id") else entry
        reference = Reference(type, str(entry))
        return entry if reference == ALL_ZONES else replacement(reference)

    for place, type in NAMING.items():
        for path in ((*place, "include"), (*place, "exclude")):
            if entries := dig(conditions, *path):
                listed = entries if isinstance(entries, list) else [entries]
                conditions = overlay(conditions, nest(path, [one(type, entry) for entry in listed]))
    return conditions


def references(conditions: Json | None) -> list[Reference]:
    found: list[Reference] = []

    def note(reference: Reference) -> str:
        found.append(reference)
        return reference.name

    rewrite(conditions or {}, note)
    return found


def conditions_of(entry: Policy | Rule) -> Json | None:
    """The entry's conditions with its shorthands spelt out, still by name. None if it gives neither."""
    conditions = entry.conditions
    for shorthand, path in SHORTHANDS.items():
        if names := getattr(entry, shorthand, None):
            conditions = overlay(conditions, nest(path, list(names)))
    return conditions and with_connection(conditions)


def with_connection(conditions: Json) -> Json:
    """Zones count only where the connection says so."""
    if dig(conditions, "network", "include") or dig(conditions, "network", "exclude"):
        return overlay({"network": {"connection": "ZONE"}}, conditions)
    return conditions


def named_by(entry: Policy | Baseline) -> Iterator[Reference]:
    if isinstance(entry, Baseline):
        yield from references(entry.when.conditions) + references(entry.set.conditions)
        return
    yield from references(conditions_of(entry))
    for rule in entry.rules or ():
        yield from references(conditions_of(rule))
    yield from (Reference(APP, name) for name in entry.apps or ())
