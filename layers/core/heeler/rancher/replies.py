"""Reads Rancher's replies, and sorts every failure by what should happen next."""

import re
from typing import Any, NamedTuple

import aiohttp
import orjson

from heeler.errors import Blocked, CursorExpired, Forbidden, HeelerError, NotFound, Refused, Retry, Stale
from heeler.rancher.paths import API

Json = dict[str, Any]
Objects = list[Json]

JSON = "application/json"
_NOBODY = re.compile(r'User "system:(unauthenticated|cattle:error|anonymous)"')


class Call(NamedTuple):
    method: str
    path: str
    body: Any = None
    accept: str = JSON

    def __str__(self) -> str:
        return f"{self.method} {self.path.partition('?')[0].removeprefix(API + '/')}"


class Reply(NamedTuple):
    status: int
    body: Json | None  # None unless it is a JSON object
    empty: bool
    retry_after: float | None


def read_reply(response: aiohttp.ClientResponse, raw: bytes) -> Reply:
    try:
        body = orjson.loads(raw)
    except orjson.JSONDecodeError:
        body = None
    after = response.headers.get("Retry-After", "")
    return Reply(
        response.status,
        body if isinstance(body, dict) else None,
        empty=not raw,
        retry_after=float(after) if after.isdecimal() else None,
    )


def object_in(call: Call, reply: Json) -> Json:
    if not isinstance(reply.get("metadata"), dict):
        raise not_rancher(call)
    return reply


def items_in(call: Call, reply: Json) -> Objects:
    items = object_in(call, reply).get("items", False)  # null in an empty metadata-only list
    if not (str(reply.get("kind")).endswith("List") and isinstance(items, list | None)):
        raise not_rancher(call)
    return items or []


def not_rancher(call: Call) -> Retry:
    return Retry(f"The answer to {call} is not from Rancher's API: check RANCHER_URL and any proxy before it")


def failure(call: Call, reply: Reply) -> HeelerError:
    """Kubernetes gives a Status with a `reason`, /v3 an error with a `code`, and proxies anything."""
    status, body = reply.status, reply.body or {}
    code = str(body.get("reason" if body.get("kind") == "Status" else "code") or "")
    said = str(body.get("message") or "")
    message = f"Rancher answered {status} to {call}" + (f": {said[:400]}" if said else "")
    from_webhook = said.startswith("admission webhook")
    if status in (408, 429) or status >= 500:
        return Retry(message, reply.retry_after)
    if status < 400:
        return Blocked(f"{message}. Heeler follows no redirect: set RANCHER_URL to Rancher's own address")
    if status == 401 or (status == 403 and _NOBODY.search(said)):
        return Refused(message, 401, "Unauthorized")
    if status == 410:
        return CursorExpired(f"Rancher no longer has the rest of the list for {call}")
    if status == 409 and not from_webhook:
        return Stale(message)
    if cure := _missing_right(reply, code, from_webhook):
        return Forbidden(f"{message}. {cure}", status, code)
    if status != 404:
        return Refused(message, status, code)
    if body.get("type") == "error" or (code == "NotFound" and (body.get("details") or {}).get("name")):
        return NotFound(message, status, code)
    return Refused(f"{message}. It serves no such API: check RANCHER_URL and Rancher's version", status)


def _missing_right(reply: Reply, code: str, from_webhook: bool) -> str | None:
    if reply.status == 403 and reply.empty:
        return "Heeler's GlobalRole needs `get` on the cluster `local` to pass Rancher's proxy"
    if reply.status == 403:
        return "Add that right to Heeler's GlobalRole"
    if reply.status == 422 and from_webhook:
        return (
            "Heeler must hold each right that it grants: add the role to its GlobalRole's "
            "`inheritedClusterRoles` or, on the cluster `local`, bind Heeler's user to it there"
        )
    if code == "ConfirmNoEscalationError":
        return "Add `manage-users` on users to Heeler's GlobalRole"
    return None
