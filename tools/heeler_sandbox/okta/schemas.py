"""/meta/schemas/user"""

import asyncio
import re

from heeler_sandbox.okta.call import Call, Routes
from heeler_sandbox.okta.documents import Json, choice, listed, section, text, without_nulls
from heeler_sandbox.okta.errors import invalid_field, malformed, not_found
from heeler_sandbox.okta.org import Org, UserType
from heeler_sandbox.okta.profiles import TYPES, attribute
from heeler_sandbox.okta.user_types import links, type_target

routes = Routes("schemas")
WRITE_SECONDS = 0.01  # real time, since it stands for work in progress: writes that overlap it lose updates
BOUNDS = ("minLength", "maxLength", "minimum", "maximum")


def _find(org: Org, schema_id: str) -> UserType:
    if schema_id == "default":
        return org.user_types[org.default_type_id]
    for user_type in org.user_types.values():
        if user_type.schema_id == schema_id:
            return user_type
    raise not_found(schema_id, "UserSchema")


def _shown(org: Org, definition: Json) -> Json:
    return {
        key: value for key, value in definition.items() if key != "master" or org.features.attribute_masters
    }


def _render(org: Org, user_type: UserType) -> Json:
    definitions = {
        part: {
            "id": f"#{part}",
            "type": "object",
            "properties": {name: _shown(org, definition) for name, definition in attributes.items()},
            "required": [name for name, definition in attributes.items() if definition.get("required")],
        }
        for part, attributes in (("custom", user_type.custom), ("base", user_type.base))
    }
    if not user_type.custom:
        del definitions["custom"]["required"]
    return {
        "id": f"{org.url}/meta/schemas/user/{'default' if user_type.doc['default'] else user_type.schema_id}",
        "$schema": "http://json-schema.org/draft-04/schema#",
        **without_nulls(user_type.schema),
        "definitions": definitions,
        "type": "object",
        "properties": {"profile": {"allOf": [{"$ref": f"#/definitions/{part}"} for part in definitions]}},
        "_links": links(org, user_type, schema="self", type="type"),
    }


@routes.on("GET", "meta/schemas/user/{schema_id}")
def get_schema(call: Call, schema_id: str) -> Json:
    return _render(call.org, _find(call.org, schema_id))


@routes.on("POST", "meta/schemas/user/{schema_id}")
async def update_schema(call: Call, schema_id: str) -> Json:
    org, body = call.org, call.body()
    user_type = _find(org, schema_id)
    base, custom = dict(user_type.base), dict(user_type.custom)
    for name, sent in section(body, "definitions.base.properties").items():
        base[name] = _base_attribute(name, base.get(name), sent)
    for name, sent in section(body, "definitions.custom.properties").items():
        if sent is None:
            custom.pop(name, None)
        elif name.lower() in {other.lower() for other in base | custom if other != name or other in base}:
            raise invalid_field(name, "A property with this name already exists")
        else:
            custom[name] = _custom_attribute(name, custom.get(name), sent)
    await asyncio.sleep(WRITE_SECONDS)
    _erase_values(org, user_type, user_type.custom.keys() - custom.keys())
    user_type.base, user_type.custom = base, custom
    user_type.schema["lastUpdated"] = org.timestamp()
    call.emit("directory.user_profile.update", type_target(user_type))
    return _render(org, user_type)


def _erase_values(org: Org, user_type: UserType, names: set[str]) -> None:
    for name in names:
        for user in org.users.values():
            if user.doc["type"]["id"] == user_type.doc["id"]:
                user.doc["profile"].pop(name, None)


def _stored(definition: Json) -> Json:
    stored: Json = without_nulls(definition)
    if not stored.get("required"):
        stored.pop("required", None)
    listed(stored, "permissions", dict)
    return stored


def _base_attribute(name: str, old: Json | None, sent: object) -> Json:
    if old is None or not isinstance(sent, dict):
        raise invalid_field(name, "Base properties cannot be added or removed")
    extra = {"login": ["pattern"], "firstName": ["required"], "lastName": ["required"]}.get(name, [])
    stored = _stored(old | {key: sent[key] for key in ("permissions", "master", *extra) if key in sent})
    if "pattern" in stored and not re.fullmatch(r"\.\+|\[-?(\\.|\w-\w|\w)+\]\+", str(stored["pattern"])):
        raise invalid_field("pattern", "The pattern must be .+ or a set of characters such as [a-z]+")
    return stored


def _custom_attribute(name: str, old: Json | None, sent: object) -> Json:
    if not isinstance(sent, dict):
        raise malformed()
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]*", name):
        raise invalid_field(name, "The property name is not valid")
    sort = choice(sent, "type", TYPES)
    if old and old["type"] != sort:
        raise invalid_field(name, "The type of a property cannot be changed")
    if sort == "array":
        choice(sent, "items.type", [item for item in TYPES if item != "array"])
    for part in (sent, section(sent, "items")):
        listed(part, "enum", object)
        if not all(isinstance(part.get(bound), int | float | None) for bound in BOUNDS):
            raise malformed()
    return _stored(attribute(text(sent, "title")) | without_nulls(sent))
