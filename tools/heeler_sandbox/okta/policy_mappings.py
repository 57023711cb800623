"""Which app sign-on policy each app has."""

from heeler_sandbox.okta.apps import render_app
from heeler_sandbox.okta.call import Call, Routes
from heeler_sandbox.okta.documents import Json, choice, link, text
from heeler_sandbox.okta.errors import invalid, not_found
from heeler_sandbox.okta.org import App, Org
from heeler_sandbox.okta.policies import APP_POLICY, policy_target

routes = Routes("policies")


def _mapping(org: Org, app: App) -> Json:
    mapping_id, policy = "rsm" + app.id[3:], org.href(f"policies/{app.policy_id}")
    links = {
        "application": link(org.href(f"apps/{app.id}"), "GET"),
        "self": link(f"{policy}/mappings/{mapping_id}", "GET", "PUT", "DELETE"),
        "policy": link(policy, "GET"),
    }
    return {"id": mapping_id, "_links": links}


def _apps_of(org: Org, policy_id: str) -> list[App]:
    policy = org.policies[policy_id]
    return [app for app in org.apps.after() if app.policy_id == policy.id]


@routes.on("PUT", "apps/{app_id}/policies/{policy_id}", area="apps")
def assign_policy(call: Call, app_id: str, policy_id: str) -> None:
    org = call.org
    app, policy = org.apps[app_id], org.policies[policy_id]
    if policy.type != APP_POLICY or policy.resource_type != "APP":
        raise invalid("policy", "This policy cannot be assigned to an app")
    if app.policy_id == policy_id:
        return
    targets = [policy_target(org, policy)]
    if old := org.policies.get(app.policy_id or ""):
        targets.insert(0, policy_target(org, old))
        targets[0]["detailEntry"]["previousPolicy"] = True
    app.policy_id = policy_id
    call.emit("policy.mapping.create", *targets)


@routes.on("GET", "policies/{policy_id}/mappings")
def list_mappings(call: Call, policy_id: str) -> list[Json]:
    return call.page_in_order([_mapping(call.org, app) for app in _apps_of(call.org, policy_id)])


@routes.on("POST", "policies/{policy_id}/mappings")
def create_mapping(call: Call, policy_id: str) -> Json:
    body = call.body()
    choice(body, "resourceType", ["APP"])
    assign_policy(call, text(body, "resourceId"), policy_id)
    return _mapping(call.org, call.org.apps[body["resourceId"]])


def _mapped_app(org: Org, policy_id: str, mapping_id: str) -> App:
    for app in _apps_of(org, policy_id):
        if _mapping(org, app)["id"] == mapping_id:
            return app
    raise not_found(mapping_id, "PolicyMapping")


@routes.on("GET", "policies/{policy_id}/mappings/{mapping_id}")
def get_mapping(call: Call, policy_id: str, mapping_id: str) -> Json:
    return _mapping(call.org, _mapped_app(call.org, policy_id, mapping_id))


@routes.on("DELETE", "policies/{policy_id}/mappings/{mapping_id}")
def delete_mapping(call: Call, policy_id: str, mapping_id: str) -> None:
    """No event reports this. That the app falls back to the default policy is an assumption."""
    _mapped_app(call.org, policy_id, mapping_id).policy_id = call.org.default_app_policy_id()


@routes.on("GET", "policies/{policy_id}/app")
def list_apps(call: Call, policy_id: str) -> list[Json]:
    return call.page_in_order([render_app(call.org, app) for app in _apps_of(call.org, policy_id)])
