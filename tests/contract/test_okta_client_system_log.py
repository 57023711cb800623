"""Polling Okta's System Log."""

import pytest

from heeler.errors import Retry
from heeler.okta.system_log import read_events

CREATED = "group.lifecycle.create"


async def create(okta, name):
    await okta.write("POST", "/groups", {"profile": {"name": name}})


def group_names(events):
    return [event["target"][0]["displayName"] for event in events]


async def test_each_event_is_read_once(rig, okta):
    types = [CREATED, *(f"application.policy.sign_on.made_up.{n}" for n in range(80))]
    await create(okta, "before")
    rig.clock.advance(10)
    since, cursor, pages = rig.clock.now(), None, []
    for names in (["a", "b"], [], ["c"]):
        for name in names:
            await create(okta, name)
        events, cursor = await read_events(okta, types, cursor, since)
        pages.append(group_names(events))
    assert pages == [["a", "b"], [], ["c"]]


async def test_unusable_cursor_falls_back_to_since(rig, okta):
    await create(okta, "a")
    _, cursor = await read_events(okta, [CREATED], None, 0)
    _, other_types = await read_events(okta, ["user.lifecycle.create"], None, 0)
    for unusable in (other_types, cursor.replace("after=", "after=x"), "garbage"):
        events, _ = await read_events(okta, [CREATED], unusable, 0)
        assert group_names(events) == ["a"]


async def test_outage_does_not_discard_the_cursor(rig, okta):
    _, cursor = await read_events(okta, [CREATED], None, 0)
    rig.fault(path="after=", status=500)
    with pytest.raises(Retry):
        await read_events(okta, [CREATED], cursor, 0)
