"""Finds the groups that the config names, and plans those that are missing."""

from collections.abc import Iterable
from typing import NamedTuple

from heeler.engine.plan import Change, Plan, Status
from heeler.engine.ports import Json
from heeler.kinds.users.desired import GROUP, Desired, is_id
from heeler.kinds.users.types import SWEEP_USERS
from heeler.okta.client import OktaClient, path, quote_value

EDITABLE, EVERYONE, IMPORTED = "OKTA_GROUP", "BUILT_IN", "APP_GROUP"
_MOST_BY_PREFIX = 300


class Group(NamedTuple):
    id: str = ""  # empty if it is missing, or has a problem
    type: str = EDITABLE
    problem: str = ""


def names_of(found: Json) -> set[str]:
    """What the config may call this group, folded."""
    return {found["id"].casefold(), found["profile"]["name"].casefold()}


def pick_group(name: str, candidates: Iterable[Json]) -> Group:
    """Okta's own groups have unique names. An app's group of the same name never stands in for one."""
    named = [found for found in candidates if name.casefold() in names_of(found)]
    named = [found for found in named if found["type"] != IMPORTED] or named
    if len(named) > 1:
        ids = ", ".join(found["id"] for found in named)
        return Group(problem=f"several groups are named `{name}` ({ids}); use an id")
    if named:
        return Group(named[0]["id"], named[0]["type"])
    return Group(problem=f"no group has the id {name}" if is_id(name, "00g") else "")


async def find_group(okta: OktaClient, name: str) -> Group:
    if is_id(name, "00g"):
        return pick_group(name, filter(None, [await okta.find(path("groups", name))]))
    # `search` runs behind and would miss a new group, so it serves only where `q` is cut short.
    found = await okta.list("/groups", {"q": name, "limit": _MOST_BY_PREFIX})
    if len(found) >= _MOST_BY_PREFIX:
        found = await okta.list("/groups", {"search": f"profile.name eq {quote_value(name)}"})
    return pick_group(name, found)


def plan_group(folded: str, group: Group, desired: Desired) -> Plan:
    key, (name, enforce) = f"{GROUP}/{folded}", desired.groups[folded]
    if group.problem:
        return Plan(key=key, subject=name, status=Status.BLOCKED, message=group.problem)
    if group.id:
        return Plan(key=key, subject=name)
    create = Change(
        action="create-group",
        target=name,
        summary=f"create group {name}",
        after={"name": name},
        args={"path": "/groups", "body": {"profile": {"name": name}}},
        enforce=enforce,
        read_back=True,
    )
    return Plan(
        key=key, subject=name, changes=(create,), forward=(SWEEP_USERS, *desired.dependants), first=True
    )
