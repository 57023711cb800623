"""`okta.user_types`, `okta.users` and `okta.user_rules`.

Profile values stay text here: only the type's schema in Okta says whether `010` is a number.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, model_validator

from heeler.config.fields import AnyCase, Invalid, Mode, Name, Names, ProfileValue, Section, refuse

MAX_USER_TYPES = 10  # the default type and nine more

Profile = dict[Name, ProfileValue]
ScalarType = Annotated[Literal["string", "boolean", "integer", "number"], AnyCase]
AttributeType = Annotated[Literal["string", "boolean", "integer", "number", "array"], AnyCase]
SelfAccess = Annotated[Literal["hide", "read_only", "read_write"], AnyCase]
Scalar = str | bool | int | float

_TRUTH = {"true": True, "yes": True, "false": False, "no": False}
_WHOLE = re.compile(r"[-+]?[0-9]{1,18}")
_DECIMAL = re.compile(r"[-+]?([0-9]{1,18}\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


def fold_login(login: str) -> str:
    """Okta holds two logins to be the same if they differ only in letter case and accents."""
    if login.isascii():
        return login.lower()
    # Only the block of accents: in other scripts a combining mark makes a different letter.
    letters = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", login.lower()))
    return unicodedata.normalize("NFC", letters)


def parse_scalar(text: str, type_name: str) -> Scalar:
    """The value that `text` stands for in an attribute of this type. Raises ValueError."""
    word = text.strip().lower()
    if type_name == "boolean":
        if word not in _TRUTH:
            raise ValueError(f"`{text}` is not true or false")
        return _TRUTH[word]
    if type_name in ("integer", "number") and _WHOLE.fullmatch(word):
        return int(word)
    if type_name == "integer":
        raise ValueError(f"`{text}` is not a whole number")
    if type_name == "number":
        if not _DECIMAL.fullmatch(word):
            raise ValueError(f"`{text}` is not a number")
        return float(word)
    return text


def _repeats(names: Iterable[str]) -> Iterator[int]:
    first: dict[str, int] = {}
    return (index for index, name in enumerate(names) if first.setdefault(name, index) != index)


class Items(Section):
    """The elements of an `array` attribute."""

    type: ScalarType = "string"
    enum: Names | None = None


class Attribute(Section):
    """A custom attribute. Only the fields given here are kept correct."""

    type: AttributeType
    title: Name | None = Field(None, description="A new attribute's title is its name.")
    description: Name | None = None
    required: bool | None = None
    enum: Names | None = None
    items: Items | None = None
    min_length: NonNegativeInt | None = Field(None, alias="minLength")
    max_length: NonNegativeInt | None = Field(None, alias="maxLength")
    self_access: SelfAccess | None = Field(None, description="A new attribute is `read_only` to its user.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        refuse(self._problems())
        return self

    def _problems(self) -> Iterator[Invalid]:
        if self.items and self.type != "array":
            yield Invalid("only an attribute of type `array` has items", "items")
        if self.enum is not None and self.type == "array":
            yield Invalid("an array's choices go under `items`: `items: {enum: [...]}`", "enum")
        if self.type != "string" and (self.min_length, self.max_length) != (None, None):
            yield Invalid("only an attribute of type `string` has a length")
        if self.max_length is not None and (self.min_length or 0) > self.max_length:
            yield Invalid("`minLength` is greater than `maxLength`")
        yield from _enum_problems(self.enum, self.type, "enum")
        if self.items:
            yield from _enum_problems(self.items.enum, self.items.type, "items", "enum")


def _enum_problems(choices: tuple[str, ...] | None, type_name: str, *path: str) -> Iterator[Invalid]:
    if choices == ():
        yield Invalid("name some choices, or leave it out", *path)
    for index, choice in enumerate(choices or ()):
        try:
            parse_scalar(choice, type_name)
        except ValueError as error:
            yield Invalid(str(error), *path, index)


class UserType(Section):
    """A user type, created if missing. `user` is the name of Okta's default type."""

    mode: Mode | None = None
    display_name: Name | None = Field(None, description="A new type's display name is its name.")
    description: Name | None = None
    attributes: dict[Name, Attribute] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _distinct_attributes(self) -> Self:
        refuse(_case_clashes(list(self.attributes), "attributes"))
        return self


