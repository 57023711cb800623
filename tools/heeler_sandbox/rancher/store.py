"""Storage. Objects are kept as JSON text, which is compact, quick to list and cannot be aliased."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import lru_cache

import orjson

from heeler_sandbox.rancher.kinds import BINDINGS, EXT_TOKENS, GRBS, KINDS, Json

Key = tuple[str, str]  # namespace, name
SUBJECT_FIELDS = ("userName", "userPrincipalName", "groupPrincipalName", "groupName", "serviceAccount")
GRB_OWNER = "authz.management.cattle.io/grb-owner"


@lru_cache(maxsize=64)
def timestamp(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def created_at(doc: Json) -> float:
    return datetime.fromisoformat(doc["metadata"]["creationTimestamp"]).timestamp()


def key_of(doc: Json) -> Key:
    return doc["metadata"].get("namespace", ""), doc["metadata"]["name"]


def labels_of(doc: Json) -> dict[str, str]:
    return doc["metadata"].get("labels") or {}


def annotations_of(doc: Json) -> dict[str, str]:
    return doc["metadata"].get("annotations") or {}


def is_terminating(doc: Json) -> bool:
    return "deletionTimestamp" in doc["metadata"]


def _terms(resource: str, doc: Json) -> list[str]:
    """What `find` finds an object by."""
    if resource in BINDINGS:
        terms = [f"{field}={doc[field]}" for field in SUBJECT_FIELDS if doc.get(field)]
        if resource == GRBS:
            terms.append(f"role={doc['globalRoleName']}")
        owner = labels_of(doc).get(GRB_OWNER)
        return [*terms, f"owner={owner}"] if owner else terms
    if resource == "users":
        terms = [f"principal={principal}" for principal in doc.get("principalIds") or ()]
        return [*terms, f"username={doc['username']}"] if doc.get("username") else terms
    if resource in ("tokens", EXT_TOKENS):
        return [f"user={doc.get('userId')}"]
    return ["newUserDefault=true"] if doc.get("newUserDefault") else []


class Store:
    def __init__(self, now: Callable[[], float]) -> None:
        self.revision = 0
        self._now = now
        self._random = random.Random(0)
        self._objects: dict[str, dict[str, dict[str, bytes]]] = {resource: {} for resource in KINDS}
        self._unsorted: set[tuple[str, str]] = set()
        self._index: dict[str, dict[str, dict[Key, None]]] = {name: defaultdict(dict) for name in KINDS}

    def get(self, resource: str, name: str, namespace: str = "") -> Json | None:
        raw = self._objects[resource].get(namespace, {}).get(name)
        return None if raw is None else orjson.loads(raw)

    def find(self, resource: str, field: str, value: str) -> list[Json]:
        """Oldest first."""
        objects, keys = self._objects[resource], self._index[resource].get(f"{field}={value}", ())
        return [orjson.loads(objects[namespace][name]) for namespace, name in keys]

    def snapshot(self, resource: str, namespace: str = "") -> list[bytes]:
        """In etcd's order, which is by name and not by age."""
        spaces, found = self._objects[resource], list[bytes]()
        for space in [namespace] if namespace else sorted(spaces):
            if (resource, space) in self._unsorted:
                self._unsorted.remove((resource, space))
                spaces[space] = dict(sorted(spaces[space].items()))
            found += spaces.get(space, {}).values()
        return found

    def all(self, resource: str, namespace: str = "") -> Iterator[Json]:
        return map(orjson.loads, self.snapshot(resource, namespace))

    def stamp(self, resource: str, doc: Json) -> Json:
        """Gives a new object its type and identity."""
        kind, digits = KINDS[resource], f"{self._random.getrandbits(128):032x}"
        uid = f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"
        identity = {"uid": uid, "creationTimestamp": timestamp(int(self._now())), "generation": 1}
        typed = {"apiVersion": kind.api_version, "kind": kind.name}
        return typed | doc | {"metadata": doc["metadata"] | identity}

    def add(self, resource: str, doc: Json) -> Json:
        namespace, name = key_of(doc)
        if name in self._objects[resource].get(namespace, ()):
            raise ValueError(f"{KINDS[resource].name} {name!r} already exists")
        return self.put(resource, self.stamp(resource, doc))

    def put(self, resource: str, doc: Json) -> Json:
        self.revision += 1
        doc["metadata"]["resourceVersion"] = str(self.revision)
        key = namespace, name = key_of(doc)
        space = self._objects[resource].setdefault(namespace, {})
        if name in space:
            self._reindex(resource, key, _terms(resource, orjson.loads(space[name])), _terms(resource, doc))
        else:
            self._unsorted.add((resource, namespace))
            self._reindex(resource, key, [], _terms(resource, doc))
        space[name] = bytes(memoryview(orjson.dumps(doc)))  # a copy sheds the encoder's spare room
        return doc

    def remove(self, resource: str, doc: Json) -> None:
        self.revision += 1
        key = namespace, name = key_of(doc)
        stored = orjson.loads(self._objects[resource][namespace].pop(name))
        self._reindex(resource, key, _terms(resource, stored), [])

    def _reindex(self, resource: str, key: Key, before: list[str], after: list[str]) -> None:
        index = self._index[resource]
        for term in set(before).difference(after):
            del index[term][key]
        for term in set(after).difference(before):
            index[term][key] = None
