"""The `conditions` and `actions` of policy rules: what Okta accepts, adds and drops."""

from collections.abc import Callable
from typing import Any

from heeler_sandbox.okta.documents import Json, choice, dig, listed, merged, section, text, without_nulls
from heeler_sandbox.okta.errors import invalid_field
from heeler_sandbox.okta.org import Org
from heeler_sandbox.okta.table import Table

ACCESS = ("ALLOW", "DENY")
EVERYONE_ANYWHERE: Json = {"people": {"users": {"exclude": []}}, "network": {"connection": "ANYWHERE"}}
UNRESTRICTED: Json = {"include": [], "exclude": []}


def check_references(org: Org, conditions: Json) -> None:
    """An id that names nothing is a 404."""
    tables: dict[str, Table[Any]] = {
        "people.users": org.users,
        "people.groups": org.groups,
        "network": org.zones,
        "userType": org.user_types,
    }
    for path, table in tables.items():
        for side in ("include", "exclude"):
            for key in listed(section(conditions, path), side, str):
                if key != "ALL_ZONES":
                    table[key]


def accepted_rule(org: Org, policy_type: str, body: Json) -> Json:
    conditions = merged(EVERYONE_ANYWHERE, without_nulls(section(body, "conditions")))
    check_references(org, conditions)
    network = conditions["network"]
    if network["connection"] == "ZONE" and not (network.get("include") or network.get("exclude")):
        raise invalid_field("conditions.network", "A ZONE condition needs at least one zone")
    conditions, actions = BY_POLICY_TYPE[policy_type](
        org, conditions, without_nulls(section(body, "actions"))
    )
    return {"conditions": conditions, "actions": actions}


def _app_sign_on(org: Org, conditions: Json, actions: Json) -> tuple[Json, Json]:
    if "elCondition" in conditions:
        text(conditions, "elCondition.condition", 10_000)
    if dig(conditions, "device.managed") is not None and dig(conditions, "device.registered") is not True:
        raise invalid_field("conditions.device", "A managed condition needs a registered device")
    added: Json = {"userType": UNRESTRICTED}
    if any(section(conditions, "platform").values()):
        added["platform"] = UNRESTRICTED
    else:
        conditions.pop("platform", None)
    if org.features.risk_score:
        added["riskScore"] = {"level": "ANY"}

    choice(actions, "appSignOn.access", ACCESS)
    if method := section(actions, "appSignOn.verificationMethod"):
        _complete_verification(method)
    if org.features.keep_me_signed_in:
        actions = merged({"appSignOn": {"keepMeSignedIn": {"postAuth": "NOT_ALLOWED"}}}, actions)
    return merged(added, conditions), actions


def _complete_verification(method: Json) -> None:
    if method.setdefault("type", "ASSURANCE") == "AUTH_METHOD_CHAIN":
        method.pop("factorMode", None)
        method.pop("inactivityPeriod", None)
    elif method["type"] == "ASSURANCE":
        choice(method, "factorMode", ["1FA", "2FA", "2FA_If_Possible"])
        method.setdefault("reauthenticateIn", "PT12H")
    for constraint in listed(method, "constraints", dict):
        for factor in constraint.keys() & {"knowledge", "possession"}:
            demands = section(constraint, factor)
            constraint[factor] = {"required": not demands.get("excludedAuthenticationMethods")} | demands


def _enrollment(org: Org, conditions: Json, actions: Json) -> tuple[Json, Json]:
    choice(actions, "enroll.self", ["CHALLENGE", "LOGIN", "NEVER", "NEVER_INCLUDING_RECOVERY"])
    if apps := section(conditions, "app"):
        conditions["app"] = {
            side: [{"name": None, "id": None} | entry for entry in listed(apps, side, dict)]
            for side in UNRESTRICTED
        }
    return conditions, actions


def _session(org: Org, conditions: Json, actions: Json) -> tuple[Json, Json]:
    added: Json = {"authContext": {"authType": "ANY"}}
    if "riskScore" in conditions:
        added["risk"] = {"behaviors": []}
    allowed = choice(actions, "signon.access", ACCESS) == "ALLOW"
    signon = {
        "requireFactor": False,
        "primaryFactor": "PASSWORD_IDP_ANY_FACTOR" if allowed else "PASSWORD_IDP",
        "rememberDeviceByDefault": False,
        "session": {
            "usePersistentCookie": False,
            "maxSessionIdleMinutes": 120,
            "maxSessionLifetimeMinutes": 0,
        },
    }
    return merged(added, conditions), merged({"signon": signon}, actions)


def _password(org: Org, conditions: Json, actions: Json) -> tuple[Json, Json]:
    names = ("passwordChange", "selfServicePasswordReset", "selfServiceUnlock")
    actions = merged({name: {"access": "DENY"} for name in names}, actions)
    for name in names:
        choice(actions, f"{name}.access", ACCESS)
    # A set, which Okta returns in no fixed order.
    listed(actions, "selfServicePasswordReset.requirement.primary.methods", str).sort()
    return conditions, actions


BY_POLICY_TYPE: dict[str, Callable[[Org, Json, Json], tuple[Json, Json]]] = {
    "ACCESS_POLICY": _app_sign_on,
    "MFA_ENROLL": _enrollment,
    "OKTA_SIGN_ON": _session,
    "PASSWORD": _password,
}
