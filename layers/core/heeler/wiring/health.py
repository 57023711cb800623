"""The metrics that the dashboard shows and the alarms watch."""

from collections import Counter
from collections.abc import Sequence

from heeler.concurrency import together
from heeler.engine.controls import InForce
from heeler.engine.core import Engine
from heeler.engine.plan import Change, Status
from heeler.engine.ports import Metrics
from heeler.engine.records import CALM
from heeler.engine.schedule import poll_shelf
from heeler.engine.sweep import progress_shelf
from heeler.hint import Hint
from heeler.kinds.events import PUSHED_TYPES

_HOOK_HEAD_START = 10  # seconds; a poll or sweep that is quicker than this has only won a race


def record_writes(
    metrics: Metrics, trigger: Hint, changes: Sequence[Change], now: float, swept_since: float
) -> None:
    metrics.record("Writes", len(changes))
    if trigger.event and trigger.source != "operator":
        metrics.record("RepairSeconds", max(0, now - trigger.at), "Seconds")
    if trigger.source == "poll" and trigger.event in PUSHED_TYPES and now - trigger.at > _HOOK_HEAD_START:
        metrics.record("OktaHookMissed", 1)
    logins = (change.args.get("logged_in") or 0 for change in changes)
    if trigger.source == "sweep" and any(swept_since < at < trigger.at - _HOOK_HEAD_START for at in logins):
        metrics.record("RancherHookMissed", 1)


async def record_state(engine: Engine, in_force: InForce, *, polls: bool) -> None:
    table, metrics, now = engine.host.table, engine.host.metrics, engine.clock.now()
    exceptions, sweeps, poll = await together(
        engine.records.exceptions(), progress_shelf(table).all(), poll_shelf(table).get("feed")
    )
    sweeps = [sweeps[kind.name] for kind in engine.kinds if kind.name in sweeps]
    counts = Counter(record.status for record in exceptions.values())
    counts.update({status: sum(sweep.statuses.get(status, 0) for sweep in sweeps) for status in CALM})
    for status in Status:
        metrics.record("Keys" + status.title().replace("_", ""), counts[status])
    metrics.record("ObserveOnly", not in_force.armed)
    if sweeps:
        oldest = min(sweep.finished or sweep.first_began for sweep in sweeps)
        metrics.record("SweepAgeSeconds", now - oldest, "Seconds")
    if polls and poll:
        metrics.record("PollAgeSeconds", now - (poll.caught_up or poll.began), "Seconds")
