"""Signing in."""

from collections.abc import Callable, Sequence

from heeler_sandbox.rancher import documents, tokens
from heeler_sandbox.rancher.controllers import ensure_user
from heeler_sandbox.rancher.errors import ApiError
from heeler_sandbox.rancher.kinds import CRTBS, PRTBS, Json
from heeler_sandbox.rancher.registry import Registry
from heeler_sandbox.rancher.world import World

PROVIDERS = {
    "okta": "oktaConfig",
    "genericoidc": "genericOIDCConfig",
    "openldap": "openLdapConfig",
    "activedirectory": "activeDirectoryConfig",
}


def admits(world: World, config: Json, principal: str, groups: Sequence[str]) -> bool:
    mode = config.get("accessMode") or "unrestricted"
    if mode == "unrestricted" or {principal, *groups} & set(config.get("allowedPrincipalIds") or ()):
        return True
    subjects = [("userPrincipalName", principal), *(("groupPrincipalName", group) for group in groups)]
    if user := world.user_with(principal):
        subjects.append(("userName", user["metadata"]["name"]))
    return mode == "restricted" and any(
        world.store.find(resource, field, value) for resource in (CRTBS, PRTBS) for field, value in subjects
    )


async def external_login(registry: Registry, principal: str, groups: Sequence[str], display_name: str) -> str:
    world, provider = registry.world, documents.provider_of(principal)
    config = world.store.get("authconfigs", provider)
    if not config or not config.get("enabled"):
        raise ValueError(f"The provider {provider!r} is not switched on: call set_provider first")
    if not admits(world, config, principal, groups):  # before any write, so a refusal raises no event
        raise ApiError(403, "Forbidden", "Login failed: you are not allowed to log in")
    user = await ensure_user(registry, principal, display_name)
    if display_name and not user.get("displayName"):
        await registry.patch("users", user["metadata"]["name"], {"displayName": display_name})
    return (await start_session(registry, user, principal, groups))[1]


async def start_session(
    registry: Registry, user: Json, principal: str, groups: Sequence[str], description: str = ""
) -> tuple[Json, str]:
    world, name = registry.world, user["metadata"]["name"]
    if user.get("enabled") is False:
        raise ApiError(403, "Forbidden", "Permission Denied")
    await write_attribute(registry, user, lambda doc: documents.after_login(world, doc, principal, groups))
    token, bearer = tokens.new_token(
        world, name, principal, tokens.session_ttl(world), kind="session", description=description
    )
    return await registry.create("tokens", token), bearer


async def write_attribute(registry: Registry, user: Json, change: Callable[[Json], Json]) -> None:
    name = user["metadata"]["name"]
    if not registry.world.store.get("userattributes", name):
        try:
            await registry.create("userattributes", change(documents.new_attribute(user)))
            return
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
    await registry.update("userattributes", name, change)
