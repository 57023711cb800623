"""The part of CEL that match conditions use: fields, literals, has(), !, ==, !=, && and ||."""

import re
from collections.abc import Callable
from functools import lru_cache

from heeler_sandbox.rancher.kinds import Json

# Reading a field that is not there raises LookupError, as it is an error in CEL.
Expression = Callable[[Json], object]

_TOKEN = re.compile(r"""&&|\|\||[=!]=|"[^"\\]*"|'[^'\\]*'|[A-Za-z_][\w.]*|\S""")
_LITERALS = {"true": True, "false": False, "null": None}
_MOST_TOKENS = 400


@lru_cache(maxsize=128)
def compile_expression(text: str) -> Expression:
    """Raises ValueError for anything that it does not understand."""
    tokens = ["", *reversed(_TOKEN.findall(text))]
    if len(tokens) > _MOST_TOKENS or text.count("(") > _MOST_TOKENS // 4:
        raise ValueError("the expression is too long")
    expression = _junction(tokens, "||")
    _expect(tokens, "")
    return expression


def _expect(tokens: list[str], token: str) -> None:
    if (found := tokens.pop()) != token:
        raise ValueError(f"unexpected {found!r}")


def _junction(tokens: list[str], operator: str) -> Expression:
    parts: list[Expression] = []
    while not parts or (tokens[-1] == operator and tokens.pop()):
        parts.append(_junction(tokens, "&&") if operator == "||" else _comparison(tokens))
    decisive = operator == "||"

    def evaluate(scope: Json) -> object:
        failure = None
        for part in parts:
            try:
                if part(scope) is decisive:
                    return decisive
            except LookupError as error:  # forgiven if another operand decides
                failure = error
        if failure:
            raise failure
        return not decisive

    return evaluate if len(parts) > 1 else parts[0]


def _comparison(tokens: list[str]) -> Expression:
    left = _operand(tokens)
    if tokens[-1] not in ("==", "!="):
        return left
    equal, right = tokens.pop() == "==", _operand(tokens)
    return lambda scope: (left(scope) == right(scope)) == equal


def _operand(tokens: list[str]) -> Expression:
    token = tokens.pop()
    if token == "!":
        negated = _operand(tokens)
        return lambda scope: not negated(scope)
    if token == "(":
        inner = _junction(tokens, "||")
        _expect(tokens, ")")
        return inner
    if token == "has":
        _expect(tokens, "(")
        path, _, field = tokens.pop().rpartition(".")
        parent = _path(path)
        _expect(tokens, ")")
        return lambda scope: field in _fields(parent(scope))
    if token in _LITERALS or (len(token) > 1 and token[0] in "\"'"):
        return lambda _scope: _LITERALS.get(token, token[1:-1])
    return _path(token)


def _path(text: str) -> Expression:
    steps = text.split(".")
    if steps[0] not in ("object", "oldObject", "request"):
        raise ValueError(f"unexpected {text!r}")

    def evaluate(scope: Json) -> object:
        value: object = scope
        for step in steps:
            value = _fields(value)[step]
        return value

    return evaluate


def _fields(value: object) -> Json:
    if not isinstance(value, dict):
        raise LookupError("not an object")
    return value
