"""Two ways to read Okta: directly, for one key, and in whole lists, for a sweep. Nothing is read twice."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from heeler.concurrency import each
from heeler.config.policies import dig
from heeler.engine.kind import Page, Pages
from heeler.engine.ports import Json
from heeler.errors import Forbidden, NotFound, Retry
from heeler.kinds.policies.documents import encode, without
from heeler.kinds.policies.families import APP_SIGN_ON, Family
from heeler.kinds.policies.names import APP, GROUP, USER, USER_TYPE, ZONE, Reference
from heeler.kinds.policies.observation import App
from heeler.okta.client import OktaClient, path, quote_value

FEW = 8  # beyond this many reads by id, one list is cheaper
_ID = re.compile(r"[0-9A-Za-z]{20}")


class Catalogue(NamedTuple):
    """How one type of named thing is read. Records are lists that start with the id and the name."""

    path: str
    record: Callable[[Json], Sequence[Any]]
    page: int | None = None
    searchable: bool = False


def _named(*name: str) -> Callable[[Json], Sequence[Any]]:
    return lambda thing: [thing["id"], dig(thing, *name) or thing["id"]]


_CATALOGUES = {
    GROUP: Catalogue("/groups", _named("profile", "name"), 1000, searchable=True),
    APP: Catalogue("/apps", lambda app: list(App.read(app)), 200, searchable=True),
    USER: Catalogue("/users", _named("profile", "login")),
    ZONE: Catalogue("/zones", _named("name")),
    USER_TYPE: Catalogue("/meta/types/user", _named("name")),
}


def _bare(thing: Json) -> Json:
    return without(thing, "_links")


class _ReadOnce:
    """Pages without checkpoints. Unlike a sweep's, they do not wait out a rate limit."""

    def __init__(self) -> None:
        self._lists: dict[str, list[Any]] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    async def read(self, name: str, fetch: Callable[[str | None], Awaitable[Page]]) -> list[Any]:
        async with self._locks.setdefault(name, asyncio.Lock()):
            if name not in self._lists:
                records, cursor = await fetch(None)
                while cursor:
                    more, cursor = await fetch(cursor)
                    records += more
                self._lists[name] = records
            return self._lists[name]


