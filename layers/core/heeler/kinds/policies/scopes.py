"""Divides the config among keys. Objects whose writes interact share one; a sign-on policy has its own."""

from dataclasses import replace

from heeler.config.model import Config
from heeler.kinds.policies.families import APP_SIGN_ON, FAMILIES
from heeler.kinds.policies.observation import Declared, DeclaredBaseline, Scope

PREFIX = "policy"
_UNDECLARED = f"{PREFIX}/undeclared/"


class Scopes:
    def __init__(self, config: Config) -> None:
        okta = config.okta
        mode = (okta and okta.mode) or config.mode
        policies = [
            Declared(entry, (entry.mode or mode) == "enforce", config.where("okta", "policies", index))
            for index, entry in enumerate((okta and okta.policies) or ())
        ]
        baselines = [
            DeclaredBaseline(
                entry, (entry.mode or mode) == "enforce", config.where("okta", "baselines", index)
            )
            for index, entry in enumerate((okta and okta.baselines) or ())
        ]
        whole = {
            kind: Scope(
                f"{PREFIX}/{kind}",
                family,
                [declared for declared in policies if declared.entry.kind == kind],
                [declared for declared in baselines if declared.entry.kind == kind],
            )
            for kind, family in FAMILIES.items()
        }
        self._sign_on = whole.pop(APP_SIGN_ON.kind)
        claimed = frozenset(app for entry, enforce, _ in policies if enforce for app in entry.apps or ())
        self.families = {kind: scope for kind, scope in whole.items() if scope.policies or scope.baselines}
        self.sign_on = [
            Scope(
                f"{self._sign_on.key}/{declared.entry.handle}", APP_SIGN_ON, [declared], claimed_apps=claimed
            )
            for declared in self._sign_on.policies
        ]
        self.declared = {scope.key: scope for scope in (*self.families.values(), *self.sign_on)}

    @property
    def has_sign_on_baselines(self) -> bool:
        return bool(self._sign_on.baselines)

    def undeclared(self, policy_id: str) -> Scope:
        return replace(self._sign_on, key=_UNDECLARED + policy_id, policies=(), undeclared=policy_id)

    def get(self, key: str) -> Scope | None:
        if key.startswith(_UNDECLARED) and key != _UNDECLARED and self.has_sign_on_baselines:
            return self.undeclared(key.removeprefix(_UNDECLARED))
        return self.declared.get(key)
