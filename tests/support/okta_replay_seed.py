"""Rebuilds the org that a scenario was recorded in, before the replay starts.

Copied from the recording: every object that the scenario did not create, as its first reply shows it; each
schema, less what the first call wrote; which authenticators were active; and which optional fields that org
returned (`Features`). Objects that are only named, or that a new policy's priority implies, get stand-ins.
So the first read of an existing object checks little more than its links. Nothing that the scenario creates
is seeded.
"""

import json
import re

from heeler_sandbox.okta import apps, directory, policies, priorities
from heeler_sandbox.okta.documents import dig
from heeler_sandbox.okta.org import App, Group, GroupRule, Hook, Policy
from heeler_sandbox.okta.profiles import base_attributes
from tests.support.okta_replay_compare import ID
from tests.support.okta_replay_scenario import SORTS, before, linked_id, pair_org_wide_ids

# An org has the feature if any reply shows the field.
FEATURE_FIELDS = {
    "realms": "realmId",
    "attribute_masters": "master",
    "reset_factors_link": "resetFactors",
    "group_owners_link": "owners",
    "policy_mappings_link": "mappings",
    "policy_resource_type": "resourceType",
    "keep_me_signed_in": "keepMeSignedIn",
    "breached_password_protection": "breachedProtection",
    "aaguid_groups": "aaguidGroups",
    "aaguids_link": "aaguids",
}
SHOWN_ONLY = ("_links", "_embedded", "allGroupsValid")


