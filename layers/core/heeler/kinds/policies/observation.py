"""What a key is about, and all that was read for it. The planner takes nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, Self

from heeler.config.policies import Baseline, Policy, dig
from heeler.engine.ports import Json
from heeler.kinds.policies.families import Family
from heeler.kinds.policies.lockout import Admins
from heeler.kinds.policies.names import Reference, Resolved, named_by
from heeler.kinds.policies.state import Item, Items


class App(NamedTuple):
    id: str
    label: str
    name: str
    policy: str  # its sign-on policy's id

    @classmethod
    def read(cls, app: Json) -> Self:
        policy = str(dig(app, "_links", "accessPolicy", "href") or "").rpartition("/")[2]
        return cls(app["id"], app.get("label") or app["id"], app.get("name", ""), policy)


class Declared(NamedTuple):
    entry: Policy
    enforce: bool
    where: str
    version: str  # changes with the entry, and with the entries that take precedence


class DeclaredBaseline(NamedTuple):
    entry: Baseline
    enforce: bool
    where: str


@dataclass(frozen=True)
class Scope:
    """The part of the config that one key keeps."""

    key: str
    family: Family
    policies: Sequence[Declared] = ()
    baselines: Sequence[DeclaredBaseline] = ()
    undeclared: str = ""  # the id of the one undeclared app sign-on policy that the key is about
    claimed_apps: frozenset[str] = frozenset()  # every app that an enforced entry lists, in lower case
    coming: Mapping[Reference, bool] = field(
        default_factory=dict
    )  # what the config creates: true if enforced

    @cached_property
    def names(self) -> list[Reference]:
        entries: list[Policy | Baseline] = [
            *(one.entry for one in self.policies),
            *(one.entry for one in self.baselines),
        ]
        return sorted({name for entry in entries for name in named_by(entry)})

    def awaits(self, name: Reference) -> bool:
        """Whether the config creates this. An enforced entry would wait for ever for an observed one."""
        if (enforced := self.coming.get(name.folded)) is None:
            return False
        needing: list[Declared | DeclaredBaseline] = [*self.policies, *self.baselines]
        return enforced or not any(one.enforce and name in named_by(one.entry) for one in needing)


@dataclass
class Observed:
    scope: Scope
    memory: Json
    failure: str = ""  # why a sweep could not read it
    policies: Items = ()  # all of the family, or the key's one app sign-on policy
    adopted: Mapping[str, str] = field(default_factory=dict)  # ids by handle
    unadoptable: Mapping[str, str] = field(default_factory=dict)  # reasons by handle
    pins: Json = field(default_factory=dict)  # exemptions from baselines, and the like
    names: Resolved = field(default_factory=Resolved)
    authenticators: Sequence[Json] = ()
    apps: Mapping[str, App] = field(default_factory=dict)  # the declared ones, by their name in the config
    attached: frozenset[str] = frozenset()  # the ids of all apps on the policy now
    vacated: tuple[str, ...] = ()  # keys of the policies that declared apps have yet to leave
    first: bool = False  # a sweep must work on it before the session policies
    # Read only when a plan turns out to need them.
    guests: Sequence[App] | None = None  # the attached apps that the entry does not list
    admins: Admins | None = None

    @cached_property
    def by_id(self) -> Mapping[str, Item]:
        return {policy.ref: policy for policy in self.policies}

    @cached_property
    def listed_authenticators(self) -> set[str]:
        """The keys that Okta's own policies list, which can be finer than its authenticators'."""
        return {key for policy in self.policies for key in policy.view["settings"].get("authenticators", ())}

    @cached_property
    def rule_pins(self) -> Mapping[str, str]:
        """The pin of each rule that an entry has had, by the rule's id."""
        return {id: pin for pin, id in self.memory.items() if pin.startswith("rule:")}


class Unread(Exception):
    """The planner needs a part of the observation that is read on demand."""

    def __init__(self, part: Literal["guests", "admins"]) -> None:
        self.part = part
