"""Checks a goal against the type's schema before anything is written, and words what is only reported."""

from collections.abc import Iterator, Mapping

from heeler.config.fields import suggest
from heeler.kinds.users.catalog import Catalog, Type
from heeler.kinds.users.groups import EDITABLE, EVERYONE, Group
from heeler.kinds.users.rules import Goal
from heeler.kinds.users.values import is_empty, misfit


def obstacles(goal: Goal, catalog: Catalog, groups: Mapping[str, Group]) -> Iterator[str]:
    """Why nothing may be written for this user."""
    type = goal.type
    for name, value in (goal.updates if goal.user.id else goal.result.profile).items():
        if is_empty(value):
            continue
        if name not in type.attributes:
            yield _undefined(name, type, catalog)
        elif wanted := misfit(value, type.attributes[name]):
            yield f"`{name}` of type `{type.name}` must be {wanted}"
    if goal.retypes and (lost := list(_lost(goal))):
        yield (
            f"a change to type `{type.name}` would lose {', '.join(lost)}."
            " Define each on that type, or set it to null to give it up"
        )
    if goal.updates or goal.retypes or not goal.user.id:
        profile = goal.result.profile
        if lacking := [name for name in type.required if is_empty(profile.get(name))]:
            yield f"type `{type.name}` requires {_quoted(lacking)}, which this user lacks"
    for name in goal.groups:
        group = groups[name.casefold()]
        if group.problem or group.type not in (EDITABLE, EVERYONE):
            yield group.problem or f"the members of group `{name}` come from another app; add them there"


def findings(goal: Goal, catalog: Catalog) -> Iterator[str]:
    """What will still be wrong once the goal is met."""
    profile = goal.result.profile
    if goal.mastered:
        yield f"another source masters {_quoted(goal.mastered)}, so the change has to be made there"
    for rule in goal.rules:
        if lacking := [name for name in rule.require if is_empty(profile.get(name))]:
            yield f"lacks {_quoted(lacking)}, which {rule.label} requires"
    label = profile.get("userType")
    if label and (meant := catalog.labelled(label)) and all(type is not goal.type for type in meant):
        yield (
            f"`profile.userType` says `{meant[0].name}`, but that is only a label and the real type is"
            f" `{goal.type.name}`; set `type` in a rule or an entry, or correct the label"
        )


def _lost(goal: Goal) -> Iterator[str]:
    for name, value in goal.user.profile.items():
        if name in goal.updates or is_empty(value):
            continue
        if name not in goal.type.attributes:
            yield f"`{name}`"
        elif wanted := misfit(value, goal.type.attributes[name]):
            yield f"`{name}` (there it must be {wanted})"


def _undefined(name: str, type: Type, catalog: Catalog) -> str:
    problem, guess = f"type `{type.name}` has no attribute `{name}`", suggest(name, type.attributes)
    if others := catalog.defining(name):
        return (
            f"{problem}; it is defined by {_quoted(others)}. Set `type`: `profile.userType` is only a label"
        )
    return f"{problem}, and no other type has; declare it in `okta.user_types` ({guess})"


def _quoted(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
