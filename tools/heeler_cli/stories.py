"""The demo's company and what happens in it. Each check reads the simulators, never Heeler's own records."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import aiohttp

from heeler.errors import HeelerError
from heeler_sandbox.sandbox import Sandbox

CONFIG = """\
mode: enforce
rancher:
  access:
    - {groups: [engineering], cluster: staging, role: cluster-member}
    - {groups: [sre], cluster: prod, role: cluster-owner}
    - {groups: [contractors], cluster: staging, project: payments, role: read-only}
okta:
  user_rules:
    - {name: vendors, when: {profile: {login: "*@vendor.example"}}, groups: [contractors]}
  policies:
    - name: Strong MFA
      kind: mfa_enroll
      groups: [engineering, sre]
      authenticators: {okta_password: required, okta_verify: required}
      rules: [{name: Enroll at sign-in, actions: {enroll: {self: CHALLENGE}}}]
"""
ADA, VIC = "ada@example.com", "vic@vendor.example"

Check = Callable[[], Awaitable[bool]]


class Company:
    """People act through the services' own APIs, so that the services send their own events."""

    def __init__(self, sandbox: Sandbox, http: aiohttp.ClientSession) -> None:
        self.sandbox = sandbox
        self._http = http
        self.groups = {name: sandbox.okta.add_group(name) for name in ("engineering", "sre", "contractors")}
        self.ada = sandbox.okta.add_user(ADA, groups=[self.groups["engineering"]])
        self.tokens: dict[str, str] = {}

    async def admin(self, method: str, path: str, body: object = None) -> Any:
        okta = self.sandbox.okta
        headers = {"Authorization": f"SSWS {okta.admin_token}"}
        async with self._http.request(
            method, f"{okta.url}/api/v1{path}", json=body, headers=headers
        ) as reply:
            return await reply.json(content_type=None)

    async def sign_in(self, login: str) -> None:
        if (token := await self.sandbox.login(login)) is None:
            raise HeelerError(f"The demo cannot go on: {login} could not sign in to Rancher.")
        self.tokens[login] = token

    def can(self, login: str, access: tuple[str, str | None, str] | None) -> Check:
        """Whether the person's token gives exactly this cluster, project and role; or with None, is dead."""
        expected = access and [dict(zip(("cluster", "project", "role"), access, strict=True))]

        async def check() -> bool:
            return self.sandbox.access(self.tokens[login]) == expected

        return check


async def _first_login(company: Company) -> Check:
    await company.sign_in(ADA)
    return company.can(ADA, ("staging", None, "cluster-member"))


async def _mover(company: Company) -> Check:
    await company.admin("PUT", f"/groups/{company.groups['sre']}/users/{company.ada}")
    await company.admin("DELETE", f"/groups/{company.groups['engineering']}/users/{company.ada}")
    return company.can(ADA, ("prod", None, "cluster-owner"))


async def _leaver(company: Company) -> Check:
    await company.admin("POST", f"/users/{company.ada}/lifecycle/deactivate")
    return company.can(ADA, None)


async def _weakened_policy(company: Company) -> Check:
    def enrollment(policy: Any) -> Any:
        return next(each for each in policy["settings"]["authenticators"] if each["key"] == "okta_verify")

    policies = await company.admin("GET", "/policies?type=MFA_ENROLL")
    if (policy := next((each for each in policies if each["name"] == "Strong MFA"), None)) is None:
        raise HeelerError("The demo cannot go on: Heeler did not create the policy Strong MFA.")
    enrollment(policy)["enroll"]["self"] = "OPTIONAL"
    await company.admin("PUT", f"/policies/{policy['id']}", policy)

    async def check() -> bool:
        now = await company.admin("GET", f"/policies/{policy['id']}")
        return bool(enrollment(now)["enroll"]["self"] == "REQUIRED")

    return check


async def _new_contractor(company: Company) -> Check:
    profile = {"login": VIC, "email": VIC, "firstName": "Vic", "lastName": "Vendor"}
    vic = await company.admin("POST", "/users?activate=true", {"profile": profile})

    async def check() -> bool:
        if VIC not in company.tokens:
            groups = await company.admin("GET", f"/users/{vic['id']}/groups")
            if company.groups["contractors"] not in (group["id"] for group in groups):
                return False
            await company.sign_in(VIC)
        return await company.can(VIC, ("staging", "payments", "read-only"))()

    return check


class Story(NamedTuple):
    title: str
    event: str
    outcome: str
    begin: Callable[[Company], Awaitable[Check]]


STORIES = (
    Story(
        "First login",
        "Ada, in engineering, signs in to Rancher for the first time.",
        "her token has cluster-member on staging.",
        _first_login,
    ),
    Story(
        "Mover",
        "An admin moves Ada from engineering to sre in Okta.",
        "the same token has cluster-owner on prod, and nothing on staging.",
        _mover,
    ),
    Story("Leaver", "An admin deactivates Ada in Okta.", "Rancher refuses the token that she has.", _leaver),
    Story(
        "Weakened MFA policy",
        "An admin makes Okta Verify optional in Strong MFA.",
        "Okta Verify is required again.",
        _weakened_policy,
    ),
    Story(
        "New contractor",
        f"An admin creates {VIC}, in no group, who then signs in.",
        "the user rule has put Vic in contractors, and the first login has read-only on payments.",
        _new_contractor,
    ),
)
