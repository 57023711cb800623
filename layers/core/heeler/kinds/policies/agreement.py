"""What can be repaired while an entry's new config is held or blocked: all that the last one asked too."""

from collections.abc import Mapping
from dataclasses import replace

from heeler.engine.plan import digest
from heeler.kinds.policies.state import Item


def marks(policy: Item) -> dict[str, str]:
    """A digest of the policy and of each rule, by id, for those that are active."""
    return {item.ref: digest(item.view) for item in (policy, *policy.rules) if item.active}


def agreed(live: Item, goal: Item, verified: Mapping[str, str]) -> Item:
    """The live policy, in its present order, with each part that the goal leaves as it was last verified."""
    wanted, new = {item.ref: item for item in (goal, *goal.rules)}, marks(goal)

    def restored(item: Item) -> Item:
        if item.ref not in wanted or new.get(item.ref) != verified.get(item.ref):
            return item
        other = wanted[item.ref]
        return replace(item, document=other.document, view=other.view, active=other.active)

    return replace(restored(live), rules=tuple(map(restored, live.rules)))
