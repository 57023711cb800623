"""Okta's policies as a kind of the engine."""

from collections.abc import Iterable, Mapping, Sequence

from heeler.concurrency import each, together
from heeler.engine.kind import Pages
from heeler.engine.plan import Change, Plan
from heeler.engine.ports import Json
from heeler.errors import Blocked, NotFound, Retry, Stale
from heeler.hint import Hint
from heeler.kinds.context import Context
from heeler.kinds.policies import planner, routing
from heeler.kinds.policies.adoption import is_editable
from heeler.kinds.policies.baselines import exemption_pin, exemptions
from heeler.kinds.policies.changes import AWAIT_APP
from heeler.kinds.policies.families import APP_SIGN_ON
from heeler.kinds.policies.names import APP, GROUP
from heeler.kinds.policies.observation import App, Observed, Scope
from heeler.kinds.policies.reading import Reader, names_in
from heeler.kinds.policies.scopes import PREFIX, Scopes
from heeler.kinds.policies.sources import FEW, Source, SweepSource
from heeler.okta.client import path

_UNDECLARED_UNDER = "undeclared"  # the config version under which the key's policy was found undeclared
_APP_WAIT = 15


class PoliciesKind:
    name = "policies"
    prefixes: tuple[str, ...] = (
        PREFIX,
        routing.POLICY,
        routing.APP_POLICY,
        routing.AUTHENTICATORS,
        routing.ZONES,
    )

    def __init__(self, context: Context) -> None:
        self._context = context
        self._scopes = Scopes(context.config)
        self._router = routing.Router(self._scopes)

    async def route(self, hint: Hint) -> Sequence[str]:
        return await self._router.route(hint, Source(self._context.okta))

    async def observe(self, key: str, memory: Json) -> Observed | None:
        scope, source, memory = self._scopes.get(key), Source(self._context.okta), _usable(memory)
        if scope is None:
            return None
        if scope.undeclared:
            return await self._observe_undeclared(source, scope, memory)
        return await self._observe(source, scope, memory)

    def plan(self, key: str, observed: Observed | None, now: float) -> Plan:
        return planner.plan(observed) if observed else Plan(key=key)

    async def write(self, key: str, change: Change) -> Json | None:
        okta, request = self._context.okta, change.args
        if change.action == AWAIT_APP:
            app = await okta.find(path("apps", request["app"]))
            if app and App.read(app).policy == request["policy"]:
                raise Retry("its rules may change only once that app has left", after=_APP_WAIT)
            return None
        try:
            reply = await okta.write(
                request["method"], request["path"], request.get("body"), params=request.get("params")
            )
        except NotFound as error:
            raise Stale(str(error)) from error
        return {request["pin"]: reply["id"]} if "pin" in request and reply else None

    async def survey(self, pages: Pages, memories: Mapping[str, Json]) -> Iterable[tuple[str, Observed]]:
        scopes = self._scopes
        groups = {
            name for scope in scopes.declared.values() for name in names_in(scope) if name.type == GROUP
        }
        source = SweepSource(self._context.okta, pages, {APP, GROUP} if len(groups) > FEW else {APP})

        async def look(scope: Scope, pins: Json | None = None) -> Observed:
            memory = _usable(memories.get(scope.key, {}))
            try:
                return await self._observe(source, scope, memory, pins)
            except Blocked as error:
                return Observed(scope, memory, failure=str(error))

        found = await each(map(look, scopes.declared.values()))
        if scopes.has_sign_on_baselines:
            listed = list(filter(is_editable, await source.policies(APP_SIGN_ON)))
            taken = {id for observed in found for id in self._claims(observed, listed)}
            others = [scopes.undeclared(policy["id"]) for policy in listed if policy["id"] not in taken]
            found += await each(
                look(scope, self._pins(scope, listed, memories.get(scope.key, {}))) for scope in others
            )
        return [(observed.scope.key, observed) for observed in found]

    def _claims(self, observed: Observed, listed: Sequence[Json]) -> Iterable[str]:
        """The policies that no baseline may touch: an entry's own, or those it may turn out to mean."""
        if observed.scope.family.per_app and (observed.failure or observed.unadoptable):
            return (policy["id"] for policy in routing.named_by_entry(observed.scope, listed))
        return observed.adopted.values()

    async def _observe(
        self, source: Source, scope: Scope, memory: Json, pins: Json | None = None
    ) -> Observed:
        router = self._router
        observed = await Reader(source, self._context.config.protect, router.known).observe(
            scope, memory, pins
        )
        router.owners.update(dict.fromkeys(observed.adopted.values(), scope.key))
        vacated = {router.owners.get(app.policy, scope.key) for app in observed.apps.values()} - {scope.key}
        observed.vacated = tuple(sorted(vacated))
        return observed

    async def _observe_undeclared(self, source: Source, scope: Scope, memory: Json) -> Observed | None:
        id = scope.undeclared
        policy, rules, _ = await together(
            source.policy(APP_SIGN_ON, id), source.rules(id), source.apps_on(id)
        )
        if not policy or rules is None or not is_editable(policy):
            return None
        settled = memory.get(_UNDECLARED_UNDER) == self._context.config.version
        exempt = {name for baseline in scope.baselines for name in baseline.entry.exempt}
        if settled and policy["name"] not in exempt:
            pins = (_UNDECLARED_UNDER, *map(exemption_pin, exempt))
            return await self._observe(
                source, scope, memory, {pin: memory[pin] for pin in pins if pin in memory}
            )
        listed = await source.policies(APP_SIGN_ON)
        if not settled and self._may_be_declared(id, rules, listed):
            return None
        return await self._observe(source, scope, memory, self._pins(scope, listed, memory))

    def _may_be_declared(self, id: str, rules: Sequence[Json], listed: Sequence[Json]) -> bool:
        """Also if it has the rules of an entry whose policy is missing: a rename, which a sweep decides."""
        names = {rule["name"] for rule in rules}
        return id in self._router.declared_ids(listed) or any(
            (declared := scope.policies[0].entry.rules)
            and names >= {rule.name for rule in declared}
            and not any(routing.named_by_entry(scope, listed))
            for scope in self._scopes.sign_on
        )

    def _pins(self, scope: Scope, listed: Sequence[Json], memory: Json) -> Json:
        return exemptions(scope.baselines, listed, _usable(memory)) | {
            _UNDECLARED_UNDER: self._context.config.version
        }


def _usable(memory: Json) -> Json:
    return memory if memory.get("format") == planner.MEMORY_FORMAT else {}
