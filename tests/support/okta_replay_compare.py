"""Compares a recorded reply with the simulator's, leaving aside only ids and times."""

import json
import re

# Three characters for the sort of object, fourteen of its own, and three for Okta's cell.
ID = re.compile(r"(?<![A-Za-z0-9])[a-z0]{2}[a-z][A-Za-z0-9]{14}\d[a-z\d]\d(?![A-Za-z0-9])")
TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")
# Older releases answer null for a rule's times, and every error has its own id.
UNCOMPARED = {"created", "lastUpdated", "errorId"}
APP_FIELDS = ("id", "name", "label", "status", "signOnMode")
APP_LINKS = ("policies", "accessPolicy")


class Ids(dict):
    """Recorded id to the simulator's, one to one."""

    def translate(self, value):
        return json.loads(ID.sub(lambda found: self.get(found[0], found[0]), json.dumps(value)))

    def agree(self, recorded, ours):
        if recorded[:3] == ours[:3] and recorded not in self and ours not in self.values():
            self[recorded] = ours
        return ours in (recorded, self.get(recorded))


def differences(recorded, ours, ids, at=""):
    if isinstance(recorded, dict) and isinstance(ours, dict):
        for key in recorded | ours:
            if key not in ours or key not in recorded:
                yield f"{at}.{key} is {'missing' if key in recorded else 'extra'}"
            elif key not in UNCOMPARED:
                yield from differences(recorded[key], ours[key], ids, f"{at}.{key}")
    elif isinstance(recorded, list) and isinstance(ours, list):
        if len(recorded) != len(ours):
            yield f"{at} has {len(ours)} items, not {len(recorded)}"
        else:
            for index, pair in enumerate(zip(recorded, ours, strict=True)):
                yield from differences(*pair, ids, f"{at}[{index}]")
    elif not _same_value(recorded, ours, ids):
        yield f"{at} is {ours!r}, not {recorded!r}"


def _same_value(recorded, ours, ids):
    if not (isinstance(recorded, str) and isinstance(ours, str)):
        return recorded == ours and isinstance(recorded, bool) == isinstance(ours, bool)
    if TIME.fullmatch(recorded):
        return bool(TIME.fullmatch(ours))
    return ID.sub("", recorded) == ID.sub("", ours) and all(
        ids.agree(*pair) for pair in zip(ID.findall(recorded), ID.findall(ours), strict=True)
    )


def in_our_id_order(users, ids):
    """Okta lists users by id, so the order of such a list follows from which ids were handed out."""
    keys = [user["id"] for user in users]
    return sorted(users, key=lambda user: ids.get(user["id"], "")) if keys == sorted(keys) else users


def as_recorded(app, recorded):
    """Recorded apps keep only a few fields, and the name that Okta makes up for a custom app is masked."""
    if isinstance(app, list):
        return [as_recorded(item, None) for item in app]
    cut = {name: app[name] for name in APP_FIELDS}
    if recorded and recorded["name"].startswith("existing-") and app["name"].startswith("sandbox_"):
        cut["name"] = recorded["name"]
    return cut | {"_links": {name: link for name, link in app["_links"].items() if name in APP_LINKS}}
