"""Finds an order of writes in which every state on the way is safe, since a crash can stop at any of them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from heeler.kinds.policies.effective import Prover
from heeler.kinds.policies.state import Items, Place
from heeler.kinds.policies.steps import Address, Settled, Step, apply, candidates, needing_no_move, writes

Check = Callable[[Items], bool]
Rank = tuple[int, ...]

TIGHTENS, MIXED, LOOSENS = range(3)
_SPARE_TRIES = 400  # states that one search may judge, beyond a few for each step that it needs


class Search(NamedTuple):
    goal: Items
    check: Check
    rank: Callable[[Items, Step], Rank]
    tries: int


def _effect(prover: Prover, before: Items, after: Items) -> int:
    if not prover.loosens(after, before):
        return TIGHTENS
    return MIXED if prover.loosens(before, after) else LOOSENS


def safe_order(
    state: Items, goal: Items, prover: Prover, also: Check, recency: Mapping[Address, int]
) -> list[Step] | None:
    """Writes after each of which `also` holds, and no sign-in is asked for less than at both ends.

    In falling order of preference: nobody whom both ends admit is denied meanwhile; the fewest moves;
    tightenings first. Placing every item from the top down, the fallback, is safe for any pure reorder.
    """

    def safe(between: Items) -> bool:
        return not prover.loosens(between, state, goal) and also(between)

    def seamless(between: Items) -> bool:
        return not prover.shuts_out(between, state, goal) and safe(between)

    fewest = needing_no_move(state, goal)
    budget = _SPARE_TRIES + 4 * sum(len(policy.rules) + 1 for policy in goal)
    by_effect = partial(_rank_once, prover, recency, {})
    for check in (seamless, safe):
        for settled, rank in ((fewest, by_effect), (frozenset(), lambda *_: ())):
            steps = _search(Search(goal, check, rank, budget), state, settled)
            if steps is not None:
                return writes(steps)
    return None


def _rank_once(
    prover: Prover, recency: Mapping[Address, int], ranks: dict[object, Rank], state: Items, step: Step
) -> Rank:
    """A step's effect is judged when it is first on offer: this only orders the tries."""
    key = step.verb, step.address, step.places
    if key not in ranks:
        sort = _effect(prover, state, apply(state, step))
        # A policy with no rules affects nobody, and creating all at once saves a read of the family for each.
        inert = step.verb == "create" and not step.parent
        ranks[key] = sort == LOOSENS, -recency.get(step.address, 0), not inert, sort
    return ranks[key]


def _search(search: Search, state: Items, settled: Settled) -> list[Step] | None:
    """Depth first. It keeps its own stack, because a path is as long as the plan."""
    path: list[Step] = []
    stack = [(state, settled, _offers(search, state, settled))]
    if not stack[0][2]:
        return path
    for _ in range(search.tries):
        if not stack:
            break
        state, settled, offers = stack[-1]
        if not offers:
            stack.pop()
            del path[-1:]
            continue
        step = offers.pop(0)
        state, settled = apply(state, step), step.settling(settled)
        if search.check(state):
            path.append(step)
            if not (offers := _offers(search, state, settled)):
                return path
            stack.append((state, settled, offers))
    return None


def _offers(search: Search, state: Items, settled: Settled) -> list[Step]:
    # Among equals, switching off someone else's rule comes first: it is the likeliest hole.
    return sorted(
        candidates(state, search.goal, settled),
        key=lambda step: (search.rank(state, step), step.goal.place is not Place.FREE),
    )
