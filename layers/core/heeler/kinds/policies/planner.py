"""The pure plan for one key.

It runs in phases, each safe by itself, so that what is held or only observed never delays a repair:
repairs, then entries that the config has changed, then baselines, then whatever is in observe mode.
"""

from collections.abc import Sequence
from dataclasses import replace

from heeler.engine.plan import Alert, Plan, Status
from heeler.engine.ports import Json
from heeler.errors import Blocked
from heeler.kinds.policies.baselines import Corrections
from heeler.kinds.policies.changes import Changes
from heeler.kinds.policies.goals import Goal, foreign_deny_alert
from heeler.kinds.policies.observation import Observed
from heeler.kinds.policies.safety import Route, find_route
from heeler.kinds.policies.sequencing import any_order
from heeler.kinds.policies.state import Item, Items, Place, only_denies
from heeler.kinds.policies.steps import interleave

MEMORY_FORMAT = 1


def plan(observed: Observed) -> Plan:
    """Raises Unread if it needs a part of the observation that has not been read."""
    try:
        if observed.failure:
            raise Blocked(observed.failure)
        return _Planner(observed).plan()
    except Blocked as error:
        key, memory = observed.scope.key, observed.memory
        return Plan(
            key=key, subject=_subject(observed), status=Status.BLOCKED, message=str(error), memory=memory
        )


def _subject(observed: Observed) -> str:
    scope = observed.scope
    if not scope.family.per_app:
        return f"{scope.family.kind} policies"
    names = [declared.entry.name for declared in scope.policies] + [
        policy.name for policy in observed.policies
    ]
    return next(iter(names), "")


class _Planner:
    def __init__(self, observed: Observed) -> None:
        self._observed = observed
        self._scope = observed.scope
        handles = [declared.entry.handle for declared in self._scope.policies]
        self._goals = [
            Goal(declared, observed, handles[:index]) for index, declared in enumerate(self._scope.policies)
        ]
        self._rank = {goal.ref: index for index, goal in enumerate(self._goals)}
        self._state = observed.policies
        self._changes = Changes(observed)
        self._differing: set[str] = set()
        self._problems = [problem for goal in self._goals for problem in goal.problems]

    def plan(self) -> Plan:
        goals = [goal for goal in self._goals if goal.policy]
        repairs = [goal for goal in goals if goal.enforce and goal.is_repair]
        changed = [goal for goal in goals if goal.enforce and not goal.is_repair]
        watched = [goal for goal in goals if not goal.enforce]
        done = self._declared(repairs, [], enforce=True)
        done = self._declared(changed, done, enforce=True)
        self._baselines(enforce=True)
        self._declared(watched, done, enforce=False)
        self._baselines(enforce=False)
        notes = [note for goal in self._goals for note in goal.notes]
        return Plan(
            key=self._scope.key,
            subject=_subject(self._observed),
            changes=tuple(self._changes.all),
            status=Status.BLOCKED if self._problems else Status.IN_SYNC,
            message="; ".join(dict.fromkeys(self._problems + notes)),
            forward=self._observed.vacated,
            alerts=tuple(self._alerts()),
            memory=self._memory(),
        )

    def _declared(self, goals: list[Goal], done: list[Goal], *, enforce: bool) -> list[Goal]:
        """Plans `goals` from the present state. Returns the goals that can be counted on afterwards."""
        if not goals:
            return done
        target = self._arranged([*done, *goals])
        touched = {step.parent or step.goal.ref for step in any_order(self._state, target)}
        differing = [
            goal for goal in (*done, *goals) if goal.ref in touched or (goal.arrivals and goal in goals)
        ]
        if differing:
            arrivals = [app for goal in goals for app in goal.arrivals]
            restores = all(goal.restores for goal in differing)
            route = find_route(self._observed, self._state, target, arrivals, restores=restores)
            self._differing |= {goal.ref for goal in differing}
            self._changes.add(route, enforce=enforce, alert=all(goal.is_repair for goal in goals))
            if not self._advance(route):
                return done
        return [*done, *goals]

    def _baselines(self, *, enforce: bool) -> None:
        baselines = [baseline for baseline in self._scope.baselines if baseline.enforce == enforce]
        if not baselines:
            return
        corrections = Corrections(self._state, set(self._rank), baselines, self._observed)
        self._problems += corrections.problems
        if corrections.broken:
            route = find_route(self._observed, self._state, corrections.goal, (), restores=False)
            reasons = {ref: f", for baseline {_quoted(names)}" for ref, names in corrections.broken.items()}
            self._changes.add(route, enforce=enforce, alert=True, reasons=reasons)
            self._advance(route)

    def _advance(self, route: Route) -> bool:
        if not route.hold:
            self._state = tuple(replace(policy, place=Place.FIXED) for policy in route.states[-1])
        return not route.hold

    def _arranged(self, goals: Sequence[Goal]) -> Items:
        """The present state with these goals' policies, in the config's order and above all others."""
        ours = {goal.ref: goal.policy for goal in self._goals if goal.policy and goal in goals}
        if self._scope.family.per_app:
            return tuple(ours.values())
        fixed = [ours.get(item.ref, item) for item in self._state if item.system or item.ref not in ours]
        movable = [policy for policy in ours.values() if not policy.system]
        return interleave(movable, fixed, self._state, self._outranks)

    def _outranks(self, other: Item, ours: Item) -> bool:
        if other.system:
            return False
        if other.ref in self._rank:
            return self._rank[other.ref] < self._rank[ours.ref]
        return only_denies(self._scope.family, other)

    def _alerts(self) -> list[Alert]:
        alerts = [alert for goal in self._goals for alert in goal.alerts]
        live, family = self._observed.policies, self._scope.family
        ours = [index for index, item in enumerate(live) if item.ref in self._rank and not item.system]
        return alerts + [
            foreign_deny_alert(f'{family.kind} policy "{policy.name}"', policy)
            for policy in live[: max(ours, default=0)]
            if policy.ref not in self._rank and only_denies(family, policy)
        ]

    def _memory(self) -> Json:
        observed = self._observed
        memory = {"format": MEMORY_FORMAT, **observed.pins}
        # A name that cannot be resolved for now keeps its pin.
        memory |= {
            name.pin: observed.memory[name.pin]
            for name in observed.names.problems
            if name.pin in observed.memory
        }
        memory |= {name.pin: id for name, id in observed.names.ids.items()}
        for goal in self._goals:
            memory |= goal.memory(in_sync=goal.ref not in self._differing)
        return memory


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
