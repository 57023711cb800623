"""/meta/types/user"""

import re

from heeler_sandbox.okta.call import Call, Routes
from heeler_sandbox.okta.documents import Json, text
from heeler_sandbox.okta.errors import OktaError, duplicate, invalid, invalid_field
from heeler_sandbox.okta.events import target
from heeler_sandbox.okta.org import Org, UserType
from heeler_sandbox.okta.profiles import base_attributes

routes = Routes("userTypes")
MOST_TYPES = 10


def new_type(org: Org, name: str, display_name: str, description: str | None, author: str) -> UserType:
    doc = org.new_doc("oty")
    schema = {"name": name, "title": display_name, "description": description}
    schema.update(created=doc["created"], lastUpdated=doc["created"])
    doc.update(name=name, displayName=display_name, description=description, default=not org.user_types)
    doc.update(createdBy=author, lastUpdatedBy=author)
    user_type = org.user_types[doc["id"]] = UserType(doc, org.new_id("osc"), schema, base_attributes())
    return user_type


def links(org: Org, user_type: UserType, *, schema: str, type: str) -> Json:
    """Links to a type and its schema, under the given names."""
    paths = {schema: f"schemas/user/{user_type.schema_id}", type: f"types/user/{user_type.doc['id']}"}
    return {rel: {"rel": rel, "href": org.href(f"meta/{to}"), "method": "GET"} for rel, to in paths.items()}


def type_target(user_type: UserType) -> Json:
    return target("Schema", user_type.schema_id, user_type.doc["displayName"], user_type.doc["name"])


def _render(org: Org, user_type: UserType) -> Json:
    return user_type.doc | {"_links": links(org, user_type, schema="schema", type="self")}


def _find(org: Org, type_id: str) -> UserType:
    return org.user_types[org.default_type_id if type_id == "default" else type_id]


@routes.on("GET", "meta/types/user")
def list_types(call: Call) -> list[Json]:
    return [_render(call.org, user_type) for user_type in call.org.user_types.after()]


@routes.on("POST", "meta/types/user")
def create_type(call: Call) -> Json:
    org, body = call.org, call.body()
    name, display_name = text(body, "name"), text(body, "displayName")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise invalid_field("name", "Only letters, digits and underscores are allowed")
    if any(other.doc["name"].lower() == name.lower() for other in org.user_types.values()):
        raise duplicate("name")
    if len(org.user_types) >= MOST_TYPES:
        raise invalid("userType", f"An org can have at most {MOST_TYPES} user types")
    user_type = new_type(org, name, display_name, body.get("description"), call.caller.actor["id"])
    call.emit("directory.non_default_user_profile.create", type_target(user_type))
    return _render(org, user_type)


@routes.on("GET", "meta/types/user/{type_id}")
def get_type(call: Call, type_id: str) -> Json:
    return _render(call.org, _find(call.org, type_id))


@routes.on("POST", "meta/types/user/{type_id}")
@routes.on("PUT", "meta/types/user/{type_id}")
def update_type(call: Call, type_id: str) -> Json:
    user_type = _find(call.org, type_id)
    body = (user_type.doc if call.request.method == "POST" else {}) | call.body()
    user_type.doc.update(displayName=text(body, "displayName"), description=body.get("description"))
    user_type.doc.update(lastUpdated=call.org.timestamp(), lastUpdatedBy=call.caller.actor["id"])
    user_type.schema.update(title=body["displayName"], description=body.get("description"))
    call.emit("directory.user_profile.update", type_target(user_type))
    return _render(call.org, user_type)


@routes.on("DELETE", "meta/types/user/{type_id}")
def delete_type(call: Call, type_id: str) -> None:
    doc = _find(call.org, type_id).doc
    if doc["default"] or any(user.doc["type"]["id"] == doc["id"] for user in call.org.users.values()):
        raise OktaError(403, "E0000142", "This user type cannot be deleted.")
    call.org.user_types.discard(doc["id"])
