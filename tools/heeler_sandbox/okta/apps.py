"""/apps, and who is assigned to them."""

import heapq
from itertools import groupby

from heeler_sandbox.okta.call import LIFECYCLE, STATUS_AFTER, Call, Routes
from heeler_sandbox.okta.directory import is_assigned, reporting_app_changes
from heeler_sandbox.okta.documents import Json, lifecycle_link, link, merged, text
from heeler_sandbox.okta.errors import OktaError, invalid, not_found
from heeler_sandbox.okta.events import app_target, group_target
from heeler_sandbox.okta.org import App, Org, User
from heeler_sandbox.okta.scim import Dialect

routes = Routes("apps")
FILTER = Dialect({"eq"}, {"status", "name", "user.id", "group.id"})
READ_ONLY = ("id", "name", "status", "created", "lastUpdated", "_links", "_embedded")
DEFAULTS: Json = {
    "signOnMode": None,
    "accessibility": {"selfService": False, "errorRedirectUrl": None, "loginRedirectUrl": None},
    "visibility": {"autoSubmitToolbar": False, "hide": {"iOS": False, "web": False}, "appLinks": {}},
    "features": [],
    "credentials": {"userNameTemplate": {"template": "${source.login}", "type": "BUILT_IN"}, "signing": {}},
    "settings": {"app": {}, "notifications": {"vpn": {"network": {"connection": "DISABLED"}}}},
}


def new_app(org: Org, fields: Json) -> App:
    # Okta names a custom app after the org and the label.
    name = fields.get("name") or "sandbox_" + "".join(filter(str.isalnum, fields["label"].lower())) + "_1"
    doc = _writable(fields) | org.new_doc("0oa") | {"name": name, "status": "ACTIVE"}
    app = org.apps[doc["id"]] = App(doc, org.default_app_policy_id())
    return app


def assign_group(org: Org, app: App, group_id: str) -> Json:
    assignment = {"id": group_id, "lastUpdated": org.timestamp(), "priority": len(app.groups), "profile": {}}
    app.groups[group_id] = app.groups.get(group_id) or assignment
    return app.groups[group_id]


def _writable(body: Json) -> Json:
    return dict(merged(DEFAULTS, {key: value for key, value in body.items() if key not in READ_ONLY}))


def render_app(org: Org, app: App) -> Json:
    href = org.href(f"apps/{app.id}")
    links = {"users": link(f"{href}/users"), "groups": link(f"{href}/groups")}
    links |= lifecycle_link(href, app.doc["status"])
    if app.policy_id:
        links["policies"] = link(f"{href}/policies", "PUT")
        links["accessPolicy"] = link(org.href(f"policies/{app.policy_id}"))
    return app.doc | {"_links": links}


def _render_user(org: Org, app: App, user: User) -> Json:
    return {
        "id": user.id,
        "externalId": None,
        "created": user.doc["created"],
        "lastUpdated": user.doc["lastUpdated"],
        "scope": "USER" if user.id in app.users else "GROUP",
        "status": "ACTIVE",
        "syncState": "DISABLED",
        "credentials": {"userName": user.doc["profile"]["login"]},
        "profile": {},
        "_links": {"app": link(org.href(f"apps/{app.id}")), "user": link(org.href(f"users/{user.id}"))},
    }


@routes.on("GET", "apps")
def list_apps(call: Call) -> list[Json]:
    org, expression, prefix = call.org, call.query("filter"), call.query("q").lower()
    matches = FILTER.parse(expression)
    named_users = [user for part in expression.split('"') if (user := org.users.get(part))]

    def wanted(app: App) -> bool:
        users = [{"id": user.id} for user in named_users if is_assigned(app, user)]
        named = any(app.doc[key].lower().startswith(prefix) for key in ("name", "label"))
        return named and matches(app.doc | {"user": users, "group": list(app.groups.values())})

    return call.page((render_app(org, app) for app in org.apps.after(call.cursor) if wanted(app)), 20)


@routes.on("POST", "apps")
def create_app(call: Call) -> Json:
    body = call.body()
    text(body, "label", 100)
    if body.get("name") is not None:
        text(body, "name")
    app = new_app(call.org, body)
    if not call.flag("activate", default=True):
        app.doc["status"] = "INACTIVE"
    call.emit("application.lifecycle.create", app_target(app))
    return render_app(call.org, app)


@routes.on("GET", "apps/{app_id}")
def get_app(call: Call, app_id: str) -> Json:
    return render_app(call.org, call.org.apps[app_id])


