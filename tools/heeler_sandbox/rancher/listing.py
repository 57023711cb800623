"""Lists. Like etcd, it serves every page of one list from the moment of the first, for a while."""

import asyncio
import secrets
from typing import NamedTuple

import orjson

from heeler_sandbox.rancher import selectors
from heeler_sandbox.rancher.errors import ApiError, bad_request
from heeler_sandbox.rancher.kinds import Json
from heeler_sandbox.rancher.store import labels_of
from heeler_sandbox.rancher.world import World
from heeler_sandbox.traffic import Traffic

COMPACTION_SECONDS = 300
SECONDS_PER_OBJECT = 20e-6  # with latency on, for each object scanned, matching or not
_MOST_SNAPSHOTS = 256


class _Snapshot(NamedTuple):
    collection: tuple[str, str]
    objects: list[bytes]
    revision: int
    taken: float


class Lists:
    def __init__(self, world: World, traffic: Traffic) -> None:
        self._world = world
        self._traffic = traffic
        self._snapshots: dict[str, _Snapshot] = {}

    def compact(self) -> None:
        """Expires every continue token now."""
        self._snapshots.clear()

    async def page(
        self, resource: str, namespace: str, selector: selectors.Selector, limit: int = 0, cursor: str = ""
    ) -> tuple[list[bytes], Json]:
        """The matching objects, and the list's metadata."""
        name, snapshot, start = self._resume((resource, namespace), cursor)
        objects, fragment, end = snapshot.objects, selectors.fragment(selector), start
        found: list[bytes] = []
        while end < len(objects) and (not limit or len(found) < limit):
            batch = objects[end : end + (limit - len(found) if limit else len(objects))]
            end += len(batch)
            if selector:
                batch = [raw for raw in batch if fragment in raw]
                batch = [raw for raw in batch if selectors.matches(selector, labels_of(orjson.loads(raw)))]
            found += batch
        if self._traffic.latency:
            await asyncio.sleep((end - start) * SECONDS_PER_OBJECT)
        if end < len(objects):
            self._snapshots[name] = snapshot
        following = f"{name}.{end}" if end < len(objects) else ""
        return found, {"continue": following, "resourceVersion": str(snapshot.revision)}

    def _resume(self, collection: tuple[str, str], cursor: str) -> tuple[str, _Snapshot, int]:
        store, now = self._world.store, self._world.now()
        recent = list(self._snapshots.items())[-_MOST_SNAPSHOTS:]
        self._snapshots = {name: kept for name, kept in recent if now - kept.taken < COMPACTION_SECONDS}
        if not cursor:
            return (
                secrets.token_hex(8),
                _Snapshot(collection, store.snapshot(*collection), store.revision, now),
                0,
            )
        name, _, position = cursor.partition(".")
        snapshot = self._snapshots.get(name)
        if not position.isdecimal() or len(position) > 9 or (snapshot and snapshot.collection != collection):
            raise bad_request("invalid continue token")
        if snapshot is None:
            message = "The provided continue parameter is too old to display a consistent list result."
            raise ApiError(410, "Expired", message)
        return name, snapshot, int(position)
