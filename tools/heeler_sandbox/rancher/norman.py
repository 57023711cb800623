"""Rancher's older API, /v3, as far as Terraform's provider needs it to manage bindings."""

from aiohttp import web

from heeler_sandbox.rancher import rbac
from heeler_sandbox.rancher.call import Call, Route, collection, reply
from heeler_sandbox.rancher.documents import backing_namespace, merged, provider_of
from heeler_sandbox.rancher.errors import ApiError, not_allowed, not_found
from heeler_sandbox.rancher.kinds import BINDINGS, CRTBS, GRBS, KINDS, PRTBS, Json
from heeler_sandbox.rancher.store import annotations_of, is_terminating, key_of, labels_of

_SERVED = (*BINDINGS, "clusters", "projects", "roletemplates", "globalroles", "users", "settings")
_REFERENCES = (
    "user",
    "userPrincipal",
    "group",
    "groupPrincipal",
    "cluster",
    "project",
    "roleTemplate",
    "globalRole",
)
_RENAMED = {f"{name}Name": f"{name}Id" for name in _REFERENCES} | {"displayName": "name"}
_UNSHOWN = ("apiVersion", "kind", "metadata", "spec", "status", "password")
_PAGE = 1000


def _type_of(resource: str) -> str:
    name = KINDS[resource].name
    return name[0].lower() + name[1:]


def metadata_of(body: Json) -> Json:
    labels = merged(body.get("labels"), {"cattle.io/creator": "norman"})
    return {"labels": labels, "annotations": body.get("annotations")}


def view(call: Call, resource: str, doc: Json) -> Json:
    namespace, name = key_of(doc)
    identity = f"{namespace}:{name}" if namespace else name
    fields = {_RENAMED.get(key, key): value for key, value in (doc | doc.get("spec", {})).items()}
    if resource == "settings":
        fields["value"] = call.world.setting(name)
    return {
        "id": identity,
        "type": _type_of(resource),
        "name": name,
        "uuid": doc["metadata"]["uid"],
        "created": doc["metadata"]["creationTimestamp"],
        "state": "removing" if is_terminating(doc) else "active",
        "labels": labels_of(doc),
        "annotations": annotations_of(doc),
        "links": dict.fromkeys(("self", "update", "remove"), f"{call.world.url}/v3/{resource}/{identity}"),
    } | {key: value for key, value in fields.items() if key not in _UNSHOWN}


def _resource(spelling: str) -> str:
    resource = f"{spelling.lower().removesuffix('s')}s"
    if resource not in _SERVED:
        raise ApiError(404, "NotFound", f"failed to find schema {spelling}")
    return resource


def _is_hidden(call: Call, resource: str, doc: Json) -> bool:
    user = call.world.store.get("users", doc.get("userName", "")) if resource in (CRTBS, PRTBS) else None
    return any(principal.startswith("system://") for principal in (user or {}).get("principalIds", ()))


async def _root(call: Call) -> web.Response:
    response = reply({"type": "apiRoot", "links": {name: f"{call.world.url}/v3/{name}" for name in _SERVED}})
    response.headers["X-API-Schemas"] = f"{call.world.url}/v3/schemas"
    return response


async def _schemas(call: Call) -> web.Response:
    return collection(
        [
            {
                "id": _type_of(resource),
                "type": "schema",
                "pluralName": resource,
                "links": {"collection": f"{call.world.url}/v3/{resource}"},
                "collectionMethods": ["GET", "POST"] if resource in (*BINDINGS, "users") else ["GET"],
                "resourceMethods": ["GET", "PUT", "DELETE"] if resource in BINDINGS else ["GET"],
            }
            for resource in _SERVED
        ]
    )


async def _list(call: Call, spelling: str) -> web.Response:
    """What the caller may not see is left out, not refused."""
    world, resource = call.world, _resource(spelling)
    if resource == "users" and call.query("me") == "true":
        return collection(
            [view(call, resource, call.registry.read(resource, call.caller.name)) | {"me": True}]
        )
    filters = {key: value for key, value in call.request.query.items() if key not in ("limit", "marker")}
    sees_all = rbac.may(world, call.caller, "list", resource)
    views = (
        view(call, resource, doc)
        for doc in world.store.all(resource)
        if (sees_all or rbac.may(world, call.caller, "get", resource, key_of(doc)[1]))
        and not _is_hidden(call, resource, doc)
    )
    found = [item for item in views if all(item.get(key, "") == value for key, value in filters.items())]
    start = next((place for place, item in enumerate(found) if item["id"] == call.query("marker")), 0)
    limit = call.query("limit")
    end = start + (min(int(limit), 10 * _PAGE) or _PAGE if limit.isdecimal() and len(limit) < 10 else _PAGE)
    pagination: Json = {"total": len(found)}
    if end < len(found):
        pagination |= {"partial": True, "next": str(call.request.url.update_query(marker=found[end]["id"]))}
    return reply({"type": "collection", "pagination": pagination, "data": found[start:end]})


async def _on_object(call: Call, spelling: str, identity: str) -> web.Response:
    resource, (namespace, _, name) = _resource(spelling), identity.rpartition(":")
    if call.method != "GET" and resource not in BINDINGS:
        raise not_allowed()
    verb = {"GET": "get", "PUT": "update", "DELETE": "delete"}[call.method]
    rbac.require(call.world, call.caller, verb, KINDS[resource], name, namespace)
    doc = call.registry.read(resource, name, namespace)
    if verb == "delete":
        doc = await call.registry.delete(resource, name, call.caller, namespace=namespace)
    elif verb == "update":
        patch = _binding_fields(resource, call.body()) | {"metadata": merged({}, metadata_of(call.body()))}
        doc = await call.registry.patch(resource, name, patch, call.caller, namespace=namespace)
    return reply(view(call, resource, doc))


def _binding_fields(resource: str, body: Json) -> Json:
    known = KINDS[resource].fields
    return {field: body[alias] for field, alias in _RENAMED.items() if field in known and body.get(alias)}


async def _create(call: Call, spelling: str) -> web.Response:
    resource = _resource(spelling)
    if resource not in BINDINGS:
        raise not_allowed()
    rbac.require(call.world, call.caller, "create", KINDS[resource])
    metadata = metadata_of(call.body()) | {"name": call.text("name"), "generateName": f"{resource[0]}rtb-"}
    if resource == GRBS:
        metadata["generateName"] = "grb-"
    else:
        project = call.world.project(call.text("projectId")) if resource == PRTBS else None
        metadata["namespace"] = backing_namespace(project) if project else call.text("clusterId")
        _look_up(call, call.text("userPrincipalId"))
    binding = _binding_fields(resource, call.body()) | {"metadata": metadata}
    return reply(view(call, resource, await call.registry.create(resource, binding, call.caller)), 201)


def _look_up(call: Call, principal: str) -> None:
    """It asks the provider of the caller's token. The local one takes the id for a User's name."""
    if principal and provider_of(principal) != "local" and call.caller.token["authProvider"] == "local":
        name = principal.partition("://")[2]
        if not call.world.store.get("users", name):
            raise ApiError(500, "ServerError", not_found(KINDS["users"], name).message)


routes: list[Route] = [
    ("GET", "/v3", _root),
    ("GET", "/v3/schemas", _schemas),
    ("GET", r"/v3/(\w+)", _list),
    ("POST", r"/v3/(\w+)", _create),
    *((method, r"/v3/(\w+)/([^/?]+)", _on_object) for method in ("GET", "PUT", "DELETE")),
]
