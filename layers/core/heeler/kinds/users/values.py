"""Profile values: what the config's text means under an attribute's definition, and whether it fits."""

import re
from typing import Any

from heeler.config.users import parse_scalar
from heeler.engine.ports import Json

_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "string": ((str,), "text"),
    "boolean": ((bool,), "true or false"),
    "integer": ((int,), "a whole number"),
    "number": ((int, float), "a number"),
    "array": ((list,), "a list"),
    "object": ((dict,), "an object"),
}
_EMAIL = re.compile(r".+@[^@\s]+")


def is_empty(value: Any) -> bool:
    return value is None or value == "" or value == []


def as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def same(one: Any, other: Any) -> bool:
    """Absent, null and "" are equal, and a list's order does not count."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(one.count(item) == other.count(item) for item in one)
    return bool(one == other) or (is_empty(one) and is_empty(other))


def typed(value: Any, definition: Json) -> Any:
    """Text that is not of the attribute's type stays text, for `misfit` to refuse."""
    if is_empty(value):
        return None
    if definition.get("type") == "array":
        return [typed(item, definition.get("items", {})) for item in as_list(value) if item != ""]
    try:
        return value if isinstance(value, list) else parse_scalar(value, definition.get("type", "string"))
    except ValueError:
        return value


def misfit(value: Any, definition: Json) -> str:
    """What the definition asks for and the value is not, or "" if it fits."""
    classes, wanted = _TYPES.get(definition.get("type", ""), ((type(value),), ""))
    if type(value) not in classes:
        return wanted
    if definition.get("enum") and value not in definition["enum"]:
        return f"one of {', '.join(map(as_text, definition['enum'][:20]))}"
    if isinstance(value, list):
        misfits = filter(None, (misfit(item, definition.get("items", {})) for item in value))
        return next((f"a list with each item {wanted}" for wanted in misfits), "")
    if isinstance(value, str):
        if definition.get("format") == "email" and not _EMAIL.fullmatch(value):
            return "an email address"
        return _outside(len(value), definition.get("minLength"), definition.get("maxLength"), " characters")
    if isinstance(value, int | float):
        return _outside(value, definition.get("minimum"), definition.get("maximum"))
    return ""


def _outside(size: float, least: float | None, most: float | None, unit: str = "") -> str:
    if least is not None and size < least:
        return f"at least {least}{unit}"
    return f"at most {most}{unit}" if most is not None and size > most else ""
