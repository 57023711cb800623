"""The org's user types and their schemas."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from heeler.concurrency import each
from heeler.config.fields import suggest
from heeler.engine.ports import Json
from heeler.errors import Retry
from heeler.okta.client import OktaClient, path

TYPES = "/meta/types/user"


@dataclass(frozen=True, kw_only=True)
class Type:
    name: str
    id: str = ""  # empty until it is created
    display_name: str = ""
    description: str = ""
    default: bool = False
    schema_path: str = ""
    base: Json
    custom: Json
    declared_as: str = ""
    pending: Json = field(default_factory=dict)  # the live definitions of what `custom` shows ahead of time

    @property
    def ref(self) -> str:
        return self.id or self.name

    @cached_property
    def attributes(self) -> Json:
        return self.base | self.custom

    @cached_property
    def required(self) -> list[str]:
        return [name for name, definition in self.attributes.items() if definition.get("required")]

    def is_self_editable(self, attribute: str) -> bool:
        return any(
            self_access(at.get(attribute, {})) == "read_write" for at in (self.attributes, self.pending)
        )

    def follows_source(self, attribute: str) -> bool:
        """Whether a user's profile source, if they have one, masters this attribute."""
        return bool((self.attributes.get(attribute, {}).get("master") or {}).get("type") != "OKTA")

    def is_never_writable(self, attribute: str) -> bool:
        definition = self.attributes.get(attribute, {})
        master = definition.get("master") or {}
        first = (master.get("priority") or [{}])[0]
        overridden = master.get("type") == "OVERRIDE" and first.get("type") != "OKTA"
        return bool(overridden or definition.get("mutability") == "READ_ONLY")


def self_access(definition: Json) -> str:
    actions = {entry.get("principal"): entry.get("action") for entry in definition.get("permissions") or ()}
    return str(actions.get("SELF") or "").lower()


class Catalog:
    def __init__(self, types: Iterable[Type]) -> None:
        self.types = list(types)
        self._by_name = {type.name.casefold(): type for type in self.types}
        self._by_id = {type.id: type for type in self.types if type.id}

    @classmethod
    def of(cls, records: Iterable[Json]) -> "Catalog":
        return cls(Type(**record) for record in records)

    @property
    def default(self) -> Type:
        return next(type for type in self.types if type.default)

    def find(self, name: str) -> Type | None:
        return self._by_id.get(name) or self._by_name.get(name.casefold())

    def labelled(self, label: str) -> list[Type]:
        """The types that a person could mean by this text."""
        label = label.strip().casefold()
        return [type for type in self.types if label in (type.name.casefold(), type.display_name.casefold())]

    def defining(self, attribute: str) -> list[str]:
        return [type.name for type in self.types if attribute in type.attributes]

    def no_such_type(self, name: str) -> str:
        known = suggest(name, (type.name for type in self.types))
        return f"there is no user type `{name}` in Okta or in `okta.user_types` ({known})"


async def read_types(okta: OktaClient) -> list[Json]:
    """Records for `Catalog.of`. An org has ten types at most."""

    async def with_schema(found: Json) -> Json:
        schema_path = path("meta", "schemas", "user", found["_links"]["schema"]["href"].rpartition("/")[2])
        definitions = (await okta.get(schema_path))["definitions"]
        return {
            "name": found["name"],
            "id": found["id"],
            "display_name": found.get("displayName") or "",
            "description": found.get("description") or "",
            "default": bool(found.get("default")),
            "schema_path": schema_path,
            **{part: definitions.get(part, {}).get("properties") or {} for part in ("base", "custom")},
        }

    found = await okta.list(TYPES)
    if not any(type.get("default") for type in found):
        raise Retry("Okta's list of user types lacks the default one, so it is not whole")
    return await each(map(with_schema, found))
