"""Divides the config among keys. Objects whose writes interact share one; a sign-on policy has its own."""

from dataclasses import replace

from heeler.config.model import Config, OktaSection
from heeler.config.users import DeclaredUser, UserRule, UserType
from heeler.engine.plan import digest
from heeler.kinds.policies.families import APP_SIGN_ON, FAMILIES
from heeler.kinds.policies.names import GROUP, USER, USER_TYPE, Reference
from heeler.kinds.policies.observation import Declared, DeclaredBaseline, Scope

KIND, PREFIX = "policies", "policy"
_UNDECLARED = f"{PREFIX}/undeclared/"


class Scopes:
    def __init__(self, config: Config) -> None:
        okta = config.okta
        mode = (okta and okta.mode) or config.mode
        policies, above = [], dict.fromkeys(FAMILIES, "")
        for index, entry in enumerate((okta and okta.policies) or ()):
            version = digest(entry.model_dump(exclude={"mode"}, exclude_defaults=True), above[entry.kind])
            where = config.where("okta", "policies", index)
            policies.append(Declared(entry, (entry.mode or mode) == "enforce", where, version))
            if not FAMILIES[entry.kind].per_app:
                above[entry.kind] = digest(above[entry.kind], entry.handle)
        baselines = [
            DeclaredBaseline(
                entry, (entry.mode or mode) == "enforce", config.where("okta", "baselines", index)
            )
            for index, entry in enumerate((okta and okta.baselines) or ())
        ]
        coming = _created_by(config)
        whole = {
            kind: Scope(
                f"{PREFIX}/{kind}",
                family,
                [declared for declared in policies if declared.entry.kind == kind],
                [declared for declared in baselines if declared.entry.kind == kind],
                coming=coming,
            )
            for kind, family in FAMILIES.items()
        }
        self._sign_on = whole.pop(APP_SIGN_ON.kind)
        claimed = frozenset(app.casefold() for one in policies if one.enforce for app in one.entry.apps or ())
        self.families = [scope for scope in whole.values() if scope.policies or scope.baselines]
        self.exempt = {name for baseline in self._sign_on.baselines for name in baseline.entry.exempt}
        self.sign_on = [
            replace(
                self._sign_on,
                key=f"{self._sign_on.key}/{declared.entry.handle}",
                policies=[declared],
                baselines=(),
                claimed_apps=claimed,
            )
            for declared in self._sign_on.policies
        ]
        self.declared = {scope.key: scope for scope in (*self.families, *self.sign_on)}

    @property
    def has_sign_on_baselines(self) -> bool:
        return bool(self._sign_on.baselines)

    def undeclared(self, policy_id: str) -> Scope:
        return replace(self._sign_on, key=_UNDECLARED + policy_id, policies=(), undeclared=policy_id)

    def get(self, key: str) -> Scope | None:
        if key.startswith(_UNDECLARED) and key != _UNDECLARED and self.has_sign_on_baselines:
            return self.undeclared(key.removeprefix(_UNDECLARED))
        return self.declared.get(key)


def _created_by(config: Config) -> dict[Reference, bool]:
    """The types, users and groups that the config creates if they are missing, and whether it is enforced."""
    okta = config.okta or OktaSection()
    protected = {Reference(USER, login).folded for login in config.protect}
    joiners: list[DeclaredUser | UserRule] = [*(okta.users or ()), *(okta.user_rules or ())]
    makers: list[tuple[Reference, UserType | DeclaredUser | UserRule]] = [
        *((Reference(USER_TYPE, name), entry) for name, entry in (okta.user_types or {}).items()),
        *((Reference(USER, entry.login), entry) for entry in okta.users or ()),
        *((Reference(GROUP, name), entry) for entry in joiners for name in entry.groups),
    ]
    created: dict[Reference, bool] = {}
    for name, entry in makers:
        enforced = (entry.mode or okta.mode or config.mode) == "enforce"
        created[name.folded] = enforced or created.get(name.folded, False)
    return {name: enforced for name, enforced in created.items() if name not in protected}
