"""An Okta simulator on a manual clock, and clients for it."""

import re
from dataclasses import dataclass
from typing import Any

from aiohttp.test_utils import RawTestServer
from cryptography.hazmat.primitives import serialization
from pydantic import SecretStr
from yarl import URL

from heeler.clock import ManualClock
from heeler.okta.auth import DEFAULT_SCOPES
from heeler.okta.client import OktaClient, OktaCredentials
from heeler_sandbox.okta import OktaSimulator
from heeler_sandbox.traffic import Fault, Traffic


class Rig:
    def __init__(self):
        self.clock = ManualClock()
        self.traffic = Traffic()
        self.traffic.log = []
        self.org = OktaSimulator(self.traffic, self.clock.now)
        self.closers = [self.org.stop]

    def client(self, url=None, *, timeout=20, clock=None, **credentials):
        credentials = OktaCredentials(
            url or self.org.url, **credentials or {"token": SecretStr(self.org.api_token)}
        )
        client = OktaClient(credentials, clock or self.clock, timeout=timeout)
        self.closers.insert(0, client.close)
        return client

    def app_client(self, key, *, granted=DEFAULT_SCOPES, dpop=True, **credentials):
        public = key.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        client_id = self.org.service_app(public, granted, dpop=dpop)
        return self.client(**{"client_id": client_id, "private_key": pem(key)} | credentials)

    async def scripted(self, handler):
        """A server for replies that the simulator never gives. Returns its URL."""
        server = RawTestServer(handler)
        await server.start_server()
        self.closers.append(server.close)
        return str(server.make_url(""))

    def fault(self, **rule):
        self.traffic.faults.rules.append(Fault(service="okta", **rule))

    def limit(self, bucket, per_minute):
        self.org.rate_limits.enabled = True
        self.org.rate_limits.per_minute[bucket] = per_minute

    def sent(self, part=""):
        return sum(part in f"{method} {target}" for _, method, target in self.traffic.log)


def pem(key):
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return SecretStr(key.private_bytes(*form).decode())


@dataclass
class Reply:
    status: int
    body: Any
    headers: Any

    @property
    def error(self):
        return self.status, self.body["errorCode"]

    @property
    def next(self):
        links = (re.fullmatch(r'<(.*)>; rel="next"', line) for line in self.headers.getall("Link", []))
        return next((link[1] for link in links if link), None)


class Api:
    """Plain HTTP to the simulator, so that its tests do not depend on the product's client."""

    def __init__(self, session, url, token):
        self._session, self._url, self._token = session, url, token

    async def send(self, method, target, body=None, **headers):
        url = URL(target, encoded=True) if target.startswith("http") else f"{self._url}/api/v1{target}"
        headers = {"Authorization": f"SSWS {self._token}"} | headers
        async with self._session.request(method, url, json=body, headers=headers) as reply:
            return Reply(reply.status, await reply.json(content_type=None), reply.headers)

    async def __call__(self, method, target, body=None):
        """The body of a call that has to succeed."""
        reply = await self.send(method, target, body)
        assert reply.status < 300, reply.body
        return reply.body
