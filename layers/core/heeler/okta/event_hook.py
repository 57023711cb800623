"""The event hook through which Okta tells Heeler of changes."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from pydantic import SecretStr

from heeler.errors import HeelerError
from heeler.okta.client import OktaClient

HOOKS = "/eventHooks"


def hook_name(instance: str) -> str:
    return f"heeler-{instance}"


def hook_description(stack: str, fingerprint: str) -> str:
    return f"Calls the Heeler stack {stack} (secret {fingerprint})."


async def stacks_called(get_okta: Callable[[], OktaClient], instance: str) -> set[str]:
    """The stacks that this instance's hook says that it calls. Most credentials may not read hooks."""
    try:
        hooks = await get_okta().list(HOOKS)
    except HeelerError:
        return set()
    ours = (hook for hook in hooks if hook["name"] == hook_name(instance) and hook["status"] == "ACTIVE")
    return {
        stack for hook in ours for stack in re.findall(r"Heeler stack (\S+)", hook.get("description") or "")
    }


def hook_definition(instance: str, url: str, secret: SecretStr, types: Iterable[str]) -> dict[str, Any]:
    """The body of a create or an update. It holds the secret, so it is secret too."""
    scheme = {"type": "HEADER", "key": "Authorization", "value": secret.get_secret_value()}
    return {
        "name": hook_name(instance),
        "events": {"type": "EVENT_TYPE", "items": sorted(types)},
        "channel": {"type": "HTTP", "version": "1.0.0", "config": {"uri": url, "authScheme": scheme}},
    }