class Source:
    """`listed` names the types whose whole list is read, in place of one read for each name."""

    def __init__(self, okta: OktaClient, pages: Pages | None = None, listed: Collection[str] = ()) -> None:
        self._okta = okta
        self._pages = pages or _ReadOnce()
        self._listed = {ZONE, USER_TYPE, *listed}
        self._indexes: dict[str, dict[str, list[Sequence[Any]]]] = {}

    async def list(
        self, at: str, params: Json | None = None, record: Callable[[Json], Any] = _bare
    ) -> Sequence[Any]:
        async def fetch(cursor: str | None) -> Page:
            things, following = await self._okta.page(at, params, cursor)
            return Page([record(thing) for thing in things], following)

        return await self._pages.read(f"{at} {encode(params).decode()}", fetch)

    async def find(self, at: str, record: Callable[[Json], Any] = _bare, purpose: str = "") -> Any:
        """`purpose` keeps apart two readings of one thing that keep different fields."""

        async def fetch(_: str | None) -> Page:
            found = await self._okta.find(at)
            return Page([record(found)] if found else [], None)

        return next(iter(await self._pages.read(f"{at} {purpose}", fetch)), None)

    async def policies(self, family: Family) -> Sequence[Json]:
        if not (policies := await self.list("/policies", {"type": family.policy_type})):
            raise Retry(f"Okta listed no {family.kind} policies, though an org always has a default one")
        return policies

    async def policy(self, id: str) -> Json | None:
        """An app sign-on policy."""
        found = await self.find(path("policies", id))
        return found if dig(found, "type") == APP_SIGN_ON.policy_type else None

    async def policies_named(self, name: str) -> Sequence[Json]:
        """At least the app sign-on policies with this name."""
        return await self.list("/policies", {"type": APP_SIGN_ON.policy_type, "q": name})

    async def rules(self, policy_id: str) -> Sequence[Json] | None:
        """None if the policy is gone."""
        try:
            return await self.list(path("policies", policy_id, "rules"))
        except NotFound:
            return None

    async def apps_on(self, policy_id: str) -> frozenset[str]:
        def app_id(mapping: Json) -> str:
            return str(dig(mapping, "_links", "application", "href") or "").rpartition("/")[2]

        try:
            return frozenset(
                filter(None, await self.list(path("policies", policy_id, "mappings"), None, app_id))
            )
        except NotFound:
            return frozenset()

    async def apps(self, ids: Collection[str]) -> Sequence[App]:
        """Those that Heeler may see."""
        if len(ids) > FEW:
            self._listed.add(APP)
        try:
            return [App(*app) for app in await each(self.by_id(APP, id) for id in sorted(ids)) if app]
        except Forbidden:
            return []

    async def built_in_app(self, name: str) -> App | None:
        catalogue = _CATALOGUES[APP]
        try:
            apps = await self.list(catalogue.path, {"filter": f'name eq "{name}"'}, catalogue.record)
        except Forbidden:
            return None
        return next((App(*app) for app in apps if App(*app).name == name), None)

    async def everything(self, type: str) -> Sequence[Sequence[Any]]:
        catalogue = _CATALOGUES[type]
        return await self.list(catalogue.path, {"limit": catalogue.page}, catalogue.record)

    async def by_id(self, type: str, id: str) -> Sequence[Any] | None:
        catalogue = _CATALOGUES[type]
        if type in self._listed:
            return next(
                (record for record in (await self._index(type)).get(id.casefold(), ()) if record[0] == id),
                None,
            )
        record: Sequence[Any] | None = await self.find(catalogue.path + path(id), catalogue.record)
        return record

    async def by_name(self, reference: Reference) -> Sequence[Sequence[Any]]:
        """The things with this name or id. Letter case counts only if that tells them apart."""
        type, name = reference
        catalogue = _CATALOGUES[type]
        if type in self._listed:
            near: Sequence[Sequence[Any]] = (await self._index(type)).get(name.casefold(), [])
        elif catalogue.searchable:
            near = await self.list(catalogue.path, {"q": name, "limit": catalogue.page}, catalogue.record)
        elif "/" in name:  # a login that Okta does not take in a path
            query = {"search": f"profile.login eq {quote_value(name)}"}
            near = await self.list(catalogue.path, query, catalogue.record)
        else:
            near = [found] if (found := await self.by_id(type, name)) else []
        alike = [record for record in near if Reference(type, record[1]).folded == reference.folded]
        matches = [record for record in alike if record[1] == name] or alike
        if not matches and _ID.fullmatch(name) and (found := await self.by_id(type, name)):
            return [found] if found[0] == name else []
        return matches

    async def _index(self, type: str) -> Mapping[str, Sequence[Sequence[Any]]]:
        records = await self.everything(type)
        if type not in self._indexes:
            index = self._indexes[type] = {}
            for record in records:
                for word in {record[0].casefold(), record[1].casefold()}:
                    index.setdefault(word, []).append(record)
        return self._indexes[type]


class SweepSource(Source):
    """Answers questions about single policies and apps from the whole lists."""

    _by_policy: dict[str, set[str]] | None = None
    _policies: dict[str, list[Json]] | None = None

    async def policy(self, id: str) -> Json | None:
        return next((policy for policy in await self.policies_named(id) if policy["id"] == id), None)

    async def policies_named(self, name: str) -> Sequence[Json]:
        policies = await self.policies(APP_SIGN_ON)
        if self._policies is None:
            self._policies = {}
            for policy in policies:
                for word in {policy["id"], policy["name"]}:
                    self._policies.setdefault(word, []).append(policy)
        return self._policies.get(name, ())

    async def apps_on(self, policy_id: str) -> frozenset[str]:
        try:
            apps = await self.everything(APP)
        except Forbidden:
            return await super().apps_on(policy_id)
        if self._by_policy is None:
            self._by_policy = {}
            for app in map(App._make, apps):
                self._by_policy.setdefault(app.policy, set()).add(app.id)
        return frozenset(self._by_policy.get(policy_id, ()))
