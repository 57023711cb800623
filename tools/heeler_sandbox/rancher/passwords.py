"""Local users' passwords. Up to 2.12 the hash sits on the User, where any reader of users sees it."""

from heeler_sandbox.rancher.kinds import Json
from heeler_sandbox.rancher.tokens import hashed
from heeler_sandbox.rancher.world import World


def with_password(world: World, user: Json, password: str) -> Json:
    """From 2.13 this takes effect at once, even if the User is then not written."""
    if not world.since("2.13"):
        return user | {"password": hashed(password)}
    world.passwords[user["metadata"]["name"]] = hashed(password)
    return user


def is_password(world: World, user: Json, password: str) -> bool:
    return hashed(password) == world.passwords.get(user["metadata"]["name"], user.get("password"))
