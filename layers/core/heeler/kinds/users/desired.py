"""The config's three user sections, arranged for planning, and the keys that they give."""

import fnmatch
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from heeler.config.model import Config, OktaSection
from heeler.config.users import DeclaredUser, Profile, UserRule, UserType, fold_login
from heeler.engine.core import SWEEP
from heeler.kinds.users.values import as_list, as_text, is_empty

USER = "user"  # by id, for the rules
LOGIN = "user-login"  # an entry of `users`
TYPE = "user-type"
GROUP = "user-group"
RULE = "user-rule"
SCHEMA = "okta-schema"  # only a hint


class Globs:
    """Matches a profile value whatever its letter case, and a login whatever its accents too."""

    def __init__(self, attribute: str, patterns: Any) -> None:
        self._fold = fold_login if attribute == "login" else str.casefold
        texts = [self._fold(pattern or "") for pattern in as_list(patterns)]
        self._takes_empty = "" in texts
        self._pattern = re.compile("|".join(map(fnmatch.translate, texts)))

    def match(self, value: Any) -> bool:
        if is_empty(value):
            return self._takes_empty
        return any(self._pattern.match(self._fold(as_text(item))) for item in as_list(value))


@dataclass(frozen=True, eq=False, kw_only=True)
class Rule:
    """A user rule, or a declared user's entry, which has no conditions."""

    label: str
    enforce: bool
    type: str | None
    profile: Profile
    groups: tuple[str, ...]
    defaults: Profile = field(default_factory=dict)
    require: tuple[str, ...] = ()
    when_profile: Mapping[str, Globs] = field(default_factory=dict)
    when_groups: tuple[str, ...] = ()
    when_types: tuple[str, ...] = ()
    untrusted: tuple[str, ...] = ()  # attributes through which it decides access, unless users can edit them


class Desired:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._okta = okta = config.okta or OktaSection()
        self._protected = {fold_login(login) for login in config.protect}
        self.types: Mapping[str, UserType] = okta.user_types or {}
        self.entries = {login_key(entry.login): entry for entry in okta.users or ()}
        # Keys to look at once a type, group or user is created: a policy may have been waiting for it.
        self.dependants = (f"{SWEEP}/policies",) if okta.policies or okta.baselines else ()
        self.checks_everyone = okta.user_rules is not None
        self.rules = {rule.name: self._rule(index, rule) for index, rule in enumerate(okta.user_rules or ())}
        self.entry_rules = {key: self._entry_rule(entry) for key, entry in self.entries.items()}
        everything = [*self.entry_rules.values(), *self.rules.values()]
        self.changes_users = any(rule.enforce for rule in everything)
        # The groups that users are put in, by folded name: a spelling, and whether to create it.
        self.groups: dict[str, tuple[str, bool]] = {}
        for rule in sorted(everything, key=lambda rule: not rule.enforce):
            for name in rule.groups:
                self.groups.setdefault(name.casefold(), (name, rule.enforce))
        self.group_names = {
            name.casefold(): name for rule in everything for name in (*rule.when_groups, *rule.groups)
        }
        self.attributes = {"login", "userType"}.union(
            *((*rule.profile, *rule.defaults, *rule.require, *rule.when_profile) for rule in everything)
        )

    def enforces(self, entry: UserType | DeclaredUser | UserRule) -> bool:
        return (entry.mode or self._okta.mode or self._config.mode) == "enforce"

    def protects(self, id: str, login: str) -> bool:
        return id in self._config.protect or fold_login(login) in self._protected

    def rules_for(self, key: str) -> list[Rule]:
        return [self.entry_rules[key]] if key in self.entry_rules else list(self.rules.values())

    def _entry_rule(self, entry: DeclaredUser) -> Rule:
        return Rule(
            label="the entry",
            enforce=self.enforces(entry),
            type=entry.type,
            profile={name: value for name, value in entry.profile.items() if name != "login"},
            groups=entry.groups,
        )

    def _rule(self, index: int, rule: UserRule) -> Rule:
        return Rule(
            label=f"rule `{rule.name}`",
            enforce=self.enforces(rule),
            type=rule.type,
            profile=rule.profile,
            groups=rule.groups,
            defaults=rule.defaults,
            require=rule.require,
            when_profile={name: Globs(name, patterns) for name, patterns in rule.when.profile.items()},
            when_groups=rule.when.groups or (),
            when_types=rule.when.type or (),
            untrusted=tuple(
                attribute
                for attribute, _, place in self._config.deciding_attributes()
                if place[:3] == ("okta", "user_rules", index) and not self._config.trusts(attribute)
            ),
        )


def login_key(login: str) -> str:
    return f"{LOGIN}/{fold_login(login)}"


def is_id(name: str, prefix: str) -> bool:
    return name.startswith(prefix) and len(name) == 20 and name.isalnum()
