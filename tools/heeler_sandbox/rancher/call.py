"""One HTTP request, as the handlers see it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import orjson
from aiohttp import web

from heeler_sandbox.rancher.errors import ApiError, bad_request, unauthorized
from heeler_sandbox.rancher.kinds import Json
from heeler_sandbox.rancher.registry import Registry
from heeler_sandbox.rancher.world import Caller, World


@dataclass(frozen=True)
class Call:
    registry: Registry
    request: web.Request
    path: str  # without /k8s/clusters/local
    identity: Caller | None
    content: bytes

    @property
    def world(self) -> World:
        return self.registry.world

    @property
    def method(self) -> str:
        return self.request.method

    @property
    def caller(self) -> Caller:
        if self.identity is None:
            raise unauthorized()
        return self.identity

    @property
    def caller_or_nobody(self) -> Caller:
        """No filter turns a dead token away on /apis. It goes on, and is refused for lack of rights."""
        sent_one = "Authorization" in self.request.headers
        return self.identity or Caller("system:cattle:error" if sent_one else "system:unauthenticated")

    def query(self, name: str) -> str:
        return self.request.query.get(name, "")

    def body(self) -> Json:
        try:
            body = orjson.loads(self.content or b"{}")
        except orjson.JSONDecodeError:
            body = None
        if not isinstance(body, dict):
            raise bad_request("the body is not a JSON object")
        return body

    def text(self, field: str) -> str:
        value = self.body().get(field) or ""
        if not isinstance(value, str):
            raise ApiError(422, "InvalidFormat", f"{field} must be a string")
        return value


# The method, a pattern for the path and any `?action=`, and a handler that takes the pattern's groups.
Route = tuple[str, str, Callable[..., Awaitable[web.Response]]]


def reply(body: Json, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(body), status=status, content_type="application/json")


def no_such_page() -> web.Response:
    return web.Response(status=404, text="404 page not found\n")


def collection(items: list[Json]) -> web.Response:
    return reply({"type": "collection", "pagination": {"total": len(items)}, "data": items})
