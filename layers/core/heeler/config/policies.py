"""`okta.policies` and `okta.baselines`. Conditions, actions and settings are Okta's own JSON."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from heeler.config.fields import (
    AnyCase,
    Invalid,
    Logins,
    Mode,
    Name,
    Names,
    OktaObject,
    Section,
    refuse,
    suggest,
)

MAX_RULES = 99  # Okta allows 100, counting the catch-all

PolicyKind = Annotated[Literal["mfa_enroll", "app_sign_on", "session", "password"], AnyCase]
Enrollment = Annotated[Literal["required", "optional", "not_allowed"], AnyCase]

# For each kind, its actions: the field that decides each one, and that field's values.
_ACCESS = ("access", ("ALLOW", "DENY"))
_ACTIONS: dict[str, dict[str, tuple[str, tuple[str, ...]]]] = {
    "mfa_enroll": {"enroll": ("self", ("CHALLENGE", "LOGIN", "NEVER", "NEVER_INCLUDING_RECOVERY"))},
    "app_sign_on": {"appSignOn": _ACCESS},
    "session": {"signon": _ACCESS},
    "password": dict.fromkeys(("passwordChange", "selfServicePasswordReset", "selfServiceUnlock"), _ACCESS),
}
_POLICY_FIELDS = {
    "groups": ("mfa_enroll", "session", "password"),
    "conditions": ("mfa_enroll", "session", "password"),
    "settings": ("mfa_enroll", "password"),
    "authenticators": ("mfa_enroll",),
    "apps": ("app_sign_on",),
    "catch_all": ("app_sign_on", "session", "password"),
}
_RULE_FIELDS = {
    "groups": ("app_sign_on", "password"),
    "users": ("app_sign_on", "password"),
    "user_types": ("app_sign_on",),
}
# The place in `conditions` that each shorthand stands for.
SHORTHANDS = {
    "groups": ("people", "groups", "include"),
    "users": ("people", "users", "include"),
    "zones": ("network", "include"),
    "user_types": ("userType", "include"),
}
# The places in `conditions` whose `include` and `exclude` name things, and what they name.
NAMING = {
    ("people", "groups"): "group",
    ("people", "users"): "user",
    ("network",): "zone",
    ("userType",): "user type",
    ("app",): "app",
}


def dig(document: Any, *path: str) -> Any:
    """The value at `path`, or None."""
    for step in path:
        document = document.get(step) if isinstance(document, dict) else None
    return document


def has_shorthand(kind: str, field: str) -> bool:
    """Whether rules of this kind take this shorthand."""
    return kind in _RULE_FIELDS.get(field, (kind,))


def _naming_problems(conditions: Any, *at: str) -> Iterator[Invalid]:
    for place in (("people",), *NAMING):
        if not isinstance(dig(conditions, *place), dict | None):
            yield Invalid("must be an object", *at, "conditions", *place)
    for place, side in product(NAMING, ("include", "exclude")):
        entries = dig(conditions, *place, side) or []
        names = [
            dig(entry, "id") or dig(entry, "name") if place == ("app",) else entry
            for entry in (entries if isinstance(entries, list) else [entries])
        ]
        if not all(isinstance(name, str | int) and str(name).strip() for name in names):
            yield Invalid("must be a list of names", *at, "conditions", *place, side)


def _condition_problems(entry: "Rule | Policy") -> Iterator[Invalid]:
    yield from _naming_problems(entry.conditions)
    for field, path in SHORTHANDS.items():
        names = getattr(entry, field, None)
        if names == ():
            yield Invalid("Okta reads an empty list as no restriction; name some, or leave it out", field)
        if names and dig(entry.conditions, *path):
            yield Invalid(f"is also given as `conditions.{'.'.join(path)}`; keep one of the two", field)


def _misplaced(
    entry: Section, kind: str, fields: dict[str, tuple[str, ...]], *at: str | int
) -> Iterator[Invalid]:
    for field, kinds in fields.items():
        if kind not in kinds and getattr(entry, field) is not None:
            yield Invalid(f"does not apply to kind `{kind}`, only to {', '.join(kinds)}", *at, field)


def _action_problems(kind: str, actions: dict[str, Any], *at: str | int, whole: bool) -> Iterator[Invalid]:
    known = _ACTIONS[kind]
    if not actions.keys() & known.keys():
        hint = suggest(next(iter(actions), ""), known)
        yield Invalid(f"holds no action of kind `{kind}`; {hint}", *at, "actions")
    for name in actions.keys() & known.keys():
        field, values = known[name]
        value = dig(actions, name, field)
        if not isinstance(actions[name], dict) or (value not in values and (whole or value is not None)):
            yield Invalid(f"`{field}` must be one of {', '.join(values)}", *at, "actions", name)
    method = dig(actions, "appSignOn", "verificationMethod")
    if not isinstance(method, dict | None):
        yield Invalid("must be an object", *at, "actions", "appSignOn", "verificationMethod")
    if dig(method, "factorMode") not in (None, "1FA", "2FA"):
        yield Invalid("must be 1FA or 2FA", *at, "actions", "appSignOn", "verificationMethod", "factorMode")
    for field in ("constraints", "chains"):
        listed = dig(method, field) or []
        if not (isinstance(listed, list) and all(isinstance(item, dict) for item in listed)):
            yield Invalid(
                "must be a list of objects", *at, "actions", "appSignOn", "verificationMethod", field
            )


def _repeats(names: Sequence[object]) -> Iterator[int]:
    seen = set()
    for index, name in enumerate(names):
        if name in seen:
            yield index
        seen.add(name)


class Rule(Section):
    """One rule. `conditions` and `actions` compare whole: what they leave out must be at Okta's default."""

    name: Name
    active: bool = True
    groups: Names | None = None
    users: Logins | None = None
    zones: Names | None = None
    user_types: Names | None = None
    conditions: OktaObject | None = None
    actions: OktaObject

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        refuse(_condition_problems(self))
        return self


