"""/zones"""

from heeler_sandbox.okta.call import LIFECYCLE, STATUS_AFTER, Call, Routes
from heeler_sandbox.okta.documents import Json, choice, lifecycle_link, link, listed, section, text
from heeler_sandbox.okta.errors import duplicate, for_status
from heeler_sandbox.okta.events import target
from heeler_sandbox.okta.org import Org
from heeler_sandbox.okta.policy_rules import log_rule
from heeler_sandbox.okta.scim import Dialect

routes = Routes("networkZones")
FILTER = Dialect({"eq"}, {"id", "usage", "system"})
SIDES = ("include", "exclude")


def new_zone(org: Org, body: Json, *, system: bool = False) -> Json:
    zone: Json = org.new_doc("nzo") | {"system": system, "status": "ACTIVE"}
    zone.update(_accepted(org, zone, body))
    org.zones[zone["id"]] = zone
    return zone


def _addresses(body: Json, name: str) -> list[Json] | None:
    addresses = []
    for entry in listed(body, name, dict):
        sort, value = choice(entry, "type", ["CIDR", "RANGE"]), text(entry, "value")
        addresses.append(
            {"type": sort, "value": value if sort == "CIDR" or "-" in value else f"{value}-{value}"}
        )
    return addresses or None


def _locations(body: Json, path: str) -> list[Json]:
    places = [
        {"country": text(place, "country"), "region": place.get("region")}
        for place in listed(body, path, dict)
    ]
    return sorted(places, key=lambda place: str(place["country"]))


def _accepted(org: Org, zone: Json, body: Json) -> Json:
    name = text(body, "name", 128)
    if any(other is not zone and other["name"] == name for other in org.zones.values()):
        raise duplicate("name")
    sort = choice(body, "type", [zone["type"]] if "type" in zone else ["IP", "DYNAMIC", "DYNAMIC_V2"])
    fields: Json = {"name": name, "type": sort, "usage": body.get("usage") or "POLICY"}
    if sort == "IP":
        return fields | {part: _addresses(body, part) for part in ("gateways", "proxies")}
    if sort == "DYNAMIC":
        fields.update(locations=_locations(body, "locations") or None, proxyType=body.get("proxyType"))
        return fields | ({"asns": asns} if (asns := listed(body, "asns", str)) else {})
    fields["locations"] = {side: _locations(section(body, "locations"), side) for side in SIDES}
    for part in ("ipServiceCategories", "asns"):
        fields[part] = {side: listed(section(body, part), side, str) for side in SIDES}
    return fields


def _render(org: Org, zone: Json) -> Json:
    href = org.href(f"zones/{zone['id']}")
    return zone | {
        "_links": {"self": link(href, "GET", "PUT", "DELETE")} | lifecycle_link(href, zone["status"])
    }


def _changed(call: Call, change: str, zone: Json) -> Json:
    zone["lastUpdated"] = call.org.timestamp()
    call.emit(f"zone.{change}", target("NetworkZoneEntity", zone["id"], zone["name"]))
    return _render(call.org, zone)


@routes.on("GET", "zones")
def list_zones(call: Call) -> list[Json]:
    zones = filter(FILTER.parse(call.query("filter")), call.org.zones.after(call.cursor))
    return call.page(_render(call.org, zone) for zone in zones)


@routes.on("POST", "zones")
def create_zone(call: Call) -> Json:
    return _changed(call, "create", new_zone(call.org, call.body()))


@routes.on("GET", "zones/{zone_id}")
def get_zone(call: Call, zone_id: str) -> Json:
    return _render(call.org, call.org.zones[zone_id])


@routes.on("PUT", "zones/{zone_id}")
def replace_zone(call: Call, zone_id: str) -> Json:
    zone, body = call.org.zones[zone_id], call.body()
    fields = _accepted(call.org, zone, body)
    if body.get("status"):  # unlike a policy's
        fields["status"] = choice(body, "status", STATUS_AFTER.values())
    zone.pop("asns", None)
    zone.update(fields)
    return _changed(call, "update", zone)


@routes.on("POST", f"zones/{{zone_id}}/{LIFECYCLE}")
def set_status(call: Call, zone_id: str, action: str) -> Json:
    zone = call.org.zones[zone_id]
    zone["status"] = STATUS_AFTER[action]
    return _changed(call, action, zone)


@routes.on("DELETE", "zones/{zone_id}")
def delete_zone(call: Call, zone_id: str) -> None:
    zone = call.org.zones[zone_id]
    if zone["system"]:
        raise for_status(403)
    call.org.zones.discard(zone_id)
    _changed(call, "delete", zone)
    for policy in call.org.policies.values():
        for rule in policy.rules.values():
            if any(zone_id in listed(rule, f"conditions.network.{side}", str) for side in SIDES):
                log_rule(call, "invalidate", policy, rule)
