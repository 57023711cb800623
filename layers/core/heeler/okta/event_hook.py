"""The event hook through which Okta tells Heeler of changes."""

from collections.abc import Iterable
from typing import Any

from pydantic import SecretStr


def hook_name(instance: str) -> str:
    return f"heeler-{instance}"


def hook_definition(instance: str, url: str, secret: SecretStr, types: Iterable[str]) -> dict[str, Any]:
    """The body of a create or an update. It holds the secret, so it is secret too."""
    scheme = {"type": "HEADER", "key": "Authorization", "value": secret.get_secret_value()}
    return {
        "name": hook_name(instance),
        "events": {"type": "EVENT_TYPE", "items": sorted(types)},
        "channel": {"type": "HTTP", "version": "1.0.0", "config": {"uri": url, "authScheme": scheme}},
    }
