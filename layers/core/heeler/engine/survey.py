"""Plans every key of one kind from a bulk read, and judges the result whole. It writes nothing."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from heeler.concurrency import each, together
from heeler.engine.controls import Controls
from heeler.engine.core import Engine
from heeler.engine.guard import Guard, Verdict
from heeler.engine.holds import Approval, Hold
from heeler.engine.kind import Kind, Pages
from heeler.engine.limits import HANDFUL
from heeler.engine.limits import Counter as LimitCounter
from heeler.engine.plan import Limit, Plan
from heeler.engine.records import Loaded, Record

_NO_RECORD = Loaded(Record())


@dataclass
class Survey:
    engine: Engine
    kind: Kind
    began: float
    plans: Iterable[Plan]  # made as they are asked for, so that a large org's need not all be in memory
    records: dict[str, Loaded]
    closed: dict[Limit, str] = field(default_factory=dict)  # known once `verdicts` has run to its end

    @classmethod
    async def take(cls, engine: Engine, kind: Kind, pages: Pages, began: float) -> "Survey":
        parts = await each(map(engine.records.load_under, kind.prefixes))
        records = {key: loaded for part in parts for key, loaded in part.items()}
        observations = await kind.survey(
            pages, {key: loaded.record.memory for key, loaded in records.items()}
        )
        now = engine.clock.now()
        return cls(
            engine, kind, began, (kind.plan(key, observed, now) for key, observed in observations), records
        )

    def loaded(self, key: str) -> Loaded:
        return self.records.get(key, _NO_RECORD)

    async def verdicts(self, controls: Controls) -> Iterator[Verdict]:
        """One for each key. Those that a limit could stop come last, when the totals are known."""
        engine = self.engine
        holds, approvals, counters = await together(
            engine.holds.held.all(), engine.holds.approved.all(), engine.limits.counters()
        )
        return self._judge(
            Guard(controls, engine.config, True, engine.clock.now()), holds, approvals, counters
        )

    def _judge(
        self,
        guard: Guard,
        holds: dict[str, Hold],
        approvals: dict[str, Approval],
        counters: dict[Limit, LimitCounter],
    ) -> Iterator[Verdict]:
        def review(plan: Plan) -> Verdict:
            return guard.review(
                plan, self.loaded(plan.key).record, holds.get(plan.key), approvals.get(plan.key)
            )

        limited, managed = [], 0
        for plan in self.plans:
            managed += plan.managed
            verdict = review(plan)
            if verdict.to_charge:
                limited.append(verdict)
            else:
                yield verdict
        totals = Counter(limit for verdict in limited for limit in verdict.to_charge)
        objections = {
            limit: self.engine.limits.objection(limit, counters.get(limit), total, guard.now)
            for limit, total in totals.items()
        }
        losing = Limit.PEOPLE_LOSING_ACCESS
        revoked = sum(
            change.revokes for verdict in limited for change in verdict.allowed if change.limit is losing
        )
        if totals[losing] > HANDFUL and 2 * revoked > managed and not objections[losing]:
            objections[losing] = f"it would remove {revoked} of the {managed} grants that Heeler manages"
        self.closed = {limit: why for limit, why in objections.items() if why}
        guard = replace(guard, closed=self.closed)
        for verdict in limited:
            yield review(verdict.plan)
