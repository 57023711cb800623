"""What can be repaired while an entry's new config is held or blocked: all that the last one asked too."""

from collections.abc import Mapping
from dataclasses import replace

from heeler.engine.plan import digest
from heeler.kinds.policies.state import Item

_COVERAGE = "coverage"


def marks(policy: Item) -> dict[str, str]:
    """A digest of the policy and of each rule, by id, for those that are active; and of whom it covers."""
    items = {item.ref: digest(item.view) for item in (policy, *policy.rules) if item.active}
    return items | {_COVERAGE: digest(policy.view["conditions"])}


def agreed(live: Item, goal: Item, verified: Mapping[str, str]) -> Item:
    """The live policy, in its present order, with each part that the goal leaves as it was last verified."""
    wanted, new = {item.ref: item for item in (goal, *goal.rules)}, marks(goal)

    def restored(item: Item) -> Item:
        if item.ref not in wanted or new.get(item.ref) != verified.get(item.ref):
            return item
        other = wanted[item.ref]
        return replace(item, document=other.document, view=other.view, active=other.active)

    if new[_COVERAGE] == verified.get(_COVERAGE):
        live = live.holding({**live.document, "conditions": goal.document.get("conditions")})
    return replace(restored(live), rules=tuple(map(restored, live.rules)))
