"""Plans one declared user type. Its key is its schema's only writer: overlapping writes lose updates."""

from collections.abc import Iterator
from dataclasses import replace

from heeler.config.users import Attribute, UserType, parse_scalar
from heeler.engine.core import SWEEP
from heeler.engine.plan import Change, Plan, Status
from heeler.engine.ports import Json
from heeler.kinds.users.catalog import TYPES, Catalog, Type, self_access
from heeler.kinds.users.desired import TYPE, Desired, is_id
from heeler.kinds.users.values import as_text, present, same

SWEEP_USERS = f"{SWEEP}/users"  # finds the users who were waiting


def plan_type(name: str, live: Catalog, desired: Desired) -> Plan:
    entry, found = desired.types[name], live.find(name)
    plan = Plan(key=f"{TYPE}/{name}", subject=name)
    if found is None and is_id(name, "oty"):
        return replace(plan, status=Status.BLOCKED, message=f"no user type has the id {name}")
    if found and name == found.id and found.name.casefold() in map(str.casefold, desired.types):
        return replace(plan, status=Status.BLOCKED, message=f"is also declared as `{found.name}`; keep one")
    type = found or _unborn(name, live)
    changes = tuple(_changes(entry, type, desired.enforces(entry)))
    clashes = [_clash(attribute, declared, type) for attribute, declared in entry.attributes.items()]
    return replace(
        plan,
        changes=changes,
        status=Status.BLOCKED if any(clashes) else Status.IN_SYNC,
        message="; ".join(filter(None, clashes)),
        forward=(SWEEP_USERS, *(() if found else desired.dependants)) if changes else (),
        first=True,
    )


def expected(live: Catalog, desired: Desired) -> Catalog:
    """The types as they will be once the declared ones are in sync."""
    types = {type.ref: type for type in live.types}
    for name, entry in desired.types.items():
        if type := live.find(name) or (None if is_id(name, "oty") else _unborn(name, live)):
            edits = _edits(entry, type)
            if desired.changes_users and not desired.enforces(entry):
                # Okta will not get these, so they must not stand in the way of a write that it would take.
                edits = {
                    new: one | {"required": False} for new, one in edits.items() if new not in type.custom
                }
            pending = {attribute: type.custom.get(attribute, {}) for attribute in edits}
            types[type.ref] = replace(type, custom=type.custom | edits, declared_as=name, pending=pending)
    return Catalog(types.values())


def _unborn(name: str, live: Catalog) -> Type:
    # A new type starts from a template that cannot be read. The default type's base is the nearest thing.
    return Type(name=name, base=live.default.base, custom={})


def _changes(entry: UserType, type: Type, enforce: bool) -> Iterator[Change]:
    now = {"displayName": type.display_name, "description": type.description}
    given = present({"displayName": entry.display_name, "description": entry.description})
    create = Change(
        action="create-type",
        target=type.name,
        summary=f"create user type {type.name}",
        after=(body := {"name": type.name, "displayName": type.name} | given),
        args={"path": TYPES, "body": body},
        enforce=enforce,
        replan=True,
    )
    if not type.id:
        yield create
    elif now | given != now:
        yield Change(
            action="describe-type",
            target=type.name,
            summary=f"set the display name and description of user type {type.name}",
            before=now,
            after=now | given,
            args={"path": f"{TYPES}/{type.id}", "body": now | given},
            enforce=enforce,
            read_back=True,
        )
    if edits := _edits(entry, type):
        custom = {"id": "#custom", "type": "object", "properties": edits}
        yield Change(
            action="define-attributes",
            target=type.name,
            summary=f"define {', '.join(edits)} on user type {type.name}",
            before={name: type.custom[name] for name in edits if name in type.custom},
            after=edits,
            args={"path": type.schema_path, "body": {"definitions": {"custom": custom}}},
            enforce=enforce,
            stage=1,
            needs=() if type.id else (create.id,),
            read_back=True,
        )


def _edits(entry: UserType, type: Type) -> Json:
    """The whole new definition of each attribute that differs: Okta replaces a definition that is sent."""
    definitions = {
        name: _definition(name, declared, type.custom.get(name))
        for name, declared in entry.attributes.items()
        if not _clash(name, declared, type)
    }
    return {name: new for name, new in definitions.items() if new != type.custom.get(name)}


def _clash(name: str, declared: Attribute, type: Type) -> str:
    twin = next((other for other in type.attributes if other.casefold() == name.casefold()), None)
    if twin is None:
        return ""
    if twin in type.base:
        return f"`{twin}` is a base attribute, which every type has; remove it from `attributes`"
    if twin != name:
        return f"`{name}` is spelt `{twin}` in Okta; use that"
    live = type.custom[name]
    has, wants = live.get("type"), str(declared.type)
    if has == wants and declared.items:
        has, wants = f"array of {live.get('items', {}).get('type')}", f"array of {declared.items.type}"
    if has == wants:
        return ""
    return (
        f"`{name}` has the type {has} in Okta, not {wants}. Changing that would erase its values;"
        " declare it as it is, or use a new name"
    )


def _definition(name: str, declared: Attribute, live: Json | None) -> Json:
    definition = (live or {"title": name, "type": declared.type}) | declared.model_dump(
        include={"title", "description", "min_length", "max_length"}, by_alias=True, exclude_none=True
    )
    if declared.required not in (None, bool(definition.get("required"))):
        definition["required"] = declared.required
    access = declared.self_access or (None if live else "read_only")
    if access not in (None, self_access(definition)):
        others = [entry for entry in definition.get("permissions") or () if entry.get("principal") != "SELF"]
        definition["permissions"] = [{"principal": "SELF", "action": str(access).upper()}, *others]
    if declared.type == "array":
        items = definition.get("items") or {"type": declared.items.type if declared.items else "string"}
        definition["items"] = _with_choices(items, declared.items.enum if declared.items else None)
    return _with_choices(definition, declared.enum)


def _with_choices(definition: Json, texts: tuple[str, ...] | None) -> Json:
    choices = list(dict.fromkeys(parse_scalar(text, definition["type"]) for text in texts or ()))
    if not choices or same(choices, definition.get("enum")):
        return definition
    # `oneOf` holds the labels, and has to list the same values as `enum`.
    labels = {as_text(label.get("const")): label.get("title") for label in definition.get("oneOf") or ()}
    one_of = [{"const": one, "title": labels.get(as_text(one)) or as_text(one)} for one in choices]
    return definition | {"enum": choices, "oneOf": one_of}