def _case_clashes(names: list[str], *path: str) -> Iterator[Invalid]:
    for index in _repeats(name.casefold() for name in names):
        yield Invalid("differs from another name here only in letter case; keep one", *path, names[index])


class DeclaredUser(Section):
    """A user who is created if missing, then kept correct. Attributes and groups not named are left alone."""

    login: Name
    mode: Mode | None = None
    type: Name | None = None
    profile: Profile = Field(default_factory=dict)
    groups: Names = ()
    activate: bool = Field(True, description="False leaves a new user STAGED.")
    send_email: bool = Field(False, description="Whether Okta sends its activation email.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.login.count("@") > 1 and re.search(r"[,;\s]", self.login):
            raise Invalid(f"`{self.login}` reads as one login; give each user an entry", "login")
        if self.profile.get("login", self.login) != self.login:
            raise Invalid("differs from the entry's `login`; leave it out", "profile", "login")
        if self.send_email and not self.activate:
            raise Invalid("the email is sent on activation, which `activate: false` turns off", "send_email")
        return self


class UserMatch(Section):
    """Every part given must match. Within a list, any one may."""

    profile: Profile = Field(default_factory=dict, description="Globs; null matches an empty attribute.")
    groups: Names | None = None
    type: Names | None = None

    @model_validator(mode="after")
    def _no_empty_lists(self) -> Self:
        empty: list[tuple[str, ...]] = [("profile", name) for name, one in self.profile.items() if one == []]
        empty += [(field,) for field in ("groups", "type") if getattr(self, field) == ()]
        refuse(Invalid("an empty list matches nobody; name some, or leave it out", *path) for path in empty)
        return self


class UserRule(Section):
    """Applies to every user who matches `when` and is not in `users`."""

    name: Name
    mode: Mode | None = None
    when: UserMatch = Field(default_factory=UserMatch, description="Left out, it matches everyone.")
    type: Name | None = None
    defaults: Profile = Field(default_factory=dict, description="Filled in when empty.")
    profile: Profile = Field(default_factory=dict, description="Enforced.")
    groups: Names = ()
    require: Names = Field((), description="Attributes whose absence is reported.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        refuse(self._problems())
        return self

    def _problems(self) -> Iterator[Invalid]:
        if not (self.type or self.defaults or self.profile or self.groups or self.require):
            yield Invalid(
                "the rule does nothing; give it `type`, `defaults`, `profile`, `groups` or `require`"
            )
        for field in ("defaults", "profile"):
            if "login" in getattr(self, field):
                yield Invalid("logins are unique, so a rule cannot set one", field, "login")
        for name, value in self.defaults.items():
            if name in self.profile:
                yield Invalid("is also enforced under `profile`; keep one of the two", "defaults", name)
            elif not value:
                yield Invalid(
                    "an empty default fills nothing; give it a value, or remove it", "defaults", name
                )


def _distinct_types(types: dict[str, UserType]) -> dict[str, UserType]:
    if len(types) > MAX_USER_TYPES:
        raise Invalid(f"Okta allows {MAX_USER_TYPES} user types, counting the default one")
    refuse(_case_clashes(list(types)))
    return types


def _distinct_users(users: tuple[DeclaredUser, ...]) -> tuple[DeclaredUser, ...]:
    refuse(
        Invalid(f"`{users[index].login}` is declared twice; Okta ignores case and accents", index, "login")
        for index in _repeats(fold_login(user.login) for user in users)
    )
    return users


def _distinct_rules(rules: tuple[UserRule, ...]) -> tuple[UserRule, ...]:
    refuse(
        Invalid(f"two rules are named `{rules[index].name}`", index, "name")
        for index in _repeats(rule.name for rule in rules)
    )
    return rules


UserTypes = Annotated[dict[Name, UserType], AfterValidator(_distinct_types)]
DeclaredUsers = Annotated[tuple[DeclaredUser, ...], AfterValidator(_distinct_users)]
UserRules = Annotated[tuple[UserRule, ...], AfterValidator(_distinct_rules)]
