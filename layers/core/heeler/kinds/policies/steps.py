"""The single writes that take a state towards its goal. Policies and rules are handled alike."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from heeler.kinds.policies.state import NEW, Item, Items, Place, expected_catch_all

Address = tuple[str, str]  # the `ref` of the policy that holds the item (empty for a policy), and its own
Settled = frozenset[Address]  # items that are in the right order among themselves


@dataclass(frozen=True, slots=True)
class Step:
    verb: str  # create, update, activate or deactivate; or `settle`, which writes nothing
    parent: str
    goal: Item
    places: bool = False  # whether it puts the item in its final place
    below: str = ""  # the `ref` that it then follows; empty for the top
    only_moves: bool = False

    @property
    def address(self) -> Address:
        return self.parent, self.goal.ref

    @property
    def needs_new_id(self) -> bool:
        """Whether it is about something that an earlier step creates."""
        return self.parent.startswith(NEW) or (self.verb != "create" and self.goal.ref.startswith(NEW))

    def settling(self, settled: Settled) -> Settled:
        return settled | {self.address} if self.places else settled


def siblings(state: Items, parent: str) -> Items:
    return next(policy.rules for policy in state if policy.ref == parent) if parent else state


def apply(state: Items, step: Step) -> Items:
    items = _apply(siblings(state, step.parent), step)
    if not step.parent:
        return items
    return tuple(replace(policy, rules=items) if policy.ref == step.parent else policy for policy in state)


def _apply(items: Items, step: Step) -> Items:
    goal = step.goal
    if step.verb == "settle":
        return items
    if step.verb == "create":
        # Okta cannot create a policy inactive, and gives it no rules but its own catch-all.
        born_with = (expected_catch_all(),) if any(rule.system for rule in goal.rules) else ()
        item = replace(goal, rules=born_with, active=goal.active or not step.parent)
    elif step.verb == "update":
        item = replace(_find(items, goal.ref), document=goal.document, view=goal.view)
    else:
        item = replace(_find(items, goal.ref), active=goal.active)
    if not step.places:
        return tuple(item if other.ref == item.ref else other for other in items)
    others = [other for other in items if other.ref != item.ref]
    others.insert(others.index(_find(items, step.below)) + 1 if step.below else 0, item)
    return tuple(others)


def _find(items: Items, ref: str) -> Item:
    return next(item for item in items if item.ref == ref)


def _lists(state: Items, goal: Items) -> Iterator[tuple[str, Items, Items]]:
    yield "", state, goal
    live = {policy.ref: policy for policy in state}
    for policy in goal:
        if policy.ref in live and live[policy.ref].rules is not policy.rules:
            yield policy.ref, live[policy.ref].rules, policy.rules


def candidates(state: Items, goal: Items, settled: Settled) -> Iterator[Step]:
    """Every step that could come next, from the top down. There is none once the goal is reached."""
    for parent, items, wanted in _lists(state, goal):
        live = {item.ref: item for item in items}
        free = {item.ref for item in wanted if item.place is Place.FREE}
        placed = [item.ref for item in items if item.ref not in free]
        follows = dict(zip(placed, ["", *placed], strict=False))
        below = ""
        for item in wanted:
            in_place = item.place is not Place.MOVABLE or (parent, item.ref) in settled
            if item.ref not in live:
                yield Step("create", parent, item, places=True, below=below)
            elif in_place:
                yield from _edits(parent, live[item.ref], item, in_place=True)
            else:
                same = live[item.ref].view == item.view
                verb = "settle" if same and follows[item.ref] == below else "update"
                yield Step(verb, parent, item, places=True, below=below, only_moves=same)
                yield from _edits(parent, live[item.ref], item, in_place=False)
            if in_place and item.ref not in free:
                below = item.ref


def _edits(parent: str, live: Item, goal: Item, *, in_place: bool) -> Iterator[Step]:
    if live.active and not goal.active:
        yield Step("deactivate", parent, goal)
    if live.view != goal.view:
        yield Step("update", parent, goal)
    elif goal.active and not live.active and in_place:
        yield Step("activate", parent, goal)


def any_order(state: Items, goal: Items) -> list[Step]:
    """The fewest writes, from the top down, for when nobody is affected or no order is safe."""
    steps, settled = [], needing_no_move(state, goal)
    while step := next(candidates(state, goal, settled), None):
        steps.append(step)
        state, settled = apply(state, step), step.settling(settled)
    return writes(steps)


def writes(steps: Sequence[Step]) -> list[Step]:
    return [step for step in steps if step.verb != "settle"]


def needing_no_move(state: Items, goal: Items) -> Settled:
    """The items to leave in place so that the fewest writes are spent on moves."""
    return frozenset(
        (parent, ref) for parent, items, wanted in _lists(state, goal) for ref in _heaviest_run(items, wanted)
    )


def _heaviest_run(items: Items, wanted: Items) -> tuple[str, ...]:
    """The subsequence of `wanted` that is already in order and saves the most writes."""
    if [item.ref for item in items] == [item.ref for item in wanted]:
        return tuple(item.ref for item in wanted)
    live = {item.ref: (index, item) for index, item in enumerate(items)}
    runs: list[tuple[int, int, tuple[str, ...]]] = [(0, -1, ())]  # weight, last live position, refs
    for item in wanted:
        if item.ref in live and item.place is not Place.FREE:
            position, now = live[item.ref]
            # An item that must be edited anyway moves for nothing; a fixed one outweighs all the rest.
            worth = len(items) ** (3 if item.place is Place.FIXED else 1 if now.view == item.view else 0)
            weight, _, refs = max(run for run in runs if run[1] < position)
            runs.append((weight + worth, position, (*refs, item.ref)))
    return max(runs)[2]


def interleave(
    movable: Sequence[Item], fixed: Sequence[Item], live: Items, outranks: Callable[[Item, Item], bool]
) -> Items:
    """Orders `movable` as given, each as high among `fixed` as it may go.

    An item stays below a fixed one that is above it now and `outranks` it. A new item counts as being
    where the highest of its successors is.
    """
    position = {item.ref: index for index, item in enumerate(live)}
    waiting = list(fixed)
    merged: list[Item] = []
    for index, item in enumerate(movable):
        successors = (position[later.ref] for later in islice(movable, index, None) if later.ref in position)
        now = position[item.ref] if item.ref in position else min(successors, default=len(live))
        above = [other for other in waiting if position[other.ref] < now and outranks(other, item)]
        passed = waiting.index(above[-1]) + 1 if above else 0
        merged += [*waiting[:passed], replace(item, place=Place.MOVABLE)]
        del waiting[:passed]
    return (*merged, *waiting)
