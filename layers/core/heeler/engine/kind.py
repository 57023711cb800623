"""What a kind supplies to inherit retries, guards, status, the journal, plan output and the CLI."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from heeler.engine.plan import Change, Plan
from heeler.engine.ports import Json
from heeler.hint import Hint


class Page(NamedTuple):
    records: list[Any]  # compact, and plain JSON: tuples come back as lists
    cursor: str | None  # None after the last page


class Pages(Protocol):
    async def read(self, name: str, fetch: Callable[[str | None], Awaitable[Page]]) -> list[Any]:
        """Every record of one list, or an exception: never a part.

        Pages are checkpointed under `name`. A sweep that ran out of time calls `survey` again from the
        top, and pages that it already has cost no request. Reading one name twice reads it once.
        """


class Kind(Protocol):
    """One family of keys, under one version of the config.

    Any method but `plan` may raise `Retry` or `Blocked`. Only `write` changes Okta or Rancher.
    """

    name: str  # names its part of a sweep
    prefixes: tuple[str, ...]  # its keys are `<prefix>` or `<prefix>/...`

    async def route(self, hint: Hint) -> Sequence[str]:
        """The keys that the hint is about: its own, none, or others, which get it through the queue."""

    async def observe(self, key: str, memory: Json) -> Any:
        """Reads the key's live state afresh. `memory` is its last plan's, or empty."""

    def plan(self, key: str, observed: Any, now: float) -> Plan:
        """Pure: the same observation always gives the same plan."""

    async def write(self, key: str, change: Change) -> Json | None:
        """Makes one change, once: after a lost reply the engine observes again before it retries.

        What it returns, such as a new id, is merged into the key's memory.
        """

    async def survey(self, pages: Pages, memories: Mapping[str, Json]) -> Iterable[tuple[str, Any]]:
        """Observes all its keys in bulk. `memories` has those with a record; any left out is forgotten."""


class Feed(Protocol):
    """A log of changes, for what hooks lose or never send."""

    async def read(self, cursor: str | None, since: float) -> tuple[list[Hint] | None, str]:
        """The next hints and the cursor after them, from `since` if there is no usable cursor.

        None in place of the hints means that the feed is read to its end.
        """
