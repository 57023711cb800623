"""Okta's limits on requests per minute and on requests in flight."""

import math
from collections import Counter
from collections.abc import Callable

WINDOW = 60
# The lower of the Enterprise and Workforce figures, halved: one credential may use half of a bucket.
PER_MINUTE = {
    "/apps": 50,
    "/apps/{id}": 250,
    "/groups": 250,
    "/groups/{id}": 300,
    "/users": 300,
    "GET /users/{id}": 500,
    "/users/{id}": 300,
    "/logs": 25,
    "other": 300,
}


def bucket_for(method: str, path: str) -> str:
    match path.removeprefix("/api/v1/").split("/"):
        case ["users", _] if method == "GET":
            return "GET /users/{id}"
        case ["apps" | "groups" | "users" as area, key] if key != "rules":
            return f"/{area}/{{id}}"
        case ["apps" as area, *_] | ["groups" | "users" | "logs" as area]:
            return f"/{area}"
    return "other"


def limit_headers(limit: int, remaining: int, reset: float) -> dict[str, str]:
    values = {"Limit": limit, "Remaining": remaining, "Reset": math.ceil(reset)}
    return {f"X-Rate-Limit-{name}": str(value) for name, value in values.items()}


class RateLimits:
    def __init__(self, now: Callable[[], float], *, enabled: bool) -> None:
        self.enabled = enabled
        self.per_minute = dict(PER_MINUTE)
        self.concurrency = 75
        self.in_flight = 0
        self.refused = 0
        self._now = now
        self._reset: dict[str, int] = {}
        self._used: Counter[str] = Counter()

    def admit(self, method: str, path: str) -> tuple[bool, dict[str, str]]:
        """Whether a request that has just arrived may go on, and the headers for its reply."""
        if not self.enabled:
            return True, {}
        now, bucket = self._now(), bucket_for(method, path)
        if self.in_flight >= self.concurrency:
            self.refused += 1
            return False, limit_headers(0, 0, now + 1)
        if now >= self._reset.get(bucket, 0):
            self._reset[bucket], self._used[bucket] = math.ceil(now + WINDOW), 0
        self._used[bucket] += 1
        left = self.per_minute[bucket] - self._used[bucket]
        self.refused += left < 0
        return left >= 0, limit_headers(self.per_minute[bucket], max(left, 0), self._reset[bucket])