class CatchAll(Section):
    """Okta's own last rule: `deny`, `allow` (with two factors), or its whole `actions`."""

    access: Annotated[Literal["allow", "deny"], AnyCase] | None = None
    actions: OktaObject | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.access is None) == (self.actions is None):
            raise Invalid("write `deny`, `allow` or `{actions: ...}`")
        return self


_CatchAll = Annotated[
    CatchAll,
    BeforeValidator(lambda value: {"access": value} if isinstance(value, str) else value),
    WithJsonSchema({"anyOf": [{"enum": ["allow", "deny"]}, {"type": "object", "required": ["actions"]}]}),
]


class Policy(Section):
    """One policy. A field that is absent is not managed."""

    name: Name
    kind: PolicyKind
    id: Name | None = None  # picks one of several policies with this name, or lets the config rename it
    default: bool = False  # picks Okta's default policy of this kind, whatever its name
    mode: Mode | None = None
    active: bool = True
    description: str | None = None
    groups: Names | None = None
    conditions: OktaObject | None = None
    settings: OktaObject | None = None
    authenticators: dict[Name, Enrollment] | None = None
    apps: Names | None = None
    rules: Annotated[tuple[Rule, ...], Field(max_length=MAX_RULES)] | None = None
    foreign_rules: Annotated[Literal["deactivate", "keep"], AnyCase] = "deactivate"
    catch_all: _CatchAll | None = None

    @property
    def handle(self) -> str:
        """Tells the entry from the others of its kind, in keys and records."""
        return self.id or self.name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        refuse([*_condition_problems(self), *self._own_problems(), *self._rule_problems()])
        return self

    def _own_problems(self) -> Iterator[Invalid]:
        yield from _misplaced(self, self.kind, _POLICY_FIELDS)
        if not self.active and (self.default or self.kind == "app_sign_on"):
            yield Invalid("Okta cannot deactivate a default policy or an app sign-on policy", "active")
        if self.authenticators and dig(self.settings, "factors"):
            yield Invalid("a policy holds `authenticators` or `settings.factors`, never both", "settings")
        listed = dig(self.settings, "authenticators")
        if listed is not None and not (
            isinstance(listed, list) and all(isinstance(dig(entry, "key"), str) for entry in listed)
        ):
            yield Invalid("must be a list of objects, each with a `key`", "settings", "authenticators")
        if self.catch_all and self.catch_all.actions is not None:
            yield from _action_problems(self.kind, self.catch_all.actions, "catch_all", whole=True)
        elif self.catch_all and self.kind in ("session", "password"):
            yield Invalid(f"for kind `{self.kind}`, write `{{actions: ...}}`", "catch_all")

    def _rule_problems(self) -> Iterator[Invalid]:
        rules = self.rules or ()
        for index in _repeats([rule.name for rule in rules]):
            yield Invalid(f"two rules are named `{rules[index].name}`", "rules", index, "name")
        for index, rule in enumerate(rules):
            yield from _misplaced(rule, self.kind, _RULE_FIELDS, "rules", index)
            yield from _action_problems(self.kind, rule.actions, "rules", index, whole=True)


