"""Observes one key. Pins let every read start at once, so a repair follows a single round trip."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from heeler.concurrency import each, together
from heeler.config.policies import dig
from heeler.engine.ports import Json
from heeler.errors import Forbidden, Stale
from heeler.kinds.policies import planner
from heeler.kinds.policies.adoption import adopt_policies, policy_pin
from heeler.kinds.policies.authenticators import depends_on_authenticators
from heeler.kinds.policies.baselines import exemptions
from heeler.kinds.policies.conditions import GROUPS, USER_TYPE, USERS
from heeler.kinds.policies.families import APP_SIGN_ON, MFA_ENROLL, Family
from heeler.kinds.policies.lockout import CONSOLE, DASHBOARD, Admin, Admins
from heeler.kinds.policies.names import APP, Reference, Resolved, named_by
from heeler.kinds.policies.observation import App, Observed, Scope, Unread
from heeler.kinds.policies.sources import Source
from heeler.kinds.policies.state import Item, Items, in_order
from heeler.okta.client import path

_FAMILY_PIN = "family"  # the ids of its policies at the last look
_CAN_SIGN_IN = ("ACTIVE", "PASSWORD_EXPIRED", "RECOVERY", "LOCKED_OUT")


def names_in(scope: Scope) -> set[Reference]:
    entries = (
        [declared.entry for declared in scope.policies],
        [declared.entry for declared in scope.baselines],
    )
    return {name for part in entries for entry in part for name in named_by(entry)}


class Reader:
    """`known` holds ids that this process has seen for names. It spares searches, and Okta confirms each."""

    def __init__(self, source: Source, protect: Sequence[str], known: dict[Reference, str]) -> None:
        self._source = source
        self._protect = protect
        self._known = known

    async def observe(self, scope: Scope, memory: Json, pins: Json | None = None) -> Observed:
        observed = Observed(scope, memory, pins=pins or {})
        read_policies = self._app_sign_on if scope.family.per_app else self._family
        await together(read_policies(observed), self._names(observed), self._authenticators(observed))
        here = next((policy.ref for policy in observed.policies), None)
        own = {app.id: app.policy == here for app in observed.apps.values()}
        observed.attached = frozenset(id for id in observed.attached | own.keys() if own.get(id, True))
        while True:
            try:
                planner.plan(observed)
            except Unread as unread:
                if unread.part == "guests":
                    observed.guests = await self._source.apps(observed.attached - own.keys())
                else:
                    observed.admins = await self._admins(observed)
            else:
                return observed

    async def _family(self, observed: Observed) -> None:
        scope, source = observed.scope, self._source
        last_time = observed.memory.get(_FAMILY_PIN, ())
        listed, _ = await together(source.policies(scope.family), each(map(source.rules, last_time)))
        observed.policies = await self.with_rules(listed)
        observed.adopted, observed.unadoptable = adopt_policies(scope, listed, observed.memory)
        observed.pins = exemptions(scope.baselines, listed, observed.memory)
        observed.pins[_FAMILY_PIN] = sorted(policy["id"] for policy in listed)

    async def _app_sign_on(self, observed: Observed) -> None:
        scope, source = observed.scope, self._source
        entry = scope.policies[0].entry if scope.policies else None
        id = (entry.id or observed.memory.get(policy_pin(entry.handle))) if entry else scope.undeclared
        found: Sequence[Json] = ()
        if id:
            policy, _, _ = await together(
                source.policy(APP_SIGN_ON, id), source.rules(id), source.apps_on(id)
            )
            found = [policy] if policy else []
        if entry:
            if entry.default and not any(policy.get("system") for policy in found):
                found = await source.policies(APP_SIGN_ON)
            elif not (found or entry.id):
                found = await source.policies_named(APP_SIGN_ON, entry.name)
            observed.adopted, observed.unadoptable = adopt_policies(scope, found, observed.memory)
            found = [policy for policy in found if policy["id"] in observed.adopted.values()]
        if found:
            observed.policies, observed.attached = await together(
                self.with_rules(found), source.apps_on(found[0]["id"])
            )

    async def with_rules(self, policies: Sequence[Json]) -> Items:
        items = []
        for policy, rules in zip(
            policies, await each(self._source.rules(policy["id"]) for policy in policies), strict=True
        ):
            if rules is None:
                raise Stale(f'the policy "{policy["name"]}" was deleted while Heeler read it')
            items.append(Item.read(policy, rules))
        return in_order(items)

    async def _authenticators(self, observed: Observed) -> None:
        if any(depends_on_authenticators(declared.entry) for declared in observed.scope.policies):
            observed.authenticators = await self._source.list("/authenticators", None, _authenticator)

    async def _names(self, observed: Observed) -> None:
        names = sorted(names_in(observed.scope))
        found = await each(self._resolve(name, observed.memory) for name in names)
        records = {
            name: record for name, record in zip(names, found, strict=True) if not isinstance(record, str)
        }
        problems = {
            name: problem for name, problem in zip(names, found, strict=True) if isinstance(problem, str)
        }
        observed.names = Resolved({name: record[0] for name, record in records.items()}, problems)
        listed = {name for declared in observed.scope.policies for name in declared.entry.apps or ()}
        observed.apps = {
            name: App(*record) for (type, name), record in records.items() if type == APP and name in listed
        }
        self._known.update(observed.names.ids)

    async def _resolve(self, reference: Reference, memory: Json) -> Sequence[Any] | str:
        """The thing's record, or the reason why there is none."""
        type, name = reference
        try:
            if (pin := memory.get(reference.pin)) and (pinned := await self._source.by_id(type, pin)):
                return pinned
            if (
                (id := self._known.get(reference))
                and (seen := await self._source.by_id(type, id))
                and seen[1] == name
            ):
                return seen
            matches = await self._source.by_name(reference)
        except Forbidden as error:
            return f'the {type} "{name}" cannot be looked up: {error}'
        if len(matches) > 1:
            self._known.pop(reference, None)
            ids = ", ".join(record[0] for record in matches)
            return (
                f'{len(matches)} {type}s are named "{name}" ({ids}); give the id of one in place of the name'
            )
        return matches[0] if matches else f'Okta has no {type} "{name}"; create it, or correct the name'

    async def _admins(self, observed: Observed) -> Admins:
        family = observed.scope.family
        logins = [login for login in self._protect if "://" not in login]
        people, enrollment, sign_on = await together(
            each(map(self._admin, logins)),
            self._whole(MFA_ENROLL) if logins and family is not MFA_ENROLL else _nothing(),
            self._sign_on(observed, logins),
        )
        return Admins(list(filter(None, people)), enrollment, sign_on)

    async def _admin(self, login: str) -> Admin | None:
        user = await self._source.find(path("users", login), _person, "as admin")
        if not user or user["status"] not in _CAN_SIGN_IN or login.casefold() not in user["names"]:
            return None
        groups = await self._source.list(path("users", user["id"], "groups"), None, lambda group: group["id"])
        traits = {GROUPS: frozenset(groups), USERS: frozenset([user["id"]])}
        return Admin(login, traits | ({USER_TYPE: frozenset([user["type"]])} if user["type"] else {}))

    async def _whole(self, family: Family) -> Items:
        return await self.with_rules(await self._source.policies(family))

    async def _sign_on(self, observed: Observed, logins: Sequence[str]) -> Mapping[str, Items]:
        apps: Iterable[App | None] = observed.apps.values()
        if observed.scope.family is MFA_ENROLL and logins:
            apps = [await self._source.built_in_app(CONSOLE)]
        needed = {
            app.name: app.policy for app in apps if app and app.policy and app.name in (CONSOLE, DASHBOARD)
        }
        policies = await each(self._source.policy(APP_SIGN_ON, id) for id in needed.values())
        return {
            name: await self.with_rules([policy])
            for name, policy in zip(needed, policies, strict=True)
            if policy
        }


async def _nothing() -> Items:
    return ()


def _authenticator(authenticator: Json) -> Json:
    """Their settings can hold secrets, and none of it is needed."""
    return {field: authenticator.get(field) for field in ("id", "key", "name", "status")}


def _person(user: Json) -> Json:
    names = [user["id"].casefold(), str(dig(user, "profile", "login")).casefold()]
    return {"id": user["id"], "status": user.get("status"), "type": dig(user, "type", "id"), "names": names}