class Seeder:
    def __init__(self, sim, scenario, ids):
        self.sim, self.org, self.scenario, self.ids = sim, sim.org, scenario, ids
        self.exchanges, self.replies = scenario.exchanges, scenario.replies
        self.created, self.existing = scenario.created, scenario.existing

    def seed(self):
        self._features()
        pair_org_wide_ids(self.org, self.scenario, self.ids)
        self._empty_org()
        for key in self.existing:
            self.ids.setdefault(key, self.org.new_id(key[:3]))
        for recorded in sorted(self.existing.values(), key=lambda doc: SORTS.index(doc["id"][:3])):
            self._load(recorded)
        self._stand_ins()
        self._memberships()
        self._schemas()
        self._enrollment_choices()
        self._number_policies()

    def _features(self):
        replies = json.dumps([exchange["response"] for exchange in self.exchanges])
        for feature, name in FEATURE_FIELDS.items():
            setattr(self.org.features, feature, f'"{name}"' in replies)
        app_rules = [(e, doc) for e, doc in self.replies if doc["id"].startswith("rul")]
        unasked = (doc for e, doc in app_rules if e["request"] and not dig(e, "request.conditions.riskScore"))
        self.org.features.risk_score = bool(dig(next(unasked, None), "conditions.riskScore"))
        catch_alls = (doc for _, doc in app_rules if doc["system"] and doc["id"] not in self.existing)
        self.org.features.device_bound_catch_all = "deviceBound" in json.dumps(next(catch_alls, None))
        for exchange, doc in reversed(self.replies):
            if exchange["path"] == "/.well-known/okta-organization":
                self.org.about = {key: value for key, value in doc.items() if key not in ("id", "_links")}

    def _empty_org(self):
        """Takes out those of the simulator's own starting objects that the recorded org replaces."""
        org = self.org
        for table in (org.apps, org.users, org.zones, org.groups[org.everyone_id].members):
            for key in list(table.ids()):
                table.discard(key)
        org.logins.clear()
        defaults = {
            doc["type"] for key, doc in self.existing.items() if key[:3] in ("00p", "rst") and doc["system"]
        }
        for policy in list(org.policies.values()):
            if policy.type in defaults or not policy.doc["system"]:
                org.policies.discard(policy.id)
        if any(exchange["path"] == "/api/v1/authenticators" for exchange in self.exchanges):
            for key in list(org.authenticators.ids()):
                org.authenticators.discard(key)
        for doc in list(org.authenticators.values()):
            if any(other.get("key") == doc["key"] for other in self.existing.values()):
                org.authenticators.discard(doc["id"])

    def _load(self, recorded):
        org, prefix = self.org, recorded["id"][:3]
        if prefix == "00u":
            self._stand_in(recorded["type"]["id"])
        doc = self.ids.translate({key: value for key, value in recorded.items() if key not in SHOWN_ONLY})
        key = doc["id"]
        match prefix:
            case "oty":
                self._load_type(recorded, doc)
            case "00g":
                org.groups[key] = Group(doc)
            case "00u":
                directory.store_user(org, doc)
            case "nzo" | "aut":
                (org.zones if prefix == "nzo" else org.authenticators)[key] = doc
            case "00p" | "rst":
                org.policies[key] = Policy(
                    doc, resource_type=dig(recorded, "_embedded.resourceType") or "APP"
                )
            case "0pr" if doc["type"] == "group_rule":
                org.group_rules[key] = GroupRule(doc)
            case "0pr" | "rul":
                policy_id = ID.findall(recorded["_links"]["self"]["href"])[0]
                self._stand_in(policy_id, doc["type"])
                org.policies[self.ids[policy_id]].rules[key] = doc
            case "0oa" if "label" in doc:
                policy_id = linked_id(recorded, "accessPolicy")
                org.apps[key] = App(doc, self.ids.get(policy_id, policy_id) or None)
            case "who":
                org.hooks[key] = Hook(doc)

    def _load_type(self, recorded, doc):
        types = self.org.user_types
        if doc["id"] not in types:
            made = self.sim.add_user_type(doc["name"])
            types[doc["id"]] = types[made]
            types.discard(made)
        types[doc["id"]].doc = doc
        self.ids[linked_id(recorded, "schema")] = types[doc["id"]].schema_id

    def _stand_ins(self):
        """Makes the objects that requests name, but that no reply shows."""
        for _, doc in self.scenario.creations:
            if (policy_id := linked_id(doc, "accessPolicy")) and policy_id not in self.created:
                self.ids.setdefault(policy_id, self.org.default_app_policy_id())
        for exchange in self.exchanges:
            for key in ID.findall(exchange["path"] + " " + json.dumps(exchange["request"])):
                self._stand_in(key, dig(exchange, "request.type"), in_path=key in exchange["path"])

    def _stand_in(self, key, rule_type=None, in_path=False):
        if key in self.ids or key in self.created:
            return
        org, name = self.org, f"unseen_{len(self.ids)}"
        policy = {"name": name, "type": "OKTA_SIGN_ON" if rule_type == "SIGN_ON" else rule_type}
        make = {
            "00u": lambda: self.sim.add_user(f"{name}@example.com"),
            "00g": lambda: self.sim.add_group(name),
            "oty": lambda: self.sim.add_user_type(name),
            "nzo": lambda: self._unseen_zone(name),
            "rst": lambda: policies.new_policy(org, policy | {"type": policies.APP_POLICY}).id,
            "00p": lambda: policies.new_policy(org, policy).id if rule_type else None,
            "0oa": lambda: apps.new_app(org, {"label": name}).id if in_path else None,
        }.get(key[:3])
        if made := make and make():
            self.ids[key] = made

    def _unseen_zone(self, name):
        zone = self.org.new_doc("nzo") | {"name": name, "type": "IP", "system": False, "status": "ACTIVE"}
        self.org.zones[zone["id"]] = zone
        return zone["id"]

    def _memberships(self):
        written = {tuple(ID.findall(e["path"])) for e in self.exchanges if e["method"] == "PUT"}
        for exchange, doc in self.replies:
            if owner := re.match(r"/api/v1/(?:groups/(\w+)/users|users/(\w+)/groups)", exchange["path"]):
                pair = (owner[1], doc["id"]) if owner[1] else (doc["id"], owner[2])
                if pair not in written and all(key in self.ids for key in pair):
                    self.sim.add_member(*(self.ids[key] for key in pair))

    def _schemas(self):
        """The first reply about each schema, less whatever that same call wrote."""
        seen = set(self.created)
        for exchange, doc in self.replies:
            type_id = linked_id(doc, "type")
            if "definitions" not in doc or type_id in seen or "/schemas/user/" not in exchange["path"]:
                continue
            seen.add(type_id)
            self._stand_in(type_id)
            user_type = self.org.user_types[self.ids[type_id]]
            self.ids[linked_id(doc, "self")] = user_type.schema_id
            user_type.schema.update({key: doc.get(key) for key in ("name", "title", "description")})
            for part, template in (("base", base_attributes()), ("custom", {})):
                written = dig(exchange, f"request.definitions.{part}.properties") or {}
                shown = self.ids.translate(doc["definitions"][part]["properties"])
                earlier = {name: template.get(name) if name in written else shown[name] for name in shown}
                setattr(user_type, part, {name: value for name, value in earlier.items() if value})

    def _enrollment_choices(self):
        """An enrollment policy lists what is active in the org, which a scenario may never read directly."""
        settings = [
            doc["settings"]
            for _, doc in self.replies
            if doc.get("type") == "MFA_ENROLL" and "settings" in doc
        ]
        if factors := next((s["factors"] for s in settings if "factors" in s), None):
            self.org.factors = dict.fromkeys(factors, "ACTIVE")
        for exchange, doc in reversed(self.replies):
            if "/org/factors/" in exchange["path"]:
                self.org.factors[doc["id"]] = before(exchange, doc)["status"]
        entries = next((s["authenticators"] for s in settings if "authenticators" in s), None)
        if entries and not any(key.startswith("aut") for key in self.existing):
            for key in list(self.org.authenticators.ids()):
                self.org.authenticators.discard(key)
            for entry in entries:
                doc = self.org.new_doc("aut") | {
                    "key": entry["key"],
                    "name": entry["key"],
                    "status": "ACTIVE",
                }
                self.org.authenticators[doc["id"]] = doc
                if "id" in entry:
                    self.ids[entry["id"]] = doc["id"]

    def _number_policies(self):
        """Puts in the unseen policies and rules that the first priority of a new one gives away."""
        org, counted = self.org, set()
        for policy in org.policies.values():
            if policy.type == policies.APP_POLICY and not any(
                rule["system"] for rule in policy.rules.values()
            ):
                policies.add_catch_all(org, policy)
        for exchange, doc in self.replies:
            family = (exchange["path"], doc.get("type"))
            new = (
                exchange["method"] == "POST" and doc["id"] in self.created and doc["id"][:3] in ("00p", "0pr")
            )
            if new and "priority" in doc and family not in counted:
                counted.add(family)
                self._pad(exchange, doc)
        for policy_type in policies.LOG_TYPES:
            priorities.close_up(policies.siblings(org, policy_type))

    def _pad(self, exchange, doc):
        org, parents = self.org, ID.findall(exchange["path"])
        if parents and parents[0] in self.created:
            return
        policy = org.policies[self.ids[parents[0]]] if parents else None
        others = policy.rules.values() if policy else policies.siblings(org, doc["type"])
        for number in range(sum(not other["system"] for other in others) + 1, doc["priority"]):
            if policy:
                rule = policies.new_rule(org, policy, {"name": f"unseen {number}", "priority": number})
                policy.rules[rule["id"]] = rule
            else:
                policies.new_policy(org, {"type": doc["type"], "name": f"unseen {number}"})
