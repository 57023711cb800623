"""A default policy always comes last, so any other policy can take people away from a declared one."""

from collections.abc import Container
from dataclasses import replace

from heeler.engine.plan import Alert, digest
from heeler.engine.ports import Json
from heeler.kinds.policies.observation import Observed
from heeler.kinds.policies.safety import loosens
from heeler.kinds.policies.state import Item

_KNOWN = "known"  # the policies that were there when the default was declared, each with whom it covered


def find_bypasses(observed: Observed, declared: Container[str]) -> tuple[list[Alert], Json]:
    """An alert for each newer undeclared policy that may ask less than the default, and what to remember."""
    ours = [policy for policy in observed.policies if policy.ref in declared]
    if observed.scope.family.per_app or not (ours and ours[-1].system):
        return [], {}
    *above, default = ours
    marks = {digest(policy.ref, policy.view["conditions"]): policy for policy in observed.policies}
    before = observed.memory.get(_KNOWN, marks)
    known = [mark for mark, policy in marks.items() if mark in before or policy.ref in declared]
    alone = replace(observed, policies=tuple(ours))
    alerts = [
        _alert(policy, default)
        for mark, policy in marks.items()
        if mark not in known and loosens(alone, (*above, policy, default))
    ]
    return alerts, {_KNOWN: sorted(known)}


def _alert(policy: Item, default: Item) -> Alert:
    return Alert(
        f"bypass {policy.ref}",
        f'Policy "{policy.name}" is not in the config, and may ask less than the declared "{default.name}"',
        "Okta applies its default policy last, so Heeler cannot put that one above it. "
        "Add the policy to the config, or deactivate it in Okta.",
    )
