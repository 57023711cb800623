"""What happens to a request on its way to a simulator: it is counted, delayed or made to fail."""

import asyncio
import random
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Literal

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
Service = Literal["okta", "rancher"]

LATENCY = {("okta", "reads"): 0.25, ("okta", "writes"): 0.35, ("rancher", "reads"): 0.02}
LATENCY["rancher", "writes"] = LATENCY["rancher", "reads"]


class Fault(BaseModel):
    """Spoils matching requests made with the product's credentials."""

    model_config = ConfigDict(extra="forbid")

    service: Service
    method: re.Pattern[str] = re.compile("")
    path: re.Pattern[str] = re.compile("")  # searched for in the path and query
    skip: int = Field(0, ge=0)  # matching requests to let through first
    times: int | None = Field(None, ge=0)  # None: until the faults are cleared
    chance: float = Field(1.0, ge=0, le=1)

    delay: float = Field(0, ge=0, le=300)
    status: int | None = Field(None, ge=400, le=599)  # answered in place of the simulator
    lose_reply: bool = False  # the request takes effect, then the connection drops
    empty_list: bool = False  # a list answers 200 with nothing in it


class Faults(BaseModel):
    model_config = ConfigDict(extra="forbid")

    drop_hooks: bool = False
    page_size: int | None = Field(None, ge=1)  # cuts every page short
    rules: list[Fault] = []


class Traffic:
    """Shared by both simulators, each of which passes the product's requests through `serve`."""

    def __init__(self, *, latency: bool = False, seed: int = 0) -> None:
        self.latency = latency
        self.faults = Faults()
        self.counts: Counter[tuple[str, str]] = Counter()
        self.log: list[tuple[str, str, str]] | None = None  # (service, method, path), once set to a list
        self._random = random.Random(seed)

    def requests(self) -> dict[str, dict[str, int]]:
        return {
            service: {sort: self.counts[service, sort] for sort in ("reads", "writes")}
            for service in ("okta", "rancher")
        }

    async def serve(
        self,
        service: Service,
        request: web.Request,
        handler: Handler,
        error: Callable[[int], web.StreamResponse],
        empty_list: Callable[[], web.StreamResponse],
    ) -> web.StreamResponse:
        sort = "reads" if request.method in ("GET", "HEAD") else "writes"
        self.counts[service, sort] += 1
        if self.log is not None:
            self.log.append((service, request.method, request.path_qs))
        fault = self._fault_for(service, request)
        delay = (LATENCY[service, sort] if self.latency else 0) + (fault.delay if fault else 0)
        if delay:
            await asyncio.sleep(delay)
        if fault and fault.status:
            return error(fault.status)
        if fault and fault.empty_list:
            return empty_list()
        response = await handler(request)
        if fault and fault.lose_reply and request.transport:
            request.transport.abort()
        return response

    def _fault_for(self, service: Service, request: web.Request) -> Fault | None:
        for fault in self.faults.rules:
            if fault.service != service or fault.times == 0:
                continue
            if not (fault.method.search(request.method) and fault.path.search(request.path_qs)):
                continue
            if fault.skip:
                fault.skip -= 1
            elif self._random.random() < fault.chance:
                if fault.times is not None:
                    fault.times -= 1
                return fault
        return None
