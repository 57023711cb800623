"""Paths and selectors, built so that no name can widen a call to a whole collection."""

import re
from collections.abc import Mapping
from urllib.parse import quote

from heeler.errors import Blocked

API = "/apis/management.cattle.io/v3"

_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)
_LABEL_KEY = re.compile(rf"([-a-z0-9.]+/)?{_LABEL_VALUE.pattern}", re.ASCII)


def segment(name: str) -> str:
    """One part of a path. An empty one would turn a call on an object into one on its collection."""
    if name in ("", ".", "..") or "/" in name or "%" in name:
        raise Blocked(f"{name!r} cannot be the name of anything in Rancher")
    return quote(name, safe="")


def collection(resource: str, namespace: str) -> str:
    return (f"{API}/namespaces/{segment(namespace)}/" if namespace else f"{API}/") + segment(resource)


def selector(labels: Mapping[str, str]) -> str:
    for key, value in labels.items():
        if not (_LABEL_KEY.fullmatch(key) and _LABEL_VALUE.fullmatch(value)):
            raise Blocked(f"Cannot select Rancher objects by {key}={value!r}: that is not a valid label")
    return ",".join(f"{key}={value}" for key, value in labels.items())
