"""Changes that wait for approval, and the approvals."""

import re
from dataclasses import dataclass

import orjson

from heeler.concurrency import together
from heeler.engine.plan import Change, Limit, digest
from heeler.engine.ports import Host
from heeler.engine.shelf import Shelf, pack, unpack
from heeler.errors import Blocked

APPROVAL_SECONDS = 24 * 3600


@dataclass(frozen=True)
class HeldChange:
    fingerprint: str
    summary: str
    reason: str
    effect: str = ""
    limit: Limit | None = None

    @classmethod
    def of(cls, change: Change, reason: str) -> "HeldChange":
        return cls(change.fingerprint, change.summary, reason, change.effect, change.limit)


@dataclass(frozen=True)
class Hold:
    subject: str
    changes: tuple[HeldChange, ...]


@dataclass(frozen=True)
class Approval:
    fingerprints: frozenset[str]
    until: float


@dataclass(frozen=True)
class HeldPlan:
    """Everything that was held at one moment. Its id is a hash of the changes."""

    holds: dict[str, Hold]

    @property
    def id(self) -> str:
        return digest(
            {key: sorted(held.fingerprint for held in hold.changes) for key, hold in self.holds.items()}
        )[:10]

    @property
    def limits(self) -> set[Limit]:
        return {change.limit for hold in self.holds.values() for change in hold.changes if change.limit}


class Holds:
    def __init__(self, host: Host) -> None:
        self._host = host
        self.held = Shelf(host.table, "held", Hold)
        self.approved = Shelf(host.table, "approved", Approval)

    async def clear(self, key: str) -> None:
        await together(self.held.delete(key), self.approved.delete(key))

    async def publish(self) -> HeldPlan | None:
        """What is held now, kept under its id so that approving the id releases just this."""
        plan = HeldPlan(await self.held.all())
        if not plan.holds:
            return None
        await self._host.blobs.put(f"plans/{plan.id}", orjson.dumps(pack(plan)))
        return plan

    async def published(self, plan_id: str) -> HeldPlan:
        content = await self._host.blobs.get(f"plans/{plan_id}") if re.fullmatch(r"\w+", plan_id) else None
        if content is None:
            raise Blocked(f"no held plan has the id {plan_id!r}; `heeler status` shows the current one")
        return unpack(HeldPlan, orjson.loads(content))

    async def approve(self, plan: HeldPlan, now: float) -> HeldPlan:
        """Approves the part of the plan that is still held, and returns that part."""
        current = await self.held.all()
        released: dict[str, Hold] = {}
        for key in plan.holds.keys() & current.keys():
            still_held = {change.fingerprint for change in current[key].changes}
            if changes := tuple(
                change for change in plan.holds[key].changes if change.fingerprint in still_held
            ):
                released[key] = Hold(plan.holds[key].subject, changes)
        until = now + APPROVAL_SECONDS
        await self._host.table.put(
            [
                self.approved.row(
                    key, Approval(frozenset(held.fingerprint for held in hold.changes), until), until
                )
                for key, hold in released.items()
            ]
        )
        # An id is good once: the same changes, held again next month, need a new decision.
        await self._host.blobs.delete([f"plans/{plan.id}"])
        return HeldPlan(released)
