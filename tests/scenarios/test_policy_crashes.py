"""After every write an admin can sign in, and nobody gets in whom both the old and new config keep out."""

import random
from contextlib import suppress

import pytest

from heeler.hint import Hint
from tests.support.policies import (
    ADMIN,
    CONSOLE,
    DENY,
    KEY_ONLY,
    NO_SESSION,
    SESSION,
    SESSION_MFA,
    Org,
    after_each_write,
    allow,
    config,
    rule,
    session,
    sign_on,
)
from tests.support.policy_judge import PASSWORD, TWO_FACTORS, Attempt, admitted
from tests.support.world import Crash

ROUNDS = 20
ADMINS = rule("Admins", allow(), "admins")
OUT = rule("Out", DENY, "contractors")
STAFF = rule("Staff", KEY_ONLY, "engineering")
OFFICE = rule("Office", allow("1FA"), zones=["Office"])
SESSIONS = (
    session("Admins", SESSION_MFA, "admins"),
    session("Out", NO_SESSION, "contractors"),
    session("Staff", SESSION, "engineering"),
    session("Rest", NO_SESSION, "Everyone"),
)
STORIES = {
    "create": ([], [sign_on("New", OUT, STAFF, ADMINS, OFFICE, apps=[CONSOLE, "Wiki"])]),
    "create in use": ([], [sign_on(CONSOLE, OUT, ADMINS, OFFICE)]),
    "create sessions": ([], SESSIONS),
    "reorder rules": (
        [sign_on(CONSOLE, ADMINS, OUT, STAFF, OFFICE)],
        [sign_on(CONSOLE, STAFF, OUT, OFFICE, ADMINS)],
    ),
    "reorder sessions": (SESSIONS, [SESSIONS[index] for index in (2, 1, 0, 3)]),
    "move an app": (
        [sign_on("A", ADMINS, STAFF, apps=[CONSOLE, "Wiki"]), sign_on("B", OFFICE, apps=["Rancher"])],
        [sign_on("A", OFFICE, apps=["Wiki"]), sign_on("B", OUT, ADMINS, apps=[CONSOLE, "Rancher"])],
    ),
    "move an app to a new policy": (
        [sign_on("A", ADMINS, STAFF, apps=[CONSOLE, "Wiki"])],
        [sign_on("A", OFFICE, apps=["Wiki"]), sign_on("B", OUT, ADMINS, apps=[CONSOLE])],
    ),
}


@pytest.fixture
async def org(world):
    org = Org(world)
    await org.add_zone("Office")
    return org


def assert_safe(old, states, new):
    for state in states:
        assert state <= old | new
        assert {Attempt(ADMIN, CONSOLE, zone, TWO_FACTORS) for zone in (None, "Office")} <= state


async def test_the_judge_sees_a_hole_and_a_lockout(org):
    sound = admitted(org.store)
    await org.add_rule(CONSOLE, "Hole", allow("1FA"))
    assert Attempt("carl@example.com", CONSOLE, None, PASSWORD) in admitted(org.store) - sound
    await org.add_policy("Out", "session")
    await org.add_rule("Out", "All", NO_SESSION)
    assert admitted(org.store) == set()


@pytest.mark.parametrize("killed", [True, False], ids=["killed", "watched"])
@pytest.mark.parametrize("story", STORIES)
async def test_every_state_on_the_way_is_safe(world, org, monkeypatch, story, killed):
    before, after = STORIES[story]
    await world.apply(config(*before))
    old, states = admitted(org.store), []

    def judge(method, path):
        states.append(admitted(org.store))
        if killed:
            raise Crash

    after_each_write(monkeypatch, judge)
    await world.push(config(*after))
    keys = [key["key"] for key in (await world.plan(config(*after)))["keys"]]
    for _ in range(20):
        made = len(states)
        for key in keys:
            with suppress(Crash):
                await world.heeler.work([Hint(key, world.clock.now(), "operator")])
        await world.restart()
        if len(states) == made:
            break

    assert states
    assert (await world.plan(config(*after)))["keys"] == []
    assert_safe(old, states, admitted(org.store))
    assert all(len(org.named(entry["name"])) == 1 for entry in after)


async def test_a_check_that_moves_between_sessions_and_apps_is_never_missing(world, org, monkeypatch):
    in_sessions = (
        session("Out", NO_SESSION, "contractors"),
        sign_on("A", STAFF, apps=["Wiki"], catch_all="allow"),
    )
    in_apps = (
        session("Out", SESSION, "contractors"),
        sign_on("A", OUT, STAFF, apps=["Wiki"], catch_all="allow"),
    )
    await world.apply(config(*in_sessions))
    seen = set()
    after_each_write(monkeypatch, lambda method, path: seen.update(admitted(org.store)))

    await world.apply(config(*in_apps))
    await world.apply(config(*in_sessions))

    assert {attempt.app for attempt in seen if attempt.login == "carl@example.com"} == {
        CONSOLE,
        "Okta Dashboard",
        "Rancher",
    }


def random_rules(pick):
    rules = []
    for name in pick.sample("ABCDE", pick.randint(1, 4)):
        groups = pick.sample(["admins", "engineering", "contractors"], pick.randint(0, 2))
        zones = {"zones": ["Office"]} if pick.random() < 0.3 else {}
        rules.append(rule(name, pick.choice([DENY, allow("1FA"), allow(), KEY_ONLY]), *groups, **zones))
    return rules


def random_console(pick):
    return [sign_on(CONSOLE, *random_rules(pick), catch_all=pick.choice(["allow", "allow", "deny"]))]


def random_sessions(pick):
    groups = ["admins", "engineering", "contractors", "Everyone"]
    return [
        session(
            name,
            pick.choice([NO_SESSION, SESSION, SESSION_MFA]),
            pick.choice(groups),
            active=pick.random() < 0.8,
        )
        for name in pick.sample("ABCD", 4)
    ]


@pytest.mark.parametrize("entries", [random_console, random_sessions])
async def test_random_changes_are_safe_or_held(world, org, monkeypatch, entries):
    pick, states, applied = random.Random(5), [], 0
    after_each_write(monkeypatch, lambda method, path: states.append(admitted(org.store)))
    world.drop_hooks()
    for _ in range(ROUNDS):
        old = admitted(org.store)
        states.clear()
        await world.push(config(*entries(pick)))
        await world.sweep()

        statuses = [record.status for record in (await world.state.records.exceptions()).values()]
        assert statuses == [] or (statuses, states) == (["held"], [])
        assert_safe(old, states, admitted(org.store))
        applied += bool(states)
    assert applied >= ROUNDS // 5
