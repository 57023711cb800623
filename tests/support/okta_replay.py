"""Replays one scenario of recorded Okta traffic against a new simulator, over HTTP."""

import json
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer
from yarl import URL

from heeler_sandbox.okta import OktaSimulator
from heeler_sandbox.traffic import Traffic
from tests.support.okta_replay_compare import Ids, as_recorded, differences, in_our_id_order
from tests.support.okta_replay_scenario import Scenario, pair_built_ins
from tests.support.okta_replay_seed import Seeder

OKTA_HOST = re.compile(r"https://(okta\.example\.com|[\w.-]+\.oktacdn\.com)")
APPS = re.compile(r"/api/v1/apps(/\w+)?(\?|$)")
USER_LIST = re.compile(r"/api/v1/(groups/\w+/)?users(\?|$)")


@dataclass(frozen=True)
class Outcome:
    where: str
    same_status: bool
    difference: str  # empty if the status and the whole body match

    @property
    def only_extra_fields(self):
        return all(part.endswith(" is extra") for part in self.difference.split("; "))

    def __str__(self):
        return f"{self.where}: {self.difference[:200]}"


@asynccontextmanager
async def _hook_endpoint():
    async def verify(request):
        return web.json_response({"verification": request.headers.get("X-Okta-Verification-Challenge")})

    app = web.Application()
    app.router.add_route("*", "/{anything:.*}", verify)
    async with TestServer(app, host="127.0.0.1") as server:
        yield str(server.make_url("/"))


def _load(path, okta_url, hook_url):
    """Points Okta's host at the simulator, and event hooks at an endpoint on loopback."""
    lines = OKTA_HOST.sub(okta_url, path.read_text(encoding="utf-8")).splitlines()
    return [
        json.loads(line.replace('"https://', f'"{hook_url}') if "/api/v1/eventHooks" in line else line)
        for line in lines
    ]


async def _compare(session, url, exchange, ids):
    path, status, recorded = exchange["path"], exchange["status"], exchange["response"]
    if status == 423 or status >= 500:
        # Counted as a mismatch, but not sent: it had no effect on Okta, and its retry follows.
        return False, f"Okta failed with a passing {status}"
    target = URL(url + ids.translate(path), encoded=True)
    async with session.request(exchange["method"], target, json=ids.translate(exchange["request"])) as reply:
        ours = await reply.json(content_type=None)
    if reply.status != status:
        return False, f"status {reply.status}, not {status}: {json.dumps(ours)}"
    if status == 200 and APPS.match(path):
        ours = as_recorded(ours, recorded)
    if isinstance(recorded, list) and USER_LIST.match(path):
        recorded = in_our_id_order(recorded, ids)
    return True, "; ".join(differences(recorded, ours, ids))


async def replay(path, *, seeded):
    """The outcome of each exchange. The clock moves one second for each."""
    outcomes, ids = [], Ids()
    sim = OktaSimulator(Traffic(), lambda: 1_800_000_000 + len(outcomes))
    await sim.start()
    headers = {"Authorization": f"SSWS {sim.admin_token}"}
    try:
        async with _hook_endpoint() as hook_url, aiohttp.ClientSession(headers=headers) as session:
            exchanges = _load(path, sim.url, hook_url)
            if seeded:
                Seeder(sim, Scenario(exchanges), ids).seed()
            else:
                pair_built_ins(sim.org, Scenario(exchanges), ids)
            for line, exchange in enumerate(exchanges, 1):
                request = f"{exchange['method']} {exchange['path'].removeprefix('/api/v1')[:70]}"
                result = await _compare(session, sim.url, exchange, ids)
                outcomes.append(Outcome(f"{path.stem}:{line} {request}", *result))
    finally:
        await sim.stop()
    return outcomes
