"""User profiles: the base attributes, and what a type's schema lets a profile hold."""

import re
from collections.abc import Iterator
from typing import Any

from heeler_sandbox.okta.documents import Json, dig
from heeler_sandbox.okta.errors import OktaError, duplicate, invalid, read_only
from heeler_sandbox.okta.org import Org, User, UserType

EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.[^@\s]+")
TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "array": (list,),
    "object": (dict,),
}

_NAME = {"required": True, "minLength": 1, "maxLength": 50}
# name: (title, what the user may do with it, the rest)
_BASE: dict[str, tuple[str, str, Json]] = {
    "login": ("Username", "READ_ONLY", {"required": True, "minLength": 5, "maxLength": 100}),
    "firstName": ("First name", "READ_WRITE", _NAME),
    "lastName": ("Last name", "READ_WRITE", _NAME),
    "middleName": ("Middle name", "READ_ONLY", {}),
    "honorificPrefix": ("Honorific prefix", "READ_ONLY", {}),
    "honorificSuffix": ("Honorific suffix", "READ_ONLY", {}),
    "email": ("Primary email", "READ_WRITE", {"required": True, "format": "email"}),
    "title": ("Title", "READ_ONLY", {}),
    "displayName": ("Display name", "READ_ONLY", {}),
    "nickName": ("Nickname", "READ_ONLY", {}),
    "profileUrl": ("Profile Url", "READ_ONLY", {"format": "uri"}),
    "secondEmail": ("Secondary email", "READ_WRITE", {"format": "email"}),
    "mobilePhone": ("Mobile phone", "READ_WRITE", {"maxLength": 100}),
    "primaryPhone": ("Primary phone", "HIDE", {"maxLength": 100}),
    "streetAddress": ("Street address", "HIDE", {}),
    "city": ("City", "HIDE", {}),
    "state": ("State", "HIDE", {}),
    "zipCode": ("Zip code", "HIDE", {}),
    "countryCode": ("Country code", "HIDE", {"format": "country-code"}),
    "postalAddress": ("Postal Address", "HIDE", {}),
    "preferredLanguage": ("Preferred language", "READ_ONLY", {"format": "language-code"}),
    "locale": ("Locale", "READ_ONLY", {"format": "locale"}),
    "timezone": ("Time zone", "READ_ONLY", {"format": "timezone"}),
    "userType": ("User type", "READ_ONLY", {}),
    "employeeNumber": ("Employee number", "READ_ONLY", {}),
    "costCenter": ("Cost center", "READ_ONLY", {}),
    "organization": ("Organization", "READ_ONLY", {}),
    "division": ("Division", "READ_ONLY", {}),
    "department": ("Department", "READ_ONLY", {}),
    "managerId": ("ManagerId", "READ_ONLY", {}),
    "manager": ("Manager", "READ_ONLY", {}),
}


def attribute(title: str, action: str = "READ_ONLY") -> Json:
    return {
        "title": title,
        "type": "string",
        "mutability": "READ_WRITE",
        "scope": "NONE",
        "permissions": [{"principal": "SELF", "action": action}],
        "master": {"type": "PROFILE_MASTER"},
    }


def base_attributes() -> dict[str, Json]:
    return {name: attribute(title, action) | rest for name, (title, action, rest) in _BASE.items()}


def accepted_profile(org: Org, user_type: UserType, sent: Json, user: User | None) -> Json:
    """The profile as Okta stores it. Raises unless `sent` fits the type and may replace the user's."""
    attributes = user_type.base | user_type.custom
    profile = {name: value for name, value in sent.items() if value is not None}
    if user:
        _check_writable(attributes, profile, user)
    if problems := list(_problems(attributes, profile)):
        raise invalid("updateUser" if user else "newUser", *problems)
    if org.user_by_login(profile["login"]) not in (None, user):
        raise duplicate("login")
    _check_unique(org, attributes, profile, user)
    if org.quirks.keep_empty_strings or (user and user.sourced):
        return profile
    return {name: value for name, value in profile.items() if value != ""}


def _check_writable(attributes: dict[str, Json], profile: Json, user: User) -> None:
    for name, definition in attributes.items():
        if profile.get(name) == user.doc["profile"].get(name):
            continue
        if definition.get("mutability") == "READ_ONLY":
            raise read_only(name)
        if user.sourced and dig(definition, "master.type") != "OKTA":
            summary = "Operation failed because user profile is mastered under another system"
            raise OktaError(403, "E0000023", summary)


def _check_unique(org: Org, attributes: dict[str, Json], profile: Json, user: User | None) -> None:
    for name, value in profile.items():
        if value and attributes[name].get("unique") == "UNIQUE_VALIDATED":
            others = (other for other in org.users.values() if other is not user)
            if any(other.doc["profile"].get(name) == value for other in others):
                raise duplicate(name)


def _problems(attributes: dict[str, Json], profile: Json) -> Iterator[str]:
    for name in profile:
        if name not in attributes:
            yield f"Property name '{name}' is not defined in profile"
    for name, definition in attributes.items():
        if profile.get(name, "") != "":
            yield from (f"{name}: {problem}" for problem in _value_problems(definition, profile[name]))
        elif definition.get("required"):
            yield f"{name}: The field cannot be left blank"
    login, pattern = profile.get("login"), attributes["login"].get("pattern")
    if isinstance(login, str) and not re.fullmatch(pattern or EMAIL, login):
        yield f"login: Username must {'match the required pattern' if pattern else 'be an email address'}"


def _value_problems(definition: Json, value: Any) -> Iterator[str]:
    if type(value) not in TYPES[definition["type"]]:
        yield f"The value is not of type {definition['type']}"
    elif definition.get("enum") and value not in definition["enum"]:
        yield "The value is not one of those allowed"
    elif isinstance(value, list):
        for item in value:
            yield from _value_problems(definition["items"], item)
    elif isinstance(value, str):
        if not definition.get("minLength", 0) <= len(value) <= definition.get("maxLength", len(value)):
            yield "The value is too short or too long"
        if definition.get("format") == "email" and not EMAIL.fullmatch(value):
            yield "Does not match required pattern"
    elif not isinstance(value, dict) and not (
        definition.get("minimum", value) <= value <= definition.get("maximum", value)
    ):
        yield "The value is out of range"
