"""Label selectors, as a query's text and as a webhook's object."""

import re
from typing import NamedTuple

from heeler_sandbox.rancher.errors import bad_request
from heeler_sandbox.rancher.kinds import Json

_WORD = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
LABEL_KEY = re.compile(rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_WORD}")
LABEL_VALUE = re.compile(f"(?:{_WORD})?")
_TERM = re.compile(r"\s*(!?)\s*([^\s!=(),]+)\s*(?:(==|=|!=)\s*(\S*)|\s(in|notin)\s*\(([^()]*)\))?\s*")


class Requirement(NamedTuple):
    key: str
    values: tuple[str, ...] | None  # None: any value
    wanted: bool


Selector = list[Requirement]


def parse(text: str) -> Selector:
    """An empty selector matches everything."""
    return [_requirement(term) for term in re.split(r",(?![^()]*\))", text)] if text.strip() else []


def _requirement(term: str) -> Requirement:
    if found := _TERM.fullmatch(term):
        negated, key, operator, value, set_operator, members = found.groups()
        values = None
        if operator or set_operator:
            values = (value,) if operator else tuple(member.strip() for member in members.split(","))
        if LABEL_KEY.fullmatch(key) and all(map(LABEL_VALUE.fullmatch, values or ())):
            return Requirement(key, values, not (negated or operator == "!=" or set_operator == "notin"))
    raise bad_request(f"unable to parse requirement: {term!r}")


def from_object(selector: Json) -> Selector:
    return [Requirement(key, (value,), True) for key, value in selector.get("matchLabels", {}).items()] + [
        Requirement(term["key"], tuple(term.get("values", ())) or None, term["operator"] in ("In", "Exists"))
        for term in selector.get("matchExpressions", ())
    ]


def matches(selector: Selector, labels: dict[str, str]) -> bool:
    return all(
        (key in labels and (values is None or labels[key] in values)) == wanted
        for key, values, wanted in selector
    )


def fragment(selector: Selector) -> bytes:
    """Text that every match holds, so that a scan can pass over most objects without decoding them."""
    for key, values, wanted in selector:
        if wanted:
            return (f'"{key}":"{values[0]}"' if values and len(values) == 1 else f'"{key}":').encode()
    return b""
