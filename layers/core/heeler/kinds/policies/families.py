"""Okta's four kinds of policy, and the few ways in which they differ."""

from typing import NamedTuple


class Family(NamedTuple):
    kind: str  # in the config
    policy_type: str
    rule_type: str
    log_types: tuple[str, ...]  # what the System Log calls it, besides `policy_type`
    gate: str = ""  # the action whose `access` lets people in or keeps them out

    @property
    def per_app(self) -> bool:
        """Whether an app picks the policy. Otherwise the first policy that covers a person applies."""
        return self.kind == "app_sign_on"


MFA_ENROLL = Family("mfa_enroll", "MFA_ENROLL", "MFA_ENROLL", ("OktaMfaEnroll",))
APP_SIGN_ON = Family("app_sign_on", "ACCESS_POLICY", "ACCESS_POLICY", ("Okta:SignOn",), "appSignOn")
SESSION = Family("session", "OKTA_SIGN_ON", "SIGN_ON", ("OktaSignOn",), "signon")
PASSWORD = Family("password", "PASSWORD", "PASSWORD", ("Password",))

FAMILIES = {family.kind: family for family in (MFA_ENROLL, SESSION, PASSWORD, APP_SIGN_ON)}
BY_TYPE = {name: family for family in FAMILIES.values() for name in (family.policy_type, *family.log_types)}
