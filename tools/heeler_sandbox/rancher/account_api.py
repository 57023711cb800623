"""Local users: logging in and out, creating one, and passwords."""

from aiohttp import web

from heeler_sandbox.rancher import norman, rbac, tokens
from heeler_sandbox.rancher.call import Call, Route, no_such_page, reply
from heeler_sandbox.rancher.errors import ApiError
from heeler_sandbox.rancher.kinds import KINDS
from heeler_sandbox.rancher.logins import start_session
from heeler_sandbox.rancher.passwords import is_password, with_password
from heeler_sandbox.rancher.store import timestamp
from heeler_sandbox.rancher.validation import local_provider_hidden

USERS = KINDS["users"]


def _unacceptable(why: str) -> ApiError:
    return ApiError(422, "InvalidBodyContent", why)


async def _old_login(call: Call) -> web.Response:
    if call.world.since("2.14") and not call.world.features["v3-public"]:
        return no_such_page()
    return await _login(call)


async def _new_login(call: Call) -> web.Response:
    if not call.world.since("2.13"):
        return no_such_page()
    if call.text("type") != "localProvider":
        raise ApiError(400, "BadRequest", "unknown authentication provider")
    return await _login(call)


async def _login(call: Call) -> web.Response:
    """Any `ttl` in the request is ignored."""
    if local_provider_hidden(call.world):
        raise ApiError(404, "NotFound", "the local auth provider is not available")
    user = next(iter(call.world.store.find("users", "username", call.text("username"))), None)
    if user is None or not is_password(call.world, user, call.text("password")):
        raise ApiError(401, "Unauthorized", "authentication failed")
    principal = f"local://{user['metadata']['name']}"
    token, bearer = await start_session(call.registry, user, principal, (), call.text("description"))
    end = tokens.expiry(token)
    session = {"type": "token", "id": token["metadata"]["name"], "token": bearer}
    return reply(session | {"expiresAt": timestamp(int(end)) if end else ""}, 201)


async def _logout(call: Call) -> web.Response:
    """It deletes whichever token made the call, an API key too."""
    token = call.caller.token
    await call.registry.delete(tokens.resource_of(token), token["metadata"]["name"])
    return web.Response()


async def _new_logout(call: Call) -> web.Response:
    return await _logout(call) if call.world.since("2.13") else no_such_page()


def _new_password(call: Call, field: str, username: str) -> str:
    password, shortest = call.text(field), call.world.number("password-min-length")
    if len(password) < shortest:
        raise _unacceptable(f"Password must be at least {shortest} characters")
    if password == username:
        raise _unacceptable("Password cannot be the same as username")
    return password


async def _create_user(call: Call) -> web.Response:
    """The server picks the name, and gives no global role."""
    world, body, username = call.world, call.body(), call.text("username")
    rbac.require(world, call.caller, "create", USERS)
    if not username:
        raise ApiError(422, "MissingRequired", "username is required")
    password = _new_password(call, "password", username)
    if world.store.find("users", "username", username):
        raise ApiError(422, "NotUnique", "Username is already in use.")
    metadata = norman.metadata_of(body) | {"name": world.new_name("users", "user-"), "generateName": "user-"}
    user = {field: body.get(field) for field in ("description", "mustChangePassword", "principalIds")}
    user |= {"username": username, "displayName": body.get("name"), "enabled": body.get("enabled", True)}
    user = with_password(world, user | {"metadata": metadata}, password)
    return reply(norman.view(call, "users", await call.registry.create("users", user, call.caller)), 201)


async def _set_password(call: Call, name: str) -> web.Response:
    rbac.require(call.world, call.caller, "get", USERS, name)
    user = call.registry.read("users", name)
    if not user.get("username"):
        raise ApiError(500, "ServerError", "Cannot set password of non-local user")
    rbac.require(call.world, call.caller, "update", USERS, name)
    password = _new_password(call, "newPassword", user["username"])
    user = await call.registry.update(
        "users",
        name,
        lambda doc: with_password(call.world, doc, password) | {"mustChangePassword": False},
        call.caller,
    )
    return reply(norman.view(call, "users", user))


async def _change_password(call: Call) -> web.Response:
    """Tokens stay valid."""
    user, current = call.registry.read("users", call.caller.name), call.text("currentPassword")
    password = _new_password(call, "newPassword", user.get("username", ""))
    if password == current:
        raise _unacceptable("The new password must not be the same as the current password")
    if not is_password(call.world, user, current):
        raise _unacceptable("invalid current password")
    await call.registry.update(
        "users",
        call.caller.name,
        lambda doc: with_password(call.world, doc, password) | {"mustChangePassword": False},
    )
    return web.Response()


routes: list[Route] = [
    ("POST", r"/v3-public/local[Pp]roviders/local\?action=login", _old_login),
    ("POST", r"/v1-public/login", _new_login),
    ("POST", r"/v3/tokens\?action=logout", _logout),
    ("POST", r"/v1/logout", _new_logout),
    ("POST", r"/v3/users", _create_user),
    ("POST", r"/v3/users\?action=changepassword", _change_password),
    ("POST", r"/v3/users/([^/?]+)\?action=setpassword", _set_password),
]
