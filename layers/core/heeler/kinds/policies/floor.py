"""A baseline is a floor: it adds to what a rule asks for, and takes nothing away."""

from typing import Any

from heeler.config.policies import dig
from heeler.engine.ports import Json
from heeler.kinds.policies.documents import (
    Difference,
    canonical,
    differences,
    encode,
    leaves,
    nest,
    overlay,
    without,
)
from heeler.kinds.policies.names import ALL_ZONES
from heeler.kinds.policies.strictness import stricter

METHOD = ("appSignOn", "verificationMethod")
_BANS = ("exclude", "excludedAuthenticationMethods")
_CHOICES = ("include", "types", "methods", "authenticationMethods", "chains")


def raised_conditions(live: Json | None, asked: Json) -> Json:
    return overlay(live, _with_lists_joined(live, asked))


def raised_actions(live: Json | None, asked: Json) -> Json:
    raised = dict(live or {})
    asked = _with_lists_joined(live, asked)
    changed = differences(canonical(live), canonical(overlay(live, asked)))
    kept = {field.path for field in changed if stricter(field)}
    if dig(live, *METHOD, "chains"):
        kept.add((*METHOD, "type"))  # any other type would give up the authenticators that the chains name
    for path, value in leaves(asked):
        if path not in kept:
            raised = overlay(raised, nest(path, value))
    return raised


def _with_lists_joined(live: Any, asked: Json) -> Json:
    joined = {}
    for field, value in asked.items():
        had = dig(live, field)
        if isinstance(value, dict):
            value = _with_lists_joined(had, value)
        elif isinstance(value, list) and isinstance(had, list) and had:
            value = _joined(field, had, value)
        joined[field] = value
    return joined


def _joined(field: str, had: list[Any], asked: list[Any]) -> list[Any]:
    if field in _BANS:
        return had + [item for item in asked if not _among(item, had)]
    if field in _CHOICES:
        if not asked or ALL_ZONES.name in asked:
            return had
        return [item for item in had if _among(item, asked)] or asked
    if field == "constraints":
        return [choice for one in had for choice in _constraints_for(one, asked or [{}])]
    return asked


def _among(item: Any, items: list[Any]) -> bool:
    """Okta spells types and methods in either case."""
    return encode(item).lower() in {encode(other).lower() for other in items}


def _constraints_for(had: Json, alternatives: list[Json]) -> list[Json]:
    """What takes the place of one of a rule's alternatives: itself, if it meets one of the baseline's."""
    raised = [
        had | {factor: _factor(had.get(factor), demands or {}) for factor, demands in asked.items()}
        for asked in alternatives
    ]
    return [had] if canonical(had) in map(canonical, raised) else raised


def _factor(had: Json | None, asked: Json) -> Json:
    asked = {"required": not asked.get("excludedAuthenticationMethods")} | asked
    if had is None:
        return asked
    met = [
        field
        for field, value in asked.items()
        if value in ("OPTIONAL", False)
        or (field in had and stricter(Difference((field,), had[field], value)))
    ]
    return had | _with_lists_joined(had, without(asked, *met))
