"""Puts the writes between two states in a safe order, or says why they need approval."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate, pairwise

from heeler.kinds.policies.effective import Prover, everyone_of
from heeler.kinds.policies.families import MFA_ENROLL, SESSION
from heeler.kinds.policies.lockout import (
    CONSOLE,
    DASHBOARD,
    Admins,
    Objection,
    enrollment_objection,
    first,
    sign_in_objection,
)
from heeler.kinds.policies.names import EVERYONE
from heeler.kinds.policies.observation import App, Observed, Unread
from heeler.kinds.policies.sequencing import safe_order
from heeler.kinds.policies.state import Items, denies
from heeler.kinds.policies.steps import Address, Step, any_order, apply

NO_SAFE_ORDER = (
    "no order of these writes is provably safe: between two of them, someone could get in with less than "
    "both the present and the declared policy ask. Approve it, or make the change in smaller steps"
)


class Trust(IntEnum):
    """What Heeler has seen of a goal before."""

    NEW = 0
    REPAIR = 1  # Okta has matched this very entry, so any difference is someone's doing
    VERIFIED = 2  # and it leads to just the state that was then read back, which needs no approval


@dataclass(frozen=True)
class Route:
    """A way from `start` to a goal."""

    start: Items
    steps: Sequence[Step]
    arrivals: Sequence[App] = ()  # apps to attach at the end
    leavers: Sequence[App] = ()  # apps that must go to their own policies first
    hold: str = ""
    checkpoint: int | None = None  # the step that waits until those before it have been read back

    @property
    def states(self) -> list[Items]:
        """Before each step, and after the last."""
        return list(accumulate(self.steps, apply, initial=self.start))


def _prover(observed: Observed) -> Prover:
    everyone = everyone_of(observed.policies) or observed.names.ids.get(EVERYONE)
    return Prover(observed.scope.family, everyone)


def loosens(observed: Observed, goal: Items) -> bool:
    return _prover(observed).loosens(goal, observed.policies)


def find_route(
    observed: Observed, goal: Items, arrivals: Sequence[App], trust: Trust, recency: Mapping[Address, int]
) -> Route:
    state, prover = observed.policies, _prover(observed)
    steps = any_order(state, goal)
    in_use = bool(steps) and (not observed.scope.family.per_app or bool(observed.attached))
    guarded = trust is not Trust.VERIFIED
    objections = list(_objections(observed, state)) if guarded and in_use else []
    at_the_end = [*objections, *(_arrival_objections(observed, arrivals) if guarded else ())]
    hold = _first_objection(at_the_end, [goal])
    if len(steps) > 1 and state:
        binding = [] if hold else objections
        ordered = safe_order(state, goal, prover, lambda at: not _first_objection(binding, [at]), recency)
        if ordered is None and in_use and guarded:
            hold = hold or _first_objection(objections, Route(state, steps).states) or NO_SAFE_ORDER
        steps = ordered or steps
    leavers = _leavers(observed) if in_use and trust is Trust.NEW else []
    if leavers and arrivals:
        # Two policies that trade apps would wait for each other for ever.
        if prover.loosens(goal, state):
            hold = hold or f'"{leavers[0].label}" has yet to move to its own policy, so {NO_SAFE_ORDER}'
        leavers = []
    checkpoint = _checkpoint(observed, Route(state, steps), prover) if in_use else None
    return Route(state, steps, arrivals, leavers, hold, checkpoint)


def _first_objection(objections: Sequence[Objection], states: Sequence[Items]) -> str:
    return first(objection(state) for state in states for objection in objections)


def _checkpoint(observed: Observed, route: Route, prover: Prover) -> int | None:
    """Okta can accept an edit and ignore it, so the first step that relies on one waits until it is seen."""
    tightened = False
    for index, (step, (before, after)) in enumerate(zip(route.steps, pairwise(route.states), strict=True)):
        tightens = not prover.loosens(after, before)
        closes = step.goal.system and denies(observed.scope.family, step.goal.actions)
        if (index and closes) or (tightened and not tightens):
            return index
        tightened = tightened or (tightens and not step.only_moves)
    return None


def _objections(observed: Observed, today: Items) -> Iterator[Objection]:
    family = observed.scope.family
    if family is MFA_ENROLL:
        yield enrollment_objection(today, _admins(observed))
    elif family is SESSION:
        yield sign_in_objection(family, today, _admins(observed), console=True)
    elif family.per_app:
        guests = _guests(observed)
        apps = [app for app in (*observed.apps.values(), *guests) if app.id in observed.attached]
        names = {app.name for app in apps}
        # An app that Heeler's role cannot see may be the console.
        console = CONSOLE in names or len({app.id for app in apps}) < len(observed.attached)
        if console or DASHBOARD in names:
            yield sign_in_objection(family, today, _admins(observed), console=console)


def _arrival_objections(observed: Observed, arrivals: Sequence[App]) -> Iterator[Objection]:
    for app in arrivals:
        if app.name in (CONSOLE, DASHBOARD):
            admins = _admins(observed)
            today = admins.sign_on.get(app.name, ())
            yield sign_in_objection(observed.scope.family, today, admins, console=app.name == CONSOLE)


def _leavers(observed: Observed) -> list[App]:
    claimed = observed.scope.claimed_apps
    if not observed.scope.policies or not observed.scope.family.per_app:
        return []
    return [app for app in _guests(observed) if {app.label.casefold(), app.id.casefold()} & claimed]


def _guests(observed: Observed) -> Sequence[App]:
    if observed.attached <= {app.id for app in observed.apps.values()}:
        return ()
    if observed.guests is None:
        raise Unread("guests")
    return observed.guests


def _admins(observed: Observed) -> Admins:
    if observed.admins is None:
        raise Unread("admins")
    return observed.admins
