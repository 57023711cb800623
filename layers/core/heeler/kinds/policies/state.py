"""Policies and rules as immutable ordered lists: the live state, the goal, and each state between them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum
from typing import Self

from heeler.config.policies import dig
from heeler.engine.ports import Json
from heeler.kinds.policies.documents import canonical, canonical_settings, without
from heeler.kinds.policies.families import Family

NEW = "new:"  # starts the `ref` of something that Okta does not have yet


class Place(Enum):
    """What a goal asks of an item's position."""

    FIXED = "fixed"  # never moved: the others are arranged around it
    MOVABLE = "movable"
    FREE = "free"  # anywhere will do


@dataclass(frozen=True, slots=True, eq=False)
class Item:
    """A policy or a rule."""

    ref: str  # its id, once it has one
    document: Json
    view: Json  # the part of `document` that a PUT sets, ready to compare
    active: bool
    rules: tuple["Item", ...] = ()
    place: Place = Place.FIXED

    @classmethod
    def read(cls, document: Json, rules: Iterable[Json] = ()) -> Self:
        active = document.get("status", "ACTIVE") == "ACTIVE"
        kept = without(document, "_links")
        return cls(document["id"], kept, _view(document), active, in_order(map(cls.read, rules)))

    @classmethod
    def unborn(cls, handle: str, **document: object) -> Self:
        return cls(NEW + handle, document, _view(document), active=True)

    def holding(self, document: Json) -> Self:
        return replace(self, document=document, view=_view(document))

    @property
    def name(self) -> str:
        return str(self.document.get("name", self.ref))

    @property
    def system(self) -> bool:
        return bool(self.document.get("system"))

    @property
    def priority(self) -> int:
        return int(self.document.get("priority") or 0)

    @property
    def actions(self) -> Json:
        return dict(self.view["actions"])


Items = tuple[Item, ...]


def _view(document: Json) -> Json:
    return {
        "name": document.get("name"),
        "description": document.get("description") or None,
        "conditions": canonical(document.get("conditions")),
        "actions": canonical(document.get("actions")),
        "settings": canonical_settings(document.get("settings")),
    }


def in_order(items: Iterable[Item]) -> Items:
    return tuple(sorted(items, key=lambda item: (item.system, item.priority)))


def denies(family: Family, actions: Json) -> bool:
    return bool(dig(actions, family.gate, "access") == "DENY")


def only_denies(family: Family, policy: Item) -> bool:
    rules = [rule for rule in policy.rules if rule.active]
    return policy.active and bool(rules) and all(denies(family, rule.actions) for rule in rules)


def effective(policy: Item) -> object:
    """What decides sign-ins, without ids and names."""
    settings = dict(policy.view["settings"])
    # Okta lists an authenticator that a policy leaves out as not allowed.
    listed = settings.pop("authenticators", {})
    allowed = {key: entry for key, entry in listed.items() if dig(entry, "enroll", "self") != "NOT_ALLOWED"}
    rules = [(rule.view["conditions"], rule.actions) for rule in policy.rules if rule.active]
    return policy.active, policy.view["conditions"], settings, allowed, rules


def expected_catch_all() -> Item:
    """The rule with which Okta starts an app sign-on policy. It stands in until the real one is read."""
    method = {
        "type": "ASSURANCE",
        "factorMode": "2FA",
        "constraints": [{"possession": {"deviceBound": "REQUIRED"}}],
    }
    actions = {"appSignOn": {"access": "ALLOW", "verificationMethod": method}}
    return Item.unborn("", name="Catch-all Rule", system=True, priority=99, actions=actions)
