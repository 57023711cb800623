"""Small tools for the JSON documents that Okta stores and returns."""

from collections.abc import Collection
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from heeler_sandbox.okta.errors import invalid_field, malformed

Json = dict[str, Any]


@lru_cache(maxsize=64)
def timestamp(epoch: float) -> str:
    return datetime.fromtimestamp(epoch, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def dig(document: Any, path: str) -> Any:
    """The value at a dotted path, or None."""
    for key in path.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document


def section(document: Json, path: str) -> Json:
    """The object at a dotted path; empty if absent."""
    for key in path.split("."):
        value = document.get(key)
        if not isinstance(value, dict | None):
            raise malformed()
        document = value or {}
    return document


def listed(document: Json, path: str, of: type) -> list[Any]:
    """The array at a dotted path; empty if absent."""
    items = dig(document, path)
    if items is None:
        return []
    if not isinstance(items, list) or not all(isinstance(item, of) for item in items):
        raise malformed()
    return items


def text(document: Json, path: str, longest: int = 255) -> str:
    value = dig(document, path)
    if not isinstance(value, str) or not value.strip():
        raise invalid_field(path, "The field cannot be left blank")
    if len(value) > longest:
        raise invalid_field(path, f"The field is too long; the limit is {longest} characters")
    return value


def choice(document: Json, path: str, allowed: Collection[str]) -> str:
    value = dig(document, path)
    if not isinstance(value, str) or value not in allowed:
        raise invalid_field(path, f"The value must be one of {', '.join(allowed)}")
    return value


def merged(base: Any, over: Any) -> Any:
    """A copy of `base` with `over` laid on top, object by object."""
    if over is None:
        over = base
    if isinstance(over, dict):
        base = base if isinstance(base, dict) else {}
        return {key: merged(base.get(key), over.get(key)) for key in base | over}
    return [merged(None, item) for item in over] if isinstance(over, list) else over


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def link(href: str, *allow: str) -> Json:
    return {"href": href, "hints": {"allow": list(allow)}} if allow else {"href": href}


def lifecycle_link(href: str, status: str) -> Json:
    action = "deactivate" if status == "ACTIVE" else "activate"
    return {action: link(f"{href}/lifecycle/{action}", "POST")}
