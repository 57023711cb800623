"""The config's entries with their roles resolved, and what a broken entry keeps from being removed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from heeler.config.rancher import Target
from heeler.kinds.roles.catalog import Catalog, Unresolved
from heeler.kinds.roles.objects import Role


@dataclass(eq=False, slots=True)
class Entry:
    where: str  # file and line
    enforce: bool
    until: float | None
    roles: tuple[Role, ...] = ()
    problem: str = ""
    clusters: Sequence[str] | None = None  # those that a broken entry is for, if that much is known
    ahead: bool = True
    names_unknown: bool = False  # it names someone who cannot be found, so it may be meant for anyone
    names_lost: bool = False  # and that someone was there before

    @classmethod
    def resolve(cls, target: Target, where: str, enforce: bool, catalog: Catalog) -> "Entry":
        entry = cls(where, enforce, target.until.timestamp() if target.until else None)
        try:
            entry.roles = catalog.resolve(target)
        except Unresolved as problem:
            entry.problem = str(problem)
            with suppress(Unresolved):
                entry.clusters = [""] if target.global_role else catalog.clusters_of(target)
        return entry

    def is_over(self, now: float) -> bool:
        return self.until is not None and self.until <= now

    def could_give(self, role: Role) -> bool:
        if self.roles:
            return role in self.roles
        return self.clusters is None or role.cluster in self.clusters


class Rules:
    def __init__(self, entries: Sequence[Entry], catalog: Catalog, version: str, enforce: bool) -> None:
        """`enforce` is the mode for a binding that no entry speaks of."""
        self.entries = entries
        self.catalog = catalog
        self.version = version
        self.enforce = enforce
        self.broken = [entry for entry in entries if entry.problem]
        self._giving: dict[Role, list[Entry]] = {}
        for entry in entries:
            for role in entry.roles:
                self._giving.setdefault(role, []).append(entry)

    def gives(self, role: Role) -> bool:
        return role in self._giving

    def enforces(self, role: Role) -> bool:
        entries = self._giving.get(role)
        return any(entry.enforce for entry in entries) if entries else self.enforce

    def keeper(self, role: Role, mine: Sequence[Entry], *, earned: bool) -> Entry | None:
        """The broken entry that may have been meant to give this unwanted role.

        A role is `earned` if this very config gave it to the holder, so that no typo explains its loss.
        """
        for entry in self.broken:
            for_holder = entry in mine or entry.names_lost or (entry.names_unknown and not earned)
            if for_holder and entry.could_give(role):
                return entry
        if self.broken and not earned and not self.gives(role):
            return self.broken[0]
        # A project that Rancher did not list says nothing of what a glob was meant to match.
        if role.scope == "project" and role.target not in self.catalog.projects:
            return next((entry for entry in mine if not entry.roles), None)
        return None
