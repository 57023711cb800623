"""The simulator as its users see it: a server, its credentials, and shortcuts for filling the org."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain

from aiohttp import web

from heeler_sandbox.okta import (
    apps,
    authenticators,
    directory,
    event_hooks,
    events,
    group_rules,
    groups,
    policies,
    policy_mappings,
    policy_rules,
    schemas,
    system_log,
    user_credentials,
    user_lifecycle,
    user_types,
    users,
    zones,
)
from heeler_sandbox.okta.documents import Json
from heeler_sandbox.okta.errors import duplicate, not_found
from heeler_sandbox.okta.gateway import Gateway
from heeler_sandbox.okta.hook_delivery import Deliveries
from heeler_sandbox.okta.new_org import furnish
from heeler_sandbox.okta.org import App, Caller, Org, User
from heeler_sandbox.okta.profiles import attribute
from heeler_sandbox.okta.rate_limits import RateLimits
from heeler_sandbox.traffic import Traffic

AREAS = (
    apps,
    authenticators,
    event_hooks,
    group_rules,
    groups,
    policies,
    policy_mappings,
    policy_rules,
    schemas,
    system_log,
    user_credentials,
    user_lifecycle,
    user_types,
    users,
    zones,
)
ADMIN_LOGIN = "admin@example.com"
SERVICE_LOGIN = "heeler-service@example.com"  # owns the product's API token


@dataclass(frozen=True)
class SignIn:
    """What Okta tells an app about the person who signed in."""

    id: str
    login: str
    profile: Json
    group_names: list[str]


class OktaSimulator:
    """The `add_` and `assign_` methods fill the org at once, with no validation, events, lag or emails."""

    def __init__(self, traffic: Traffic, now: Callable[[], float], *, rate_limits: bool = False) -> None:
        self.org = Org(now)
        self.quirks = self.org.quirks
        self.features = self.org.features
        self.emails = self.org.emails  # those that Okta would have sent
        self.events = self.org.events
        self.rate_limits = RateLimits(now, enabled=rate_limits)
        self._gateway = Gateway(self.org, traffic, self.rate_limits)
        self._deliveries = Deliveries(self.org, lambda: traffic.faults.drop_hooks)
        self.org.on_event = self._deliveries.offer
        self.oauth = self._gateway.oauth
        furnish(self.org)
        self.admin_token = self._gateway.new_api_token(self._add_admin(ADMIN_LOGIN), product=False)
        self.api_token = self._gateway.new_api_token(self._add_admin(SERVICE_LOGIN), product=True)
        routes = chain.from_iterable(area.routes for area in AREAS)
        self._runner = web.AppRunner(self._gateway.application(routes), access_log=None, shutdown_timeout=0.1)

    @property
    def url(self) -> str:
        return self.org.url

    async def start(self) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.org.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def stop(self) -> None:
        await self._runner.cleanup()
        await self._deliveries.stop()

    async def flush_hooks(self) -> None:
        """Waits until every pending event hook delivery has been attempted."""
        await self._deliveries.flush()

    def service_app(self, public_key: Json | str | bytes, scopes: Iterable[str], dpop: bool = True) -> str:
        """Registers an OAuth service app for a public JWK or PEM, and returns its client id."""
        return self.oauth.register(public_key, scopes, dpop=dpop)

    def deny(self, *scopes: str) -> None:
        """Makes the product's calls fail with 403: `okta.users.read` its reads, `.manage` its writes."""
        self._gateway.denied_scopes.update(scopes)

    def allow(self, *scopes: str) -> None:
        self._gateway.denied_scopes.difference_update(scopes)

    def sign_in(self, login: str, app_label: str) -> SignIn | None:
        """Signs a person in to an app, if their status and assignment allow. Policies are not evaluated."""
        org, user, app = self.org, self.org.user_by_login(login), self._app(app_label)
        if user is None:
            return None
        person = Caller(events.user_target(user))
        if user.status == "PROVISIONED":  # they follow the activation link first
            directory.change_user(org, user, status="ACTIVE", statusChanged=org.timestamp())
        if user.status != "ACTIVE":
            events.emit(org, person, "user.session.start", failure="VERIFICATION_ERROR")
            return None
        user.doc["lastLogin"] = org.timestamp()
        events.emit(org, person, "user.session.start")
        if app.doc["status"] != "ACTIVE" or not directory.is_assigned(app, user):
            target = events.app_target(app)
            events.emit(org, person, "user.authentication.sso", target, failure="User is not assigned")
            return None
        events.emit(
            org, person, "user.authentication.sso", events.app_target(app), events.app_user_target(user)
        )
        names = [org.groups[group_id].doc["profile"]["name"] for group_id in sorted(user.groups)]
        return SignIn(user.id, user.doc["profile"]["login"], dict(user.doc["profile"]), names)

    def add_user(
        self,
        login: str,
        profile: Json | None = None,
        *,
        status: str = "ACTIVE",
        groups: Iterable[str] = (),
        type_id: str | None = None,
        sourced: bool = False,
    ) -> str:
        """Returns the id. `groups` are ids; a `sourced` user's profile is mastered by a directory."""
        if self.org.user_by_login(login):
            raise duplicate("login")
        required = {
            "login": login,
            "email": login,
            "firstName": login.partition("@")[0][:50],
            "lastName": "User",
        }
        user = directory.new_user(self.org, required | (profile or {}), type_id or self.org.default_type_id)
        doc, user.sourced = user.doc, sourced
        if status != "STAGED":
            doc.update(status=status, activated=doc["created"], statusChanged=doc["created"])
        if status not in ("STAGED", "PROVISIONED"):
            doc["credentials"]["password"], doc["passwordChanged"] = {}, doc["created"]
        for group_id in groups:
            directory.join(self.org.groups[group_id], user)
        return user.id

    def add_group(self, name: str, *, type: str = "OKTA_GROUP") -> str:
        return directory.new_group(self.org, {"name": name}, type).id

    def add_member(self, group_id: str, user_id: str) -> None:
        directory.join(self.org.groups[group_id], self.org.users[user_id])

    def add_user_type(self, name: str, attributes: dict[str, Json] | None = None) -> str:
        """Returns the id. Each attribute is laid over the definition of a plain string."""
        user_type = user_types.new_type(self.org, name, name, None, events.system(self.org).actor["id"])
        self.add_attributes(attributes or {}, user_type.doc["id"])
        return str(user_type.doc["id"])

    def add_attributes(self, attributes: dict[str, Json], type_id: str | None = None) -> None:
        custom = self.org.user_types[type_id or self.org.default_type_id].custom
        custom.update({name: attribute(name) | definition for name, definition in attributes.items()})

    def add_app(self, label: str) -> str:
        return apps.new_app(self.org, {"label": label, "signOnMode": "SAML_2_0"}).id

    def assign_group(self, app: str, group_id: str) -> None:
        apps.assign_group(self.org, self._app(app), self.org.groups[group_id].id)

    def assign_user(self, app: str, user_id: str) -> None:
        self._app(app).users[user_id] = self.org.users[user_id]

    def set_authenticator(self, key: str, *, active: bool) -> None:
        """Switches an authenticator even while a policy uses it, which the API refuses to do."""
        found = [doc for doc in self.org.authenticators.values() if doc["key"] == key]
        for doc in found or [authenticators.new_authenticator(self.org, {"key": key, "name": key}, "ACTIVE")]:
            doc["status"] = "ACTIVE" if active else "INACTIVE"

    def _app(self, id_or_label: str) -> App:
        for app in self.org.apps.values():
            if id_or_label in (app.id, app.doc["label"]):
                return app
        raise not_found(id_or_label, "AppInstance")

    def _add_admin(self, login: str) -> User:
        user = self.org.users[self.add_user(login)]
        user.admin = True
        self.assign_user("Okta Admin Console", user.id)
        return user
