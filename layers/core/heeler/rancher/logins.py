"""Local users: making one, logging in as one, and their passwords."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from pydantic import SecretStr

from heeler.concurrency import each
from heeler.errors import Blocked, HeelerError, NotFound, Refused
from heeler.rancher.client import RancherClient
from heeler.rancher.paths import segment
from heeler.rancher.replies import Call, Json, not_rancher
from heeler.rancher.tokens import Session, release_of

_FIRST_WITH_V1 = (2, 13)
_V1 = ("/v1-public/login", "/v1/logout")
_V3 = ("/v3-public/localProviders/local?action=login", "/v3/tokens?action=logout")
_SHOW_LOCAL = "turn off Rancher's feature `hide-local-auth-provider`"


class WrongPassword(Blocked):
    """Rancher does not accept the password."""


async def create_user(rancher: RancherClient, username: str, password: SecretStr, marks: Json) -> str:
    """`marks` has its labels and annotations. Returns the name that Rancher gave it."""
    body = {"type": "user", "username": username, "name": username, "mustChangePassword": False}
    body |= marks | {"enabled": True, "password": password.get_secret_value()}
    try:
        reply = await rancher.request("POST", "/v3/users", body)
    except Refused as refusal:
        if refusal.status != 400:
            raise
        raise Blocked(f"{refusal}. If local logins are hidden, {_SHOW_LOCAL}") from refusal
    if "id" not in reply:
        raise not_rancher(Call("POST", "/v3/users"))
    return str(reply["id"])


@asynccontextmanager
async def logged_in(
    rancher: RancherClient, user: str, username: str, password: SecretStr, description: str
) -> AsyncIterator[Session]:
    """Logs out on leaving, and first ends any login with this description that a crash left behind."""
    release = await release_of(rancher)
    login, logout = _V1 if release >= _FIRST_WITH_V1 else _V3
    body = {"type": "localProvider", "username": username, "password": password.get_secret_value()}
    try:
        reply = await rancher.request("POST", login, body | {"description": description}, anonymous=True)
    except NotFound as hidden:
        raise Blocked(
            f"This needs a login as {username}, and local logins are hidden: {_SHOW_LOCAL}"
        ) from hidden
    except Refused as refusal:
        if refusal.status == 401:
            raise WrongPassword(f"Rancher does not accept the password of {username}") from refusal
        raise
    if not reply.get("token"):
        raise not_rancher(Call("POST", login))
    session = Session(rancher, release, user, SecretStr(reply["token"]), is_login=True)
    try:
        await each(
            session.revoke(old.name) for old in await session.others() if old.description == description
        )
        yield session
    except HeelerError:
        with suppress(HeelerError):
            await session.request("POST", logout, {})
        raise
    await session.request("POST", logout, {})


async def change_password(session: Session, current: SecretStr, new: SecretStr) -> None:
    body = {"currentPassword": current.get_secret_value(), "newPassword": new.get_secret_value()}
    await session.request("POST", "/v3/users?action=changepassword", body)


async def reset_password(rancher: RancherClient, user: str, new: SecretStr) -> None:
    path = f"/v3/users/{segment(user)}?action=setpassword"
    await rancher.request("POST", path, {"newPassword": new.get_secret_value()})
