"""/groups/rules, and the memberships that active rules maintain."""

import asyncio

from aiohttp import web

from heeler_sandbox.okta import directory, events, expressions
from heeler_sandbox.okta.call import LIFECYCLE, STATUS_AFTER, Call, Routes, json_response
from heeler_sandbox.okta.documents import Json, dig, listed, text
from heeler_sandbox.okta.errors import duplicate, for_status, invalid_field
from heeler_sandbox.okta.org import GroupRule, Org, User

routes = Routes("groups")
GROUPS = "actions.assignUserToGroups.groupIds"
WRITE_SECONDS = 0.002  # real time: a create that overlaps another gets 423


def apply_to(org: Org, user: User) -> None:
    active = [rule for rule in org.group_rules.values() if rule.doc["status"] == "ACTIVE"]
    if user.status == "DEPROVISIONED":
        return
    for rule in active:
        conditions = rule.doc["conditions"]
        excluded = user.id in listed(conditions, "people.users.exclude", str)
        matches = not excluded and expressions.holds(conditions["expression"]["value"], org, user)
        for group_id in dig(rule.doc, GROUPS):
            if matches != ((group_id, user.id) in rule.granted):
                _grant(org, rule, group_id, user.id, member=matches)


def _grant(org: Org, rule: GroupRule, group_id: str, user_id: str, *, member: bool) -> None:
    (rule.granted.add if member else rule.granted.discard)((group_id, user_id))
    group, user = org.groups.get(group_id), org.users.get(user_id)
    if group and user:
        wanted = any((group_id, user_id) in other.granted for other in org.group_rules.values())
        directory.set_membership(org, events.system(org), group, user, member=wanted)


def _render(org: Org, rule: GroupRule) -> Json:
    valid = all(group_id in org.groups for group_id in dig(rule.doc, GROUPS))
    return rule.doc | {"status": rule.doc["status"] if valid else "INVALID", "allGroupsValid": valid}


def _expanded(call: Call, rule: GroupRule) -> Json:
    shown = _render(call.org, rule)
    if call.query("expand") == "groupIdToGroupNameMap":
        groups = filter(None, map(call.org.groups.get, dig(rule.doc, GROUPS)))
        shown["_embedded"] = {"groupIdToGroupNameMap": {g.id: g.doc["profile"]["name"] for g in groups}}
    return shown


def _log(call: Call, event_type: str, rule: GroupRule) -> None:
    detail = {"policyType": "group_rule"}
    call.emit(event_type, events.target("PolicyRule", rule.doc["id"], rule.doc["name"], detail=detail))


def _accepted(call: Call, rule: GroupRule | None) -> Json:
    org, body = call.org, call.body()
    name, source = text(body, "name", 50), text(body, "conditions.expression.value", 1024)
    expressions.parse(source)
    if any(other is not rule and other.doc["name"] == name for other in org.group_rules.values()):
        raise duplicate("name")
    group_ids = listed(body, GROUPS, str)
    if not group_ids or any(org.groups[key].doc["type"] != "OKTA_GROUP" for key in group_ids):
        raise invalid_field(GROUPS, "A rule needs at least one group, each of type OKTA_GROUP")
    conditions: Json = {"expression": {"value": source, "type": "urn:okta:expression:1.0"}}
    if dig(body, "conditions.people") is not None:
        conditions["people"] = {
            sort: {"exclude": listed(body, f"conditions.people.{sort}.exclude", str)}
            for sort in ("users", "groups")
        }
    return {
        "name": name,
        "conditions": conditions,
        "actions": {"assignUserToGroups": {"groupIds": group_ids}},
    }


def _inactive(call: Call, rule_id: str) -> GroupRule:
    rule = call.org.group_rules[rule_id]
    if _render(call.org, rule)["status"] == "ACTIVE":
        raise invalid_field("status", "Only an inactive rule can be changed")
    return rule


@routes.on("GET", "groups/rules")
def list_rules(call: Call) -> list[Json]:
    rules, keyword = call.org.group_rules.after(call.cursor), call.query("search").lower()
    return call.page((_expanded(call, rule) for rule in rules if keyword in rule.doc["name"].lower()), 50)


@routes.on("POST", "groups/rules")
async def create_rule(call: Call) -> Json:
    org = call.org
    if org.group_rule_being_written:
        raise for_status(423)
    org.group_rule_being_written = True
    try:
        await asyncio.sleep(WRITE_SECONDS)
    finally:
        org.group_rule_being_written = False
    rule = GroupRule(
        _accepted(call, None) | org.new_doc("0pr") | {"type": "group_rule", "status": "INACTIVE"}
    )
    org.group_rules[rule.doc["id"]] = rule
    _log(call, "policy.rule.add", rule)
    return _render(org, rule)


@routes.on("GET", "groups/rules/{rule_id}")
def get_rule(call: Call, rule_id: str) -> Json:
    return _expanded(call, call.org.group_rules[rule_id])


@routes.on("PUT", "groups/rules/{rule_id}")
def replace_rule(call: Call, rule_id: str) -> Json:
    rule = _inactive(call, rule_id)
    fields = _accepted(call, rule)
    if set(dig(fields, GROUPS)) != set(dig(rule.doc, GROUPS)):
        raise invalid_field("actions", "The actions of a rule cannot be changed")
    rule.doc.update(fields, lastUpdated=call.org.timestamp())
    _log(call, "policy.rule.update", rule)
    return _render(call.org, rule)


@routes.on("POST", f"groups/rules/{{rule_id}}/{LIFECYCLE}")
def set_status(call: Call, rule_id: str, action: str) -> None:
    rule = call.org.group_rules[rule_id]
    rule.doc.update(status=STATUS_AFTER[action], lastUpdated=call.org.timestamp())
    _log(call, f"policy.rule.{action}", rule)
    if action == "activate":
        for user in call.org.users.values():
            apply_to(call.org, user)


@routes.on("DELETE", "groups/rules/{rule_id}")
def delete_rule(call: Call, rule_id: str) -> web.Response:
    rule = _inactive(call, rule_id)
    if call.flag("removeUsers", default=False):
        for group_id, user_id in sorted(rule.granted):
            _grant(call.org, rule, group_id, user_id, member=False)
    call.org.group_rules.discard(rule_id)
    _log(call, "policy.rule.delete", rule)
    return json_response({}, 202)
