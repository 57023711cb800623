"""Proofs about the effective policy: which rule can decide a sign-in, in several states at once.

A state is flattened to one first-match list. A proof covers every possible sign-in, whoever is in which
group, and errs one way only: it may see a harm that no real sign-in would meet.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from heeler.config.policies import dig
from heeler.engine.ports import Json
from heeler.kinds.policies.conditions import GROUPS, Condition, Traits, disjoint, given, implies, parse
from heeler.kinds.policies.families import Family
from heeler.kinds.policies.state import Item, Items, denies
from heeler.kinds.policies.strictness import at_least_as_strict


class Outcome(NamedTuple):
    label: str
    settings: Json
    actions: Json


Harm = Callable[[int, int], bool]  # whether the first outcome, by index, is worse than the second


class Row(NamedTuple):
    condition: int
    outcome: int
    above: int  # a bit for each condition that must fail for this row to be reached


class Prover:
    """Holds what is known about the conditions seen so far, so that each further state is cheap."""

    def __init__(self, family: Family, everyone: str | None, traits: Traits | None = None) -> None:
        self._family = family
        self._everyone = everyone
        self._traits = traits or {}
        self._conditions: dict[Condition, int] = {}
        self._implied: list[int] = []  # for each condition, bits for those that it implies
        self._excluded: list[int] = []  # and for those that cannot hold with it
        self._outcomes: list[Outcome] = []
        # Keyed by the identity of the views, which the items in the value keep alive.
        self._seen: dict[tuple[int, int], tuple[int | None, int, Item, Item]] = {}
        self._no_rule = Item.unborn("", name="no rule", system=True)
        self._weaker = [
            self.harm(lambda one, other: not at_least_as_strict(family, one.actions, other.actions)),
            self.harm(
                lambda one, other: (
                    not denies(family, one.actions)
                    and not at_least_as_strict(family, one.settings, other.settings)
                )
            ),
        ]
        self._shut = self.harm(lambda one, other: denies(family, one.actions) > denies(family, other.actions))

    def harm(self, worse: Callable[[Outcome, Outcome], bool]) -> Harm:
        return cache(lambda one, other: worse(self._outcomes[one], self._outcomes[other]))

    def loosens(self, state: Items, *references: Items) -> bool:
        """Whether some sign-in might be asked for less in `state` than in each of the references."""
        return any(self.find(weaker, state, *references) for weaker in self._weaker)

    def shuts_out(self, state: Items, *references: Items) -> bool:
        """Whether `state` might deny a sign-in that all the references allow."""
        return self.find(self._shut, state, *references) is not None

    def outcomes(self, state: Items) -> list[Outcome]:
        """Every outcome that a sign-in might meet."""
        return [self._outcomes[row.outcome] for row in self._rows(state)]

    def find(self, harm: Harm, state: Items, *references: Items) -> Outcome | None:
        """An outcome of `state` that is worse than the one in every reference, for the same sign-in."""
        tables = [self._rows(reference) for reference in references]
        for row in self._rows(state):
            rivals = [
                [other for other in self._beside(row, table) if harm(row.outcome, other.outcome)]
                for table in tables
            ]
            if all(rivals) and self._can_meet([row], rivals):
                return self._outcomes[row.outcome]
        return None

    def _beside(self, row: Row, table: Sequence[Row]) -> Iterator[Row]:
        """The rows of `table` that might decide a sign-in which `row` decides in its own."""
        implied, excluded = self._implied[row.condition], self._excluded[row.condition]
        for other in table:
            if implied & other.above:
                return
            if not (self._implied[other.condition] & row.above or excluded >> other.condition & 1):
                yield other

    def _can_meet(self, chosen: list[Row], rivals: Sequence[Sequence[Row]]) -> bool:
        if not rivals:
            return True
        return any(
            all(any(self._beside(row, [other])) for row in chosen)
            and self._can_meet([*chosen, other], rivals[1:])
            for other in rivals[0]
        )

    def _rows(self, state: Items) -> list[Row]:
        pairs = [(policy, rule) for policy in state if policy.active for rule in policy.rules if rule.active]
        rows, above = [], 0
        for policy, rule in [*pairs, (self._no_rule, self._no_rule)]:
            condition, outcome = self._intern(policy, rule)
            if condition is not None and not self._implied[condition] & above:
                rows.append(Row(condition, outcome, above))
                above |= 1 << condition
        return rows

    def _intern(self, policy: Item, rule: Item) -> tuple[int | None, int]:
        key = id(policy.view), id(rule.view)
        if key not in self._seen:
            clauses = [
                parse(item.view["conditions"], self._everyone) for item in (policy, rule) if not item.system
            ]
            condition = given(frozenset().union(*clauses), self._traits)
            label = f'rule "{rule.name}" of "{policy.name}"'
            self._outcomes.append(Outcome(label, policy.view["settings"], rule.actions))
            index = None if condition is None else self._index(condition)
            self._seen[key] = index, len(self._outcomes) - 1, policy, rule
        return self._seen[key][:2]

    def _index(self, condition: Condition) -> int:
        if condition not in self._conditions:
            new = self._conditions[condition] = len(self._conditions)
            self._implied.append(0)
            self._excluded.append(0)
            for other, old in self._conditions.items():
                self._implied[new] |= implies(condition, other) << old
                self._implied[old] |= implies(other, condition) << new
                apart = disjoint(condition, other)
                self._excluded[new] |= apart << old
                self._excluded[old] |= apart << new
        return self._conditions[condition]


def everyone_of(policies: Items) -> str | None:
    """The id of the Everyone group, which a default policy names."""
    for policy in policies:
        if policy.system and (groups := dig(policy.view["conditions"], *GROUPS, "include")):
            return str(groups[0])
    return None
