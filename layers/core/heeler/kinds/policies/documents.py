"""Okta's JSON in a form that can be compared: without the defaults, order and spelling that Okta varies."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from heeler.config.policies import dig
from heeler.engine.ports import Json

Path = tuple[str, ...]

DEFAULT_REAUTHENTICATION = "PT12H"
DEFAULT_PROMPT_FREQUENCY = "PT720H"
# Keyed by the end of a field's path. Lists do not count as a step.
_DEFAULTS: dict[Path, Any] = {
    ("network", "connection"): "ANYWHERE",
    ("riskScore", "level"): "ANY",
    ("authContext", "authType"): "ANY",
    ("identityProvider", "provider"): "ANY",
    ("authProvider", "provider"): "OKTA",
    ("keepMeSignedIn", "postAuth"): "NOT_ALLOWED",
    ("keepMeSignedIn", "postAuthPromptFrequency"): DEFAULT_PROMPT_FREQUENCY,
    ("verificationMethod", "reauthenticateIn"): DEFAULT_REAUTHENTICATION,
    ("possession", "deviceBound"): "OPTIONAL",
    ("possession", "userPresence"): "REQUIRED",
    **{
        (parent, trait): "OPTIONAL"
        for parent in ("possession", "authenticationMethods")
        for trait in ("hardwareProtection", "phishingResistant", "userVerification")
    },
    ("signon", "requireFactor"): False,
    ("signon", "primaryFactor"): "PASSWORD_IDP_ANY_FACTOR",
    ("signon", "rememberDeviceByDefault"): False,
    ("session", "maxSessionIdleMinutes"): 120,
    ("session", "maxSessionLifetimeMinutes"): 0,
    ("session", "usePersistentCookie"): False,
    ("passwordChange", "access"): "DENY",
    ("selfServicePasswordReset", "access"): "DENY",
    ("selfServiceUnlock", "access"): "DENY",
    ("requirement", "accessControl"): "LEGACY",
    ("stepUp", "required"): False,
    ("constraints", "aaguidGroups"): ["ANY"],
}
_DURATIONS = ("reauthenticateIn", "inactivityPeriod", "postAuthPromptFrequency")
_CONSTRAINTS = ("knowledge", "possession")
_DURATION = re.compile(r"P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)S)?)?")


class Difference(NamedTuple):
    path: Path
    before: Any
    after: Any


def canonical(document: Json | None) -> Json:
    """Equal for two documents that mean the same to Okta. It is still valid to send."""
    return _canonical(document, ()) or {}


def _canonical(value: Any, path: Path) -> Any:
    """None stands for whatever says nothing: absent, empty or at its default."""
    if isinstance(value, dict):
        fields = {key: _canonical(item, (*path, key)) for key, item in _effective(value, path).items()}
        fields = {key: item for key, item in fields.items() if item is not None}
        # `possession: {}` still asks for a possession factor.
        return fields if fields or (path and path[-1] in _CONSTRAINTS) else None
    if isinstance(value, list):
        # An empty alternative matches everything, so it must stay in its list.
        items = [
            (_canonical(item, path) or {}) if isinstance(item, dict) else _spelt(item, path) for item in value
        ]
        value = sorted({encode(item): item for item in items}.values(), key=encode)
    value = _spelt(value, path)
    return None if value in ("", []) or value == _DEFAULTS.get(path[-2:]) else value


def _effective(fields: Json, path: Path) -> Json:
    """Leaves out the fields that their neighbours make moot."""
    parent = path[-1] if path else ""
    if parent in ("appSignOn", "signon") and fields.get("access") == "DENY":
        return {"access": "DENY"}
    if parent == "verificationMethod" and fields.get("type") == "AUTH_METHOD_CHAIN":
        return without(fields, "factorMode", "inactivityPeriod")
    if parent in _CONSTRAINTS and fields.get("required") == (not fields.get("excludedAuthenticationMethods")):
        return without(fields, "required")
    return fields


def _spelt(value: Any, path: Path) -> Any:
    if not isinstance(value, str):
        return value
    if path[-1] in _DURATIONS and (length := seconds(value)) is not None:
        parts = zip((length // 3600, length // 60 % 60, length % 60), "HMS", strict=True)
        return "PT" + ("".join(f"{count}{unit}" for count, unit in parts if count) or "0S")
    if path[-1] in ("types", "methods") and path[-2:-1] in (("knowledge",), ("possession",)):
        return value.lower()
    return value


def seconds(duration: str) -> int | None:
    """The length of an ISO 8601 duration, or None if it is not one."""
    if not (match := _DURATION.fullmatch(duration)):
        return None
    return sum(
        int(count or 0) * unit for count, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True)
    )


def encode(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def without(document: Json, *fields: str) -> Json:
    return {key: value for key, value in document.items() if key not in fields}


def nest(path: Path, value: Any) -> Json:
    return {path[0]: nest(path[1:], value) if path[1:] else value}


def overlay(base: Json | None, named: Json) -> Json:
    """`base` with the fields of `named`. Objects merge; anything else is replaced."""
    merged = dict(base or {})
    for key, value in named.items():
        below = merged.get(key)
        merged[key] = overlay(below, value) if isinstance(value, dict) and isinstance(below, dict) else value
    return merged


def leaves(document: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every value that is not an object. A list is one value."""
    if isinstance(document, dict):
        for key, value in document.items():
            yield from leaves(value, (*path, key))
    else:
        yield path, document


def differences(before: Any, after: Any, path: Path = ()) -> Iterator[Difference]:
    if before == after:
        return
    if all(side is None or isinstance(side, dict) for side in (before, after)) and (before or after):
        for key in {**(before or {}), **(after or {})}:
            yield from differences(dig(before, key), dig(after, key), (*path, key))
    else:
        yield Difference(path, before, after)


def canonical_settings(settings: Json | None) -> Json:
    """As `canonical`, with the list of authenticators keyed so that each compares by itself."""
    keyed: Json = {}
    for entry in dig(settings, "authenticators") or ():
        label = "/".join(filter(None, (entry.get("key"), entry.get("id"))))
        while label in keyed:
            label += "/"
        keyed[label] = without(entry, "key", "id")
    return canonical({**(settings or {}), "authenticators": keyed})
