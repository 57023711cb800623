"""The other writers of a user's cached groups: the provider refresh, and SCIM."""

from collections.abc import Awaitable, Callable, Sequence

from heeler_sandbox.rancher import documents, tokens
from heeler_sandbox.rancher.controllers import ensure_user
from heeler_sandbox.rancher.kinds import Json
from heeler_sandbox.rancher.logins import admits, write_attribute
from heeler_sandbox.rancher.registry import Registry

_CAN_BE_ASKED = ("openldap", "activedirectory")  # SAML and OIDC answer only during a login


def begin_refresh(registry: Registry, name: str) -> Callable[[], Awaitable[None]]:
    """It reads now and writes later, so it puts back any group that was dropped in between."""
    world, user = registry.world, registry.read("users", name)
    config = world.provider() or {"metadata": {"name": ""}}
    provider = config["metadata"]["name"]
    principal = next((p for p in user["principalIds"] if documents.provider_of(p) == provider), None)
    groups: list[str] | None = documents.groups_in(world.store.get("userattributes", name) or {}, provider)
    if principal and provider in _CAN_BE_ASKED:
        groups = world.directory.get(principal, groups)

    def refreshed(attribute: Json) -> Json:
        attribute = documents.with_groups(attribute, provider, groups or ()) if principal else attribute
        return attribute | {"LastRefresh": world.timestamp(), "NeedsRefresh": False}

    async def finish() -> None:
        await write_attribute(registry, user, refreshed)
        if principal and (groups is None or not admits(world, config, principal, groups)):
            await _cut_off(registry, name)

    return finish


async def _cut_off(registry: Registry, user: str) -> None:
    for family in tokens.FAMILIES:
        for token in registry.world.store.find(family, "user", user):
            if token["isDerived"]:
                await registry.patch(family, token["metadata"]["name"], {"enabled": False})
            else:
                await registry.delete(family, token["metadata"]["name"])


async def scim_push(registry: Registry, principal: str, groups: Sequence[str], active: bool) -> str:
    """It leaves a User and a UserAttribute behind, though nobody has logged in."""
    if not registry.world.since("2.14"):
        raise ValueError(f"Rancher {registry.world.version} has no SCIM server")
    user, provider = await ensure_user(registry, principal), documents.provider_of(principal)
    name: str = user["metadata"]["name"]
    if user.get("enabled", True) != active:
        await registry.patch("users", name, {"enabled": active})
    await write_attribute(
        registry, user, lambda attribute: documents.with_groups(attribute, provider, groups)
    )
    return name
