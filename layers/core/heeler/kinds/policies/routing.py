"""Finds the keys that a hint from Okta is about. Receivers have no config, so hints name only Okta's ids."""

from collections.abc import Iterable, Sequence

from heeler.concurrency import together
from heeler.engine.ports import Json
from heeler.hint import Hint
from heeler.kinds.policies.adoption import is_editable
from heeler.kinds.policies.authenticators import depends_on_authenticators
from heeler.kinds.policies.families import APP_SIGN_ON, BY_TYPE
from heeler.kinds.policies.names import APP, ZONE, Reference
from heeler.kinds.policies.observation import App, Scope
from heeler.kinds.policies.reading import names_in
from heeler.kinds.policies.scopes import Scopes
from heeler.kinds.policies.sources import Source
from heeler.okta.client import path

POLICY, APP_POLICY, AUTHENTICATORS, ZONES = (
    "okta-policy",
    "okta-app-policy",
    "okta-authenticators",
    "okta-zones",
)


class Router:
    """What this process has observed spares most reads. Without it, the names decide."""

    def __init__(self, scopes: Scopes) -> None:
        self._scopes = scopes
        self.owners: dict[str, str] = {}  # keys by the id of a declared policy
        self.known: dict[Reference, str] = {}

    async def route(self, hint: Hint, source: Source) -> Sequence[str]:
        prefix, _, id = hint.key.partition("/")
        declared = self._scopes.declared.values()
        if prefix == POLICY:
            return await self._policy(id, hint.detail, source)
        if prefix == APP_POLICY:
            return await self._app(id, source) if id and self._watches_sign_on else []
        if prefix == AUTHENTICATORS:
            return [
                scope.key
                for scope in declared
                if any(depends_on_authenticators(one.entry) for one in scope.policies)
            ]
        if prefix == ZONES:
            return [scope.key for scope in declared if any(name.type == ZONE for name in names_in(scope))]
        return [hint.key]

    @property
    def _watches_sign_on(self) -> bool:
        return bool(self._scopes.sign_on) or self._scopes.has_sign_on_baselines

    async def _policy(self, id: str, type: str, source: Source) -> list[str]:
        if id in self.owners:
            return [self.owners[id]]
        family = BY_TYPE.get(type)
        if id and not family:
            policy, _ = await together(source.find(path("policies", id)), self._sign_on_policies(source))
            if policy and not (family := BY_TYPE.get(policy.get("type"))):
                return []
        keys = [scope.key for scope in self._scopes.families.values() if family in (None, scope.family)]
        if family in (None, APP_SIGN_ON):
            keys += self._sign_on(id, await self._sign_on_policies(source))
        return keys

    async def _sign_on_policies(self, source: Source) -> Sequence[Json]:
        policies = await source.policies(APP_SIGN_ON) if self._watches_sign_on else ()
        return list(filter(is_editable, policies))

    def _sign_on(self, id: str, policies: Sequence[Json]) -> list[str]:
        """The entries that name the policy, and any whose policy is missing: renamed, perhaps, or deleted."""
        hinted = [policy for policy in policies if id in ("", policy["id"])]
        keys = [
            scope.key
            for scope in self._scopes.sign_on
            if any(named_by_entry(scope, hinted)) or not any(named_by_entry(scope, policies))
        ]
        if self._scopes.has_sign_on_baselines:
            theirs = self.declared_ids(policies)
            keys += [
                self._scopes.undeclared(policy["id"]).key for policy in hinted if policy["id"] not in theirs
            ]
        return keys

    def declared_ids(self, policies: Sequence[Json]) -> set[str]:
        """The policies that look declared, without the entries' pins. Of two namesakes it is the older."""
        by_age = sorted(policies, key=lambda policy: policy.get("created", ""))
        first = (next(iter(named_by_entry(scope, by_age)), None) for scope in self._scopes.sign_on)
        return {policy["id"] for policy in first if policy} | self.owners.keys()

    async def _app(self, id: str, source: Source) -> list[str]:
        def listing(*words: str) -> list[str]:
            return [
                scope.key
                for scope in self._scopes.sign_on
                for name in scope.policies[0].entry.apps or ()
                if name.casefold() in words or self.known.get(Reference(APP, name)) == id
            ]

        if keys := listing(id.casefold()):
            return keys
        if not (record := await source.by_id(APP, id)):
            return []
        app = App(*record)
        # An undeclared app still changes which apps its policy governs.
        return listing(app.label.casefold()) or (
            await self._policy(app.policy, APP_SIGN_ON.policy_type, source) if app.policy else []
        )


def named_by_entry(scope: Scope, policies: Iterable[Json]) -> Iterable[Json]:
    entry = scope.policies[0].entry
    if entry.id:
        return (policy for policy in policies if policy["id"] == entry.id)
    if entry.default:
        return (policy for policy in policies if policy.get("system"))
    return (policy for policy in policies if policy["name"] == entry.name)
