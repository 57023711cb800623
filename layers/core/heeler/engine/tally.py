"""Turns a survey into status records, holds and alerts, and into batches of work for the keys that differ."""

from collections import Counter
from collections.abc import Awaitable
from dataclasses import replace

from heeler.concurrency import each
from heeler.engine import batches
from heeler.engine.guard import Verdict
from heeler.engine.holds import HeldPlan, Hold
from heeler.engine.plan import Alert, Plan, Status, Urgency
from heeler.engine.report import blocked_alert, with_outcome
from heeler.engine.survey import Survey

_WRITES_AT_ONCE = 16
_MOST_ALERTS = 5


class Tally:
    """Safe to repeat after a crash: it queues nothing, and skips the records that are already right."""

    def __init__(self, survey: Survey, prefix: str) -> None:
        self._survey = survey
        self._engine = survey.engine
        self._prefix = prefix
        self._batches = batches.Batches(survey.engine.host.blobs)
        self._filling: dict[int, list[Plan]] = {}
        self._pending: list[Awaitable[object]] = []
        self._holds: list[Hold] = []
        self._alerts: dict[str, tuple[Alert, str]] = {}
        self.batch_names: list[str] = []
        self.statuses: Counter[Status] = Counter()
        self.queued = 0

    async def run(self) -> None:
        engine, survey = self._engine, self._survey
        unseen = set(survey.records)
        for verdict in await survey.verdicts(await engine.controls.load(engine.clock.now())):
            unseen.discard(verdict.plan.key)
            if verdict.allowed:
                self._enqueue(verdict)
            else:
                self._record(verdict)
            if len(self._pending) >= _WRITES_AT_ONCE:
                await self._flush()
        for rank in list(self._filling):
            self._close_batch(rank)
        self._pending += [self._forget(key) for key in unseen if not self._is_newer(key)]
        await self._flush()
        await self._settle_limits()
        await engine.controls.mark_judged(survey.kind.name, engine.config)
        await engine.announce_holds(self._holds)
        await self._send_alerts()

    async def _flush(self) -> None:
        pending, self._pending = self._pending, []
        await each(pending, at_once=_WRITES_AT_ONCE)

    def _is_newer(self, key: str) -> bool:
        """A worker has looked at the key directly since the sweep began, and knows better."""
        return self._survey.loaded(key).record.observed_at > self._survey.began

    def _enqueue(self, verdict: Verdict) -> None:
        urgent = any(change.urgency is not Urgency.ROUTINE for change in verdict.allowed)
        limited = any(change.limit for change in verdict.allowed)
        rank = 0 if urgent else 1 if verdict.plan.first else 2 if limited else 3
        self._filling.setdefault(rank, []).append(verdict.plan)
        self.queued += 1
        if len(self._filling[rank]) == batches.SIZE:
            self._close_batch(rank)

    def _close_batch(self, rank: int) -> None:
        name = f"{self._prefix}{rank}-{len(self.batch_names):06d}"
        self.batch_names.append(name)
        self._pending.append(self._batches.write(name, self._engine.config, self._filling.pop(rank)))

    def _record(self, verdict: Verdict) -> None:
        plan, outcome, engine = verdict.plan, verdict.outcome(), self._engine
        self.statuses[outcome.status] += 1
        if self._is_newer(plan.key):
            return
        old = self._survey.loaded(plan.key)
        new = with_outcome(old.record, plan, outcome, engine.config, engine.clock.now())
        new.memory = plan.memory
        if hold := verdict.hold:
            new.has_hold = True
            self._holds.append(hold)
            self._pending.append(engine.holds.held.put(plan.key, hold))
        elif new.has_hold and not plan.changes:
            new.has_hold = False
            self._pending.append(engine.holds.clear(plan.key))
        alerts = plan.alerts
        if outcome.status is Status.BLOCKED and not alerts:
            alerts = (blocked_alert(outcome.reason, plan.subject or plan.key, outcome.reason),)
        changed = (new.status, new.message) != (old.record.status, old.record.message) or not old.version
        if changed:
            self._alerts |= {alert.cause: (alert, plan.key) for alert in alerts}
        if changed or replace(new, attempts=old.record.attempts) != old.record:
            new.attempts = 0
            self._pending.append(engine.records.save(plan.key, old, new, insist=False))

    async def _forget(self, key: str) -> None:
        old = self._survey.loaded(key)
        if old.record.has_hold:
            await self._engine.holds.clear(key)
        await self._engine.records.forget(key, old)

    async def _settle_limits(self) -> None:
        engine = self._engine
        for limit, why in self._survey.closed.items():
            await engine.limits.trip(limit, why)
        tripped = {limit for limit, counter in (await engine.limits.counters()).items() if counter.tripped}
        if idle := tripped - self._survey.closed.keys():
            # The cause is gone, as when a bad config was reverted, so there is nothing left to approve.
            for limit in idle - HeldPlan(await engine.holds.held.all()).limits:
                await engine.limits.untrip(limit)
                await engine.alerts.rearm(f"held {limit}")

    async def _send_alerts(self) -> None:
        alerts = list(self._alerts.values())
        for alert, key in alerts[:_MOST_ALERTS]:
            await self._engine.alerts.send(alert, key)
        if rest := alerts[_MOST_ALERTS:]:
            titles = "\n".join(alert.title for alert, _ in rest[:20])
            cause = f"sweep {self._survey.kind.name} {titles}"
            await self._engine.alerts.send(Alert(cause, f"A sweep found {len(rest)} more problems", titles))
