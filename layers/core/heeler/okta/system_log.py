"""Polls Okta's System Log. A query with no end, in ascending order, misses no event."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import quote

from heeler.clock import to_iso
from heeler.errors import CursorExpired, Retry
from heeler.okta.client import Json, OktaClient, quote_value

PAGE_SIZE = 1000
_RETENTION = 90 * 86_400
# Servers commonly refuse a request line over 8 KiB, and the next link adds its own cursor to the filter.
_MAX_FILTER = 7000


async def read_events(
    client: OktaClient, event_types: Iterable[str], cursor: str | None, since: float
) -> tuple[list[Json], str]:
    """One page of events, and the cursor after it. An empty page is the end of the log, for now.

    Starts at `since` when there is no cursor, when it was made for other event types, or if Okta refuses it.
    """
    expression = " or ".join(f"eventType eq {quote_value(name)}" for name in sorted(set(event_types)))
    if not 0 < len(quote(expression)) <= _MAX_FILTER:
        raise ValueError("one System Log query takes from one to about a hundred event types")
    mark = hashlib.sha256(expression.encode()).hexdigest()[:12] + " "
    if cursor and cursor.startswith(mark):
        with suppress(CursorExpired):
            events, link = await client.page("/logs", cursor=cursor.removeprefix(mark))
            return events, mark + link if link else cursor
    query = {
        "since": to_iso(max(since, client.clock.now() - _RETENTION)),
        "sortOrder": "ASCENDING",
        "limit": PAGE_SIZE,
        "filter": expression,
    }
    events, link = await client.page("/logs", query)
    if not link:
        raise Retry("Okta's System Log gave no link to resume from")
    return events, mark + link
