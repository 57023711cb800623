"""Takes a batch of hints, drops those that say nothing new, and reconciles the keys of the rest."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from heeler.concurrency import each
from heeler.engine.batches import Batches
from heeler.engine.core import Engine
from heeler.engine.kind import Kind
from heeler.engine.reconcile import Reconciliation
from heeler.errors import Blocked, Retry
from heeler.hint import Hint
from heeler.priority import background

SETTLING = 2.0  # seconds for a change to show in reads, and for clocks to differ
EVENT_SOURCES = ("okta-hook", "rancher-hook", "poll")
_ROUTE_RETRY, _ROUTE_GIVE_UP = 30, 3600

log = logging.getLogger("heeler")


class Worker:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._batches = Batches(engine.host.blobs)

    async def work(self, hints: Sequence[Hint]) -> set[str]:
        """Returns the keys whose hints must be delivered again. One key's failure is its own."""
        by_key: dict[str, list[Hint]] = {}
        for hint in hints:
            by_key.setdefault(hint.key, []).append(hint)
        worked = await each(self._try(key, its_hints) for key, its_hints in by_key.items())
        return {key for key, succeeded in zip(by_key, worked, strict=True) if not succeeded}

    async def _try(self, key: str, hints: list[Hint]) -> bool:
        try:
            if kind := self._engine.kind_of(key):
                with background(all(hint.source == "sweep" for hint in hints)):
                    await self._handle(kind, key, hints)
        except Exception:
            log.exception("key failed", extra={"key": key})
            return False
        return True

    async def _handle(self, kind: Kind, key: str, hints: list[Hint]) -> None:
        engine = self._engine
        loaded = await engine.records.load(key)
        observed_at = loaded.record.observed_at
        events = [
            hint for hint in hints if hint.source in EVENT_SOURCES and hint.at >= observed_at - SETTLING
        ]
        events = await self._route(kind, events)
        orders = [hint for hint in hints if hint.source not in EVENT_SOURCES]
        if not events and not orders:
            return
        trigger = max(events or orders, key=lambda hint: hint.at)
        if not orders and trigger.at <= observed_at:
            # Probably seen already. One look after it has settled covers it and the rest of its burst.
            await engine.clock.sleep(max(0, min(SETTLING, trigger.at + SETTLING - engine.clock.now()) + 0.01))
        swept = next((hint for hint in orders if hint.source == "sweep"), None)
        plan = None
        if swept and observed_at < swept.at:
            batch, _, touched = swept.detail.partition(" ")
            plan = (await self._batches.read(batch, engine.config)).get(key)
            if plan and (touched or len(hints) > 1):
                plan = replace(plan, changes=())  # its memory still tells a direct read where to look
        await Reconciliation(engine, kind, trigger, loaded).run(plan, swept.event_id if swept else "")

    async def _route(self, kind: Kind, hints: list[Hint]) -> list[Hint]:
        """Forwards hints that are about other keys, and returns those about their own."""
        newest = {hint.detail: hint for hint in sorted(hints, key=lambda hint: hint.at)}
        own, forwarded = [], []
        for hint, keys in zip(
            newest.values(), await each(self._keys(kind, hint) for hint in newest.values()), strict=True
        ):
            own += [hint] if hint.key in keys else []
            forwarded += [hint._replace(key=key, detail="") for key in keys if key != hint.key]
        await self._engine.forward(forwarded)
        return own

    async def _keys(self, kind: Kind, hint: Hint) -> Sequence[str]:
        try:
            return await kind.route(hint)
        except (Retry, Blocked) as error:
            log.warning("hint not routed", extra={"key": hint.key, "error": str(error)})
            now = self._engine.clock.now()
            # Beyond that, or where a retry cannot help, the next sweep covers it.
            if isinstance(error, Retry) and now - hint.at < _ROUTE_GIVE_UP:
                await self._engine.records.dues.add(now + (error.after or _ROUTE_RETRY), hint)
            return ()
