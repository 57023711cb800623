"""/eventHooks"""

from yarl import URL

from heeler_sandbox.okta.call import LIFECYCLE, STATUS_AFTER, Call, Routes
from heeler_sandbox.okta.documents import Json, choice, dig, lifecycle_link, link, listed, section, text
from heeler_sandbox.okta.errors import duplicate, invalid, invalid_field
from heeler_sandbox.okta.events import HOOK_ELIGIBLE
from heeler_sandbox.okta.hook_delivery import hook_target, is_loopback, verification_failure
from heeler_sandbox.okta.org import Hook, Org

routes = Routes("eventHooks")
MOST_ACTIVE = 25


def _render(org: Org, hook: Hook) -> Json:
    href = org.href(f"eventHooks/{hook.doc['id']}")
    links = {"self": link(href)} | lifecycle_link(href, hook.doc["status"])
    if hook.doc["status"] == "ACTIVE":
        links["verify"] = link(f"{href}/lifecycle/verify", "POST")
    else:
        links["delete"] = link(href, "DELETE")
    return hook.doc | {"_links": links}


def _channel(body: Json) -> Json:
    choice(body, "channel.type", ["HTTP"])
    config = section(body, "channel.config")
    uri = text(config, "uri", 1024)
    try:
        scheme = URL(uri).scheme
    except ValueError:
        scheme = ""
    # Okta takes https alone. A sandbox has no certificate to offer, so it also takes loopback.
    if scheme != "https" and not (scheme == "http" and is_loopback(uri)):
        raise invalid_field("uri", "The URL must begin with https://")
    headers = [
        {"key": text(h, "key"), "value": text(h, "value", 1024)} for h in listed(config, "headers", dict)
    ]
    auth = {"type": "HEADER", "key": text(config, "authScheme.key")} if config.get("authScheme") else None
    stored = {"uri": uri, "headers": headers, "method": "POST", "authScheme": auth}
    return {"type": "HTTP", "version": choice(body, "channel.version", ["1.0.0"]), "config": stored}


def _accepted(org: Org, body: Json, hook: Hook | None) -> tuple[Json, str | None]:
    name, items = text(body, "name"), listed(body, "events.items", str)
    if any(other is not hook and other.doc["name"] == name for other in org.hooks.values()):
        raise duplicate("name")
    if not items or not HOOK_ELIGIBLE.issuperset(items):
        raise invalid_field("events", f"Invalid list of events: {sorted(set(items) - HOOK_ELIGIBLE)}")
    events = {
        "type": choice(body, "events.type", ["EVENT_TYPE"]),
        "items": sorted(set(items)),
        "filter": None,
    }
    fields: Json = {
        "name": name,
        "description": body.get("description"),
        "events": events,
        "channel": _channel(body),
    }
    if not fields["channel"]["config"]["authScheme"]:
        return fields, None
    if hook and hook.secret and not dig(body, "channel.config.authScheme.value"):
        return fields, hook.secret
    return fields, text(body, "channel.config.authScheme.value", 1024)


def _check_room(org: Org) -> None:
    if sum(hook.doc["status"] == "ACTIVE" for hook in org.hooks.values()) >= MOST_ACTIVE:
        raise invalid("eventHook", f"An org can have at most {MOST_ACTIVE} active event hooks")


@routes.on("GET", "eventHooks")
def list_hooks(call: Call) -> list[Json]:
    return call.page(_render(call.org, hook) for hook in call.org.hooks.after(call.cursor))


@routes.on("POST", "eventHooks")
def create_hook(call: Call) -> Json:
    org = call.org
    fields, secret = _accepted(org, call.body(), None)
    _check_room(org)
    state = {"status": "ACTIVE", "verificationStatus": "UNVERIFIED", "createdBy": call.caller.actor["id"]}
    hook = Hook(org.new_doc("who") | state | fields, secret)
    org.hooks[hook.doc["id"]] = hook
    call.emit("event_hook.created", hook_target(hook))
    return _render(org, hook)


@routes.on("GET", "eventHooks/{hook_id}")
def get_hook(call: Call, hook_id: str) -> Json:
    return _render(call.org, call.org.hooks[hook_id])


@routes.on("PUT", "eventHooks/{hook_id}")
def replace_hook(call: Call, hook_id: str) -> Json:
    hook = call.org.hooks[hook_id]
    fields, secret = _accepted(call.org, call.body(), hook)
    if (fields["channel"], secret) != (hook.doc["channel"], hook.secret):
        fields["verificationStatus"] = "UNVERIFIED"
    hook.doc.update(fields, lastUpdated=call.org.timestamp())
    hook.secret = secret
    call.emit("event_hook.updated", hook_target(hook))
    return _render(call.org, hook)


@routes.on("POST", "eventHooks/{hook_id}/lifecycle/verify")
async def verify_hook(call: Call, hook_id: str) -> Json:
    hook = call.org.hooks[hook_id]
    channel = hook.doc["channel"]
    if failure := await verification_failure(call.org, hook):
        raise invalid("verification", failure)
    if hook.doc["channel"] != channel:
        raise invalid("verification", "The hook was changed while it was being verified")
    hook.doc["verificationStatus"] = "VERIFIED"
    call.emit("event_hook.verified", hook_target(hook))
    return _render(call.org, hook)


@routes.on("POST", f"eventHooks/{{hook_id}}/{LIFECYCLE}")
def set_status(call: Call, hook_id: str, action: str) -> Json:
    hook = call.org.hooks[hook_id]
    if action == "activate" and hook.doc["status"] != "ACTIVE":
        _check_room(call.org)
    hook.doc.update(status=STATUS_AFTER[action], lastUpdated=call.org.timestamp())
    call.emit(f"event_hook.{action}d", hook_target(hook))
    return _render(call.org, hook)


@routes.on("DELETE", "eventHooks/{hook_id}")
def delete_hook(call: Call, hook_id: str) -> None:
    hook = call.org.hooks[hook_id]
    if hook.doc["status"] == "ACTIVE":
        raise invalid_field("status", "Only an inactive event hook can be deleted")
    call.org.hooks.discard(hook_id)
    call.emit("event_hook.deleted", hook_target(hook))