@routes.on("PUT", "apps/{app_id}")
def replace_app(call: Call, app_id: str) -> Json:
    app, body = call.org.apps[app_id], call.body()
    text(body, "label", 100)
    app.doc.update(_writable(body), lastUpdated=call.org.timestamp())
    call.emit("application.lifecycle.update", app_target(app))
    return render_app(call.org, app)


@routes.on("POST", f"apps/{{app_id}}/{LIFECYCLE}")
def set_status(call: Call, app_id: str, action: str) -> Json:
    app = call.org.apps[app_id]
    app.doc.update(status=STATUS_AFTER[action], lastUpdated=call.org.timestamp())
    call.emit(f"application.lifecycle.{action}", app_target(app))
    return {}


@routes.on("DELETE", "apps/{app_id}")
def delete_app(call: Call, app_id: str) -> None:
    app = call.org.apps[app_id]
    if app.doc["status"] == "ACTIVE":
        cause = "The application must be deactivated before deletion."
        raise OktaError(403, "E0000056", "Delete application forbidden.", cause)
    call.org.apps.discard(app_id)
    call.emit("application.lifecycle.delete", app_target(app))


@routes.on("GET", "groups/{group_id}/apps")
def list_apps_of_group(call: Call, group_id: str) -> list[Json]:
    org, group = call.org, call.org.groups[group_id]
    return call.page(
        (render_app(org, app) for app in org.apps.after(call.cursor) if group.id in app.groups), 20
    )


@routes.on("GET", "apps/{app_id}/groups")
def list_groups(call: Call, app_id: str) -> list[Json]:
    return call.page(call.org.apps[app_id].groups.after(call.cursor), 20)


@routes.on("GET", "apps/{app_id}/groups/{group_id}")
def get_group(call: Call, app_id: str, group_id: str) -> Json:
    return call.org.apps[app_id].groups[group_id]


@routes.on("PUT", "apps/{app_id}/groups/{group_id}")
def add_group(call: Call, app_id: str, group_id: str) -> Json:
    app, group, body = call.org.apps[app_id], call.org.groups[group_id], call.body() if call.content else {}
    with reporting_app_changes(call.org, call.caller, group.members.values()):
        event_type = f"group.application_assignment.{'update' if group_id in app.groups else 'add'}"
        assignment = assign_group(call.org, app, group_id)
        assignment.update({key: body[key] for key in ("priority", "profile") if body.get(key) is not None})
        call.emit(event_type, group_target(group), app_target(app))
    return assignment


@routes.on("DELETE", "apps/{app_id}/groups/{group_id}")
def remove_group(call: Call, app_id: str, group_id: str) -> None:
    app = call.org.apps[app_id]
    group = call.org.groups[app.groups[group_id]["id"]]
    with reporting_app_changes(call.org, call.caller, group.members.values()):
        app.groups.discard(group_id)
        call.emit("group.application_assignment.remove", group_target(group), app_target(app))


@routes.on("GET", "apps/{app_id}/users")
def list_users(call: Call, app_id: str) -> list[Json]:
    org, app = call.org, call.org.apps[app_id]
    tables = [app.users, *(org.groups[group_id].members for group_id in app.groups.ids())]
    users = (org.users[key] for key, _ in groupby(heapq.merge(*(table.ids(call.cursor) for table in tables))))
    return call.page((_render_user(org, app, user) for user in users if is_assigned(app, user)), 50, 500)


def _assigned_user(org: Org, app: App, user_id: str) -> User:
    user = org.users.get(user_id)
    if user is None or not is_assigned(app, user):
        raise not_found(user_id, "AppUser")
    return user


@routes.on("GET", "apps/{app_id}/users/{user_id}")
def get_user(call: Call, app_id: str, user_id: str) -> Json:
    app = call.org.apps[app_id]
    return _render_user(call.org, app, _assigned_user(call.org, app, user_id))


@routes.on("POST", "apps/{app_id}/users")
def add_user(call: Call, app_id: str) -> Json:
    app, user = call.org.apps[app_id], call.org.users[text(call.body(), "id")]
    if user.status == "DEPROVISIONED":
        raise invalid("appUser", "A deactivated user cannot be assigned to an app")
    with reporting_app_changes(call.org, call.caller, [user]):
        app.users[user.id] = user
    return _render_user(call.org, app, user)


@routes.on("DELETE", "apps/{app_id}/users/{user_id}")
def remove_user(call: Call, app_id: str, user_id: str) -> None:
    app = call.org.apps[app_id]
    user = _assigned_user(call.org, app, user_id)
    if user_id not in app.users:
        cause = "The user cannot be unassigned while one of their groups grants them access"
        raise OktaError(403, "E0000046", "Deactivate application for user forbidden.", cause)
    with reporting_app_changes(call.org, call.caller, [user]):
        app.users.discard(user_id)
