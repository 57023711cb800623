"""A user's own tokens, on both of Rancher's token APIs. Nobody can mint a token for someone else."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlencode

from pydantic import SecretStr

from heeler.clock import from_iso
from heeler.concurrency import together
from heeler.errors import Forbidden, NotFound, Refused
from heeler.rancher.client import RancherClient
from heeler.rancher.paths import segment, selector
from heeler.rancher.replies import Call, Json, not_rancher

_LEGACY, _EXT = "/v3/tokens", "/apis/ext.cattle.io/v1/tokens"
_EXT_PREFIX = "ext/"
_FIRST_WITH_EXT, _FIRST_WITH_EXT_EVERYWHERE = (2, 12), (2, 15)


class Token(NamedTuple):
    name: str  # as in the bearer form, so `ext/...` for the newer API's
    description: str
    created: float
    ttl: float  # seconds; 0 if it never expires


class Minted(NamedTuple):
    bearer: SecretStr
    ttl: float  # what Rancher gave, which can be less than was asked


def name_of(bearer: SecretStr) -> str:
    return bearer.get_secret_value().strip().partition(":")[0]


async def release_of(rancher: RancherClient) -> tuple[int, int]:
    """A development build has no number, and counts as the newest."""
    found = re.match(r"v?(\d+)\.(\d+)", await rancher.version())
    return (int(found[1]), int(found[2])) if found else _FIRST_WITH_EXT_EVERYWHERE


async def user_of(rancher: RancherClient, bearer: SecretStr) -> str | None:
    """Whose unscoped token this is, or None if Rancher does not accept it."""
    call = Call("GET", "/v3/users?me=true")
    try:
        users = (await rancher.request(call.method, call.path, token=bearer)).get("data")
    except Refused as refusal:
        if refusal.status == 401:
            return None
        raise
    if not users:
        raise not_rancher(call)
    return str(users[0]["id"])


async def works(rancher: RancherClient, bearer: SecretStr, user: str, cluster: str) -> bool:
    if not cluster:
        return await user_of(rancher, bearer) == user
    try:
        # Rancher answers this itself, so a cluster that is down does not stop a rotation.
        await rancher.request("GET", f"/v3/clusters/{segment(cluster)}", token=bearer)
    except (Forbidden, NotFound):
        pass  # it knew the token, whose user has no role there yet
    except Refused as refusal:
        if refusal.status == 401:
            return False
        raise
    return True


@dataclass
class Session:
    """Acts as one user, with an unscoped token or a login."""

    rancher: RancherClient
    release: tuple[int, int]
    user: str
    bearer: SecretStr
    is_login: bool = False

    async def request(self, method: str, path: str, body: Json | None = None) -> Json:
        return await self.rancher.request(method, path, body, token=self.bearer)

    async def tokens(self) -> list[Token]:
        legacy, ext = await together(self._legacy_tokens(), self._ext_tokens())
        return [*legacy, *(ext or ())]

    async def others(self) -> list[Token]:
        return [token for token in await self.tokens() if token.name != name_of(self.bearer)]

    async def mint(self, description: str, ttl: int, cluster: str) -> Minted:
        fields = {"description": description, "ttl": ttl * 1000}
        if cluster or not await self._mints_ext():
            body = fields | {"type": "token"} | ({"clusterId": cluster} if cluster else {})
            reply = await self.request("POST", _LEGACY, body)
            bearer, granted = reply.get("token"), reply.get("ttl")
        else:
            body = {"apiVersion": "ext.cattle.io/v1", "kind": "Token", "spec": fields}
            reply = await self.request("POST", _EXT, body)
            value = (reply.get("status") or {}).get("value")
            bearer = value and f"{_EXT_PREFIX}{reply['metadata']['name']}:{value}"
            granted = (reply.get("spec") or {}).get("ttl")
        if not (bearer and granted):
            raise not_rancher(Call("POST", "a new token"))
        return Minted(SecretStr(bearer), granted / 1000)

    async def revoke(self, name: str) -> None:
        api = _EXT if name.startswith(_EXT_PREFIX) else _LEGACY
        with suppress(NotFound):
            await self.request("DELETE", f"{api}/{segment(name.removeprefix(_EXT_PREFIX))}")

    @property
    def _is_ext(self) -> bool:
        return name_of(self.bearer).startswith(_EXT_PREFIX)

    async def _mints_ext(self) -> bool:
        """A successor stays in its family. A new line is `ext` once all of Rancher's APIs accept that."""
        if not self.is_login:
            return self._is_ext
        return self.release >= _FIRST_WITH_EXT_EVERYWHERE and await self._ext_tokens() is not None

    async def _legacy_tokens(self) -> list[Token]:
        if self._is_ext and self.release < _FIRST_WITH_EXT_EVERYWHERE:
            return []
        return [
            Token(item["id"], item.get("description") or "", from_iso(item["created"]), _seconds(item))
            for item in (await self.request("GET", _LEGACY)).get("data") or ()
            if item.get("userId") == self.user
        ]

    async def _ext_tokens(self) -> list[Token] | None:
        """None where that API is not on offer."""
        if self.release < _FIRST_WITH_EXT:
            return None
        # An admin's list would have everyone's.
        query = urlencode({"labelSelector": selector({"cattle.io/user-id": self.user})})
        try:
            items = (await self.request("GET", f"{_EXT}?{query}")).get("items") or ()
        except Refused as refusal:
            if refusal.status in (403, 404) and not self._is_ext:
                return None
            raise
        return [
            Token(
                _EXT_PREFIX + item["metadata"]["name"],
                item["spec"].get("description") or "",
                from_iso(item["metadata"]["creationTimestamp"]),
                _seconds(item["spec"]),
            )
            for item in items
            if item["spec"].get("userID") == self.user
        ]


def _seconds(fields: Json) -> float:
    return max(float(fields.get("ttl") or 0), 0) / 1000