class RulePart(Section):
    """Some of a rule's fields."""

    conditions: OktaObject | None = None
    actions: OktaObject | None = None


class Baseline(Section):
    """In every undeclared policy of its kind, an active rule that matches `when` must hold `set`."""

    name: Name
    kind: PolicyKind
    mode: Mode | None = None
    when: RulePart = RulePart()
    set: RulePart
    exempt: Names = Field(default=(), alias="except")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (self.set.actions or self.set.conditions):
            raise Invalid("give the `actions` or `conditions` that a rule must hold", "set")
        for field, part in (("when", self.when), ("set", self.set)):
            refuse(_naming_problems(part.conditions, field))
            if part.actions:
                refuse(_action_problems(self.kind, part.actions, field, whole=False))
        return self


def _policy_clashes(policies: tuple[Policy, ...]) -> Iterator[Invalid]:
    for index in _repeats([(policy.kind, policy.handle) for policy in policies]):
        policy = policies[index]
        yield Invalid(f"`{policy.handle}` is declared twice as kind `{policy.kind}`", index, "name")
    with_id = {(policy.kind, policy.name) for policy in policies if policy.id}
    defaults: set[str] = set()
    owners: dict[str, Policy] = {}
    for index, policy in enumerate(policies):
        if not (policy.id or policy.default) and (policy.kind, policy.name) in with_id:
            yield Invalid(
                f"another policy is named `{policy.name}`; give this one an `id` too", index, "name"
            )
        if policy.default and policy.kind in defaults:
            yield Invalid(f"Okta has one default policy of kind `{policy.kind}`", index, "default")
        if policy.default:
            defaults.add(policy.kind)
        for app in policy.apps or ():
            if (owner := owners.setdefault(app.casefold(), policy)) is not policy:
                yield Invalid(
                    f"an app has one policy, and `{app}` is already on `{owner.name}`", index, "apps"
                )


def _distinct_policies(policies: tuple[Policy, ...]) -> tuple[Policy, ...]:
    refuse(_policy_clashes(policies))
    return policies


def _distinct_baselines(baselines: tuple[Baseline, ...]) -> tuple[Baseline, ...]:
    refuse(
        Invalid(f"two baselines are named `{baselines[index].name}`", index, "name")
        for index in _repeats([(baseline.kind, baseline.name) for baseline in baselines])
    )
    return baselines


Policies = Annotated[tuple[Policy, ...], AfterValidator(_distinct_policies)]
Baselines = Annotated[tuple[Baseline, ...], AfterValidator(_distinct_baselines)]
