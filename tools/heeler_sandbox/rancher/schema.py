"""The checks that the API server makes of an object's shape."""

import re

from heeler_sandbox.rancher.admission import check_configuration
from heeler_sandbox.rancher.errors import bad_request, invalid
from heeler_sandbox.rancher.kinds import WEBHOOKS, Json, Kind
from heeler_sandbox.rancher.selectors import LABEL_KEY, LABEL_VALUE
from heeler_sandbox.rancher.store import annotations_of, labels_of

_PART = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NAME = re.compile(rf"{_PART}(\.{_PART})*")
_ENVELOPE = ("apiVersion", "kind", "metadata")
_METADATA = {
    **dict.fromkeys(("name", "generateName", "namespace", "resourceVersion", "uid"), str),
    **dict.fromkeys(("labels", "annotations"), dict),
    "finalizers": [str],
}


def _fits(value: object, shape: object) -> bool:
    """Rancher would store some of what this refuses, and fail later when it read it."""
    if isinstance(shape, list):
        return isinstance(value, list) and all(_fits(item, shape[0]) for item in value)
    if not isinstance(shape, dict):
        return type(value) is shape
    if not isinstance(value, dict):
        return False
    fields = dict.fromkeys(value, shape["*"]) if "*" in shape else shape
    return all(
        not name.endswith("!") if (found := value.get(name.rstrip("!"))) is None else _fits(found, inner)
        for name, inner in fields.items()
    )


def unknown_fields(kind: Kind, doc: Json) -> list[str]:
    if kind.open_schema:
        return []
    return [field for field in doc if field not in kind.fields and field not in _ENVELOPE]


def decoded(kind: Kind, doc: Json) -> Json:
    """Drops unknown fields and nulls, and refuses what could not be read at all."""
    metadata, unknown = doc.get("metadata") or {}, unknown_fields(kind, doc)
    if not isinstance(metadata, dict):
        raise bad_request("metadata must be an object")
    metadata = {key: value for key, value in metadata.items() if value not in (None, "", {}, [])}
    if not _fits(metadata, _METADATA):
        raise bad_request("cannot unmarshal metadata")
    doc = {key: value for key, value in doc.items() if key not in unknown and value is not None}
    doc["metadata"] = metadata
    if not all(isinstance(text, str) for text in (*labels_of(doc).values(), *annotations_of(doc).values())):
        raise bad_request("cannot unmarshal metadata: labels and annotations must be strings")
    for field, shape in kind.fields.items():
        if field in doc and not _fits(doc[field], shape):
            raise invalid(kind, metadata.get("name", ""), f"{field}: Invalid value: wrong type or incomplete")
    return doc


def check(kind: Kind, doc: Json) -> None:
    name = doc["metadata"].get("name", "")
    if len(name) > 253 or not _NAME.fullmatch(name):
        raise invalid(kind, name, "metadata.name: Invalid value: must be a lowercase RFC 1123 subdomain")
    for key, value in labels_of(doc).items():
        if not (LABEL_KEY.fullmatch(key) and LABEL_VALUE.fullmatch(value)):
            raise invalid(kind, name, f'metadata.labels: Invalid value: "{key}": "{value}"')
    for key in annotations_of(doc):
        if not LABEL_KEY.fullmatch(key.lower()):
            raise invalid(kind, name, f'metadata.annotations: Invalid value: "{key}"')
    for field in kind.required:
        if field not in doc:
            raise invalid(kind, name, f"{field}: Required value")
    if kind.resource == WEBHOOKS:
        check_configuration(doc)
