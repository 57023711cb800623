"""Puts the writes between two states in a safe order, or says why they need approval."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from heeler.kinds.policies.effective import Prover, everyone_of
from heeler.kinds.policies.families import MFA_ENROLL, SESSION
from heeler.kinds.policies.lockout import (
    CONSOLE,
    DASHBOARD,
    Admins,
    Objection,
    enrollment_objection,
    sign_in_objection,
)
from heeler.kinds.policies.names import EVERYONE
from heeler.kinds.policies.observation import App, Observed, Unread
from heeler.kinds.policies.sequencing import TIGHTENS, any_order, effect, safe_order
from heeler.kinds.policies.state import Items, denies
from heeler.kinds.policies.steps import Step, apply

NO_SAFE_ORDER = (
    "no order of these writes is provably safe: between two of them, someone could get in with less than "
    "both the present and the declared policy ask. Approve it, or make the change in smaller steps"
)


@dataclass(frozen=True)
class Route:
    """A way from `start` to a goal."""

    start: Items
    steps: Sequence[Step]
    arrivals: Sequence[App] = ()  # apps to attach at the end
    leavers: Sequence[App] = ()  # apps that must go to their own policies first
    hold: str = ""
    checkpoints: frozenset[int] = frozenset()  # steps that are read back before the next is made

    @property
    def states(self) -> list[Items]:
        """Before each step, and after the last."""
        return list(accumulate(self.steps, apply, initial=self.start))


def find_route(
    observed: Observed, state: Items, goal: Items, arrivals: Sequence[App], *, restores: bool
) -> Route:
    """`restores` waives every hold: the goal is a state that Heeler has verified."""
    steps = any_order(state, goal)
    family = observed.scope.family
    prover = Prover(family, everyone_of(state) or observed.names.ids.get(EVERYONE))
    in_use = bool(steps) and (not family.per_app or bool(observed.attached))
    objections = [] if restores or not in_use else list(_objections(observed, state))
    holds = [objection(goal) for objection in objections]
    if not restores:
        holds += (objection(goal) for objection in _arrival_objections(observed, arrivals))
    if any(holds):
        objections = []
    if len(steps) > 1 and state:
        ordered = safe_order(
            state, goal, prover, lambda between: not any(check(between) for check in objections)
        )
        steps = ordered or steps
        if ordered is None and in_use and not restores:
            holds += [
                *(check(at) for at in Route(state, steps).states for check in objections),
                NO_SAFE_ORDER,
            ]
    leavers = _leavers(observed) if in_use and not restores else []
    if leavers and arrivals:
        # Two policies that trade apps would wait for each other for ever.
        leavers, holds = (
            [],
            [*holds, f'"{leavers[0].label}" has yet to move to its own policy, so {NO_SAFE_ORDER}'],
        )
    checkpoints = _checkpoints(observed, Route(state, steps), prover) if in_use else ()
    return Route(state, steps, arrivals, leavers, next(filter(None, holds), ""), frozenset(checkpoints))


def _checkpoints(observed: Observed, route: Route, prover: Prover) -> Iterator[int]:
    """Okta can accept a write and ignore it, so what relies on earlier writes waits until they are seen."""
    states = route.states
    tightens = [effect(prover, *states[index : index + 2]) == TIGHTENS for index in range(len(route.steps))]
    if True in tightens and False in (rest := tightens[tightens.index(True) :]):
        yield tightens.index(True) + rest.index(False) - 1
    for index, step in enumerate(route.steps):
        if index and step.goal.system and denies(observed.scope.family, step.goal.actions):
            yield index - 1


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
    return [app for app in _guests(observed) if app.label in claimed or app.id in claimed]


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
