"""A server under test: Heeler's client for it, plain HTTP beside that, and a way to leave no trace."""

import asyncio
import json
import secrets
import ssl
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

import aiohttp
from pydantic import SecretStr

from heeler.clock import Clock
from heeler.errors import NotFound
from heeler.rancher.client import API, RancherClient, RancherCredentials

CRTBS = "clusterroletemplatebindings"
RUN_LABEL = "heeler.test/run"
HOLD = "heeler.test/hold"
KINDS = {  # in the order of cleaning up
    CRTBS: "ClusterRoleTemplateBinding",
    "tokens": "Token",
    "userattributes": "UserAttribute",
    "users": "User",
    "projects": "Project",
    "roletemplates": "RoleTemplate",
}


class Answer(NamedTuple):
    status: int
    body: Any  # text unless it is JSON
    headers: Any

    @property
    def outcome(self):
        return self.status, self.body.get("reason") or self.body.get("code")


async def send(url, method, path, body=None, *, token=None, tls=True, headers=None):
    sent = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
    sent |= ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
    data = body if isinstance(body, bytes | None) else json.dumps(body)
    async with aiohttp.request(method, url + path, data=data, headers=sent, ssl=tls) as response:
        text = await response.text()
        is_json = text and response.content_type == "application/json"
        return Answer(response.status, json.loads(text) if is_json else text, response.headers)


async def soon(check, seconds=30):
    """Polls until `check` gives something true, and returns that."""
    async with asyncio.timeout(seconds):
        while not (result := await check()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return result


class Target:
    """All that it makes is labelled with its run, and grants nothing: the role has no rules."""

    def __init__(self, url, token, ca_certs=""):
        self.credentials = RancherCredentials(url, SecretStr(token), ca_certs)
        self.client = RancherClient(self.credentials, Clock())
        self.run = f"heeler-test-{secrets.token_hex(4)}"
        self.ours = {RUN_LABEL: self.run}
        self._tls = ssl.create_default_context(cadata=ca_certs) if ca_certs else True

    async def send(self, method, path, body=None, **headers):
        path = path if path.startswith("/") else f"{API}/{path}"
        token = self.credentials.token.get_secret_value()
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return await send(self.client.url, method, path, body, token=token, tls=self._tls, headers=headers)

    def document(self, resource, name, metadata=None, **fields):
        metadata = metadata or {}
        metadata = metadata | {"name": f"{self.run}-{name}", "labels": metadata.get("labels", {}) | self.ours}
        return {
            "apiVersion": "management.cattle.io/v3",
            "kind": KINDS[resource],
            "metadata": metadata,
        } | fields

    def binding(self, name, metadata=None, **fields):
        subject = {"groupPrincipalName": f"okta_group://{self.run}-{name}"}
        place = {"clusterName": "local", "roleTemplateName": f"{self.run}-role"}
        return self.document(CRTBS, name, metadata, **subject | place | fields)

    async def bind(self, name, metadata=None):
        return await self.client.create(CRTBS, self.binding(name, metadata), "local")

    async def prepare(self):
        role = self.document("roletemplates", "role", context="cluster", displayName=self.run)
        await self.client.create("roletemplates", role)

        async def role_is_known():
            return (
                await self.send("POST", f"namespaces/local/{CRTBS}?dryRun=All", self.binding("x"))
            ).status == 201

        await soon(role_is_known)

    async def release(self, resource, name, namespace=""):
        with suppress(NotFound):
            held = (await self.client.get(resource, name, namespace) or {}).get("metadata", {})
            if HOLD in held.get("finalizers", ()):
                patch = {"metadata": {"finalizers": [other for other in held["finalizers"] if other != HOLD]}}
                await self.client.patch(resource, name, patch, namespace)

    async def clean(self):
        async def nothing_is_left():
            left = [
                (kind, doc["metadata"])
                for kind in KINDS
                for doc in await self.client.list(kind, labels=self.ours)
            ]
            for resource, metadata in left:
                where = resource, metadata["name"], metadata.get("namespace", "")
                await self.release(*where)
                await self.client.delete(*where, uid=metadata["uid"])
            return not left

        await soon(nothing_is_left, 120)


@asynccontextmanager
async def prepared(url, token, ca_certs=""):
    target = Target(url, token, ca_certs)
    try:
        await target.prepare()
        yield target
    finally:
        try:
            await target.clean()
        finally:
            await target.client.close()
