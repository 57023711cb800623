"""Okta's users, cut down to what decides their access."""

from collections.abc import Iterable
from sys import intern
from typing import NamedTuple

from heeler.config.template import PrincipalTemplate
from heeler.engine.ports import Json
from heeler.okta.client import OktaClient, path, quote_value

GONE, DEACTIVATED, SUSPENDED, STAGED = "DELETED", "DEPROVISIONED", "SUSPENDED", "STAGED"


class OktaUser(NamedTuple):
    id: str
    login: str
    status: str
    principal: str = ""  # empty if an attribute that it is made from is
    created: str = ""
    activated: str = ""

    @classmethod
    def of(cls, body: Json, template: PrincipalTemplate) -> "OktaUser":
        profile = body["profile"]
        values = {
            field: body["id"] if field == "id" else profile.get(field.removeprefix("profile."))
            for field in template.fields
        }
        return cls(
            intern(body["id"]),
            profile["login"],
            intern(body["status"]),
            intern(template.render(values) or ""),
            body.get("created") or "",
            body.get("activated") or "",
        )

    @property
    def has_left(self) -> bool:
        return self.status in (GONE, DEACTIVATED)


def is_unique(template: PrincipalTemplate) -> bool:
    """Whether Okta itself keeps two people from having one principal."""
    return bool({"id", "login", "profile.login"} & set(template.fields))


def login_in(template: PrincipalTemplate, principal: str) -> str:
    """The login that a principal is made from, or "" if it is not made from one."""
    values = template.parse(principal) or {}
    return values.get("login") or values.get("profile.login", "")


async def holders_of(okta: OktaClient, template: PrincipalTemplate, principal: str) -> list[OktaUser]:
    """The users who sign in as exactly this principal. Unless it is unique, this rests on a lagging index."""
    values = template.parse(principal)
    if values is None:
        return []
    key = values.get("id") or login_in(template, principal)
    bodies: Iterable[Json | None]
    if key and "/" not in key:
        bodies = [await okta.find(path("users", key))]
    else:
        names = {"id": "id", "login": "profile.login"}
        search = " and ".join(f"{names.get(field, field)} eq {quote_value(v)}" for field, v in values.items())
        bodies = await okta.list("/users", {"search": search, "limit": 200})
    users = (OktaUser.of(body, template) for body in bodies if body)
    return [user for user in users if user.principal == principal]
