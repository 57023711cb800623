"""Who gets in, worked out from the simulator's stored policies. It shares no code with the product."""

from itertools import product
from typing import NamedTuple

PASSWORD, TWO_FACTORS, SECURITY_KEY = 1, 2, 3


class Attempt(NamedTuple):
    login: str
    app: str
    zone: str | None  # the name of the zone that it comes from
    proof: int


def admitted(org):
    """Every sign-in that would succeed now."""
    zones = [None, *(zone for zone in org.zones.values() if not zone["system"])]
    found = set()
    for user, app, zone in product(org.users.values(), org.apps.values(), zones):
        session = _deciding(_policies(org, "OKTA_SIGN_ON"), user, zone)["actions"]["signon"]
        sign_on = _deciding([org.policies[app.policy_id]], user, zone)["actions"]["appSignOn"]
        if session["access"] == sign_on["access"] == "ALLOW":
            least = max(_proof(sign_on), TWO_FACTORS if session["requireFactor"] else PASSWORD)
            where = user.doc["profile"]["login"], app.doc["label"], zone and zone["name"]
            found |= {Attempt(*where, proof) for proof in range(least, SECURITY_KEY + 1)}
    return found


def _policies(org, type):
    return sorted((p for p in org.policies.values() if p.type == type), key=lambda p: p.doc["priority"])


def _deciding(policies, user, zone):
    for policy in policies:
        rules = sorted(policy.rules.values(), key=lambda rule: rule["priority"])
        for rule in rules if _applies(policy.doc, user, zone) else ():
            if _applies(rule, user, zone):
                return rule
    raise AssertionError("no rule decides this sign-in")


def _applies(doc, user, zone):
    conditions = doc["conditions"] or {}
    people = conditions.get("people", {})
    return (
        doc["status"] == "ACTIVE"
        and _passes(people.get("groups", {}), user.groups)
        and _passes(people.get("users", {}), {user.id})
        and _passes(conditions.get("network", {}), {zone["id"]} if zone else set())
    )


def _passes(test, mine):
    include, exclude = set(test.get("include", ())), set(test.get("exclude", ()))
    return (not include or bool(include & mine)) and not exclude & mine


def _proof(action):
    method = action["verificationMethod"]
    choices = method.get("constraints") or [{}]
    if all(choice.get("possession", {}).get("phishingResistant") == "REQUIRED" for choice in choices):
        return SECURITY_KEY
    return PASSWORD if method["factorMode"] == "1FA" else TWO_FACTORS
