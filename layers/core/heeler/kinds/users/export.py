"""The org's user types as config, for `heeler import`."""

from typing import Any

from heeler.engine.ports import Json
from heeler.kinds.users.catalog import Catalog, Type, read_types, self_access
from heeler.kinds.users.values import as_text, present
from heeler.okta.client import OktaClient

_SCALARS = ("string", "boolean", "integer", "number")


async def export_user_types(okta: OktaClient) -> Json:
    """The `okta.user_types` section. What the config cannot say is left out, and so stays unmanaged."""
    entries = ((type, _entry(type)) for type in Catalog.of(await read_types(okta)).types)
    return {type.name: entry for type, entry in entries if entry or not type.default}


def _entry(type: Type) -> Json:
    attributes = {
        name: _attribute(name, definition)
        for name, definition in type.custom.items()
        if (definition.get("items") or definition).get("type") in _SCALARS
    }
    labels = {"display_name": _text(type.display_name, type.name), "description": _text(type.description)}
    return present(({} if type.default else labels) | {"attributes": attributes or None})


def _attribute(name: str, definition: Json) -> Json:
    items = definition.get("items") or {"type": "string"}
    items = present({"type": _text(items["type"], "string"), "enum": _choices(items)})
    lengths = ("minLength", "maxLength") if definition["type"] == "string" else ()
    return present(
        {
            "type": definition["type"],
            "title": _text(definition.get("title"), name),
            "description": _text(definition.get("description")),
            "required": definition.get("required") or None,
            "enum": None if definition["type"] == "array" else _choices(definition),
            "items": items or None,
            **{bound: definition.get(bound) for bound in lengths},
            "self_access": _text(self_access(definition), "read_only"),
        }
    )


def _choices(definition: Json) -> list[str] | None:
    texts = [as_text(choice) for choice in definition.get("enum") or ()]
    return texts if texts and all(map(_text, texts)) else None


def _text(value: Any, default: str = "") -> str | None:
    """None for the default, and for text that the config would not read back the same."""
    return value if value and value != default and value == value.strip() else None
