"""Baselines hold the policies that the config does not declare."""

import pytest

from tests.support.policies import CONSOLE, DENY, SESSION, Org, allow, config, rule, sign_on

TWO_FACTORS = {
    "name": "no single factor",
    "kind": "app_sign_on",
    "when": {"actions": {"appSignOn": {"access": "ALLOW"}}},
    "set": {"actions": {"appSignOn": {"verificationMethod": {"factorMode": "2FA"}}}},
    "except": ["Kiosk"],
}


@pytest.fixture
def org(world):
    return Org(world)


async def add_weak(org, name):
    await org.add_policy(name)
    await org.add_rule(name, "Weak", allow("1FA", reauthenticateIn="PT1H"))


async def test_a_new_policy_is_corrected_in_place(world, org, feed):
    await world.apply(config(baselines=[TWO_FACTORS]))
    world.only(feed)
    await add_weak(org, "New")
    await org.add_rule("New", "Out", {"appSignOn": allow("1FA")["appSignOn"] | DENY["appSignOn"]})
    ids = org.ids()

    await world.settle(feed)

    assert org.method("New", "Weak") == {"type": "ASSURANCE", "factorMode": "2FA", "reauthenticateIn": "PT1H"}
    assert (org.ids(), org.rules("New"), world.write_count) == (ids, ["Weak", "Out"], 1)
    [(title, text)] = world.alerts
    assert title == "Repaired: New"
    assert 'for baseline "no single factor"' in text


async def test_observe_mode_only_reports(world, org):
    await add_weak(org, "New")

    await world.apply(config(baselines=[TWO_FACTORS | {"mode": "observe"}]))

    [message] = (await org.problems()).values()
    assert 'rule "Weak" of "New"' in message
    assert world.write_count == 0


async def test_declared_exempt_and_account_management_policies_are_left_alone(world, org, feed):
    await add_weak(org, "Kiosk")
    await world.apply(config(sign_on("Ours", rule("Weak", allow("1FA"))), baselines=[TWO_FACTORS]))
    await world.restart()
    world.only(feed)
    await org.add_rule("Okta Account Management Policy", "Weak", allow("1FA"))
    await org.edit("Ours", name="Renamed")
    await org.edit("Kiosk", name="Lobby")

    await world.settle(feed)

    for policy in ("Ours", "Lobby", "Okta Account Management Policy"):
        assert org.method(policy, "Weak")["factorMode"] == "1FA"


async def test_taking_an_exempt_name_earns_no_exemption(world, org, feed):
    await add_weak(org, "Kiosk")
    await world.apply(config(baselines=[TWO_FACTORS]))
    world.only(feed)
    await add_weak(org, "New")
    new = org.rule("New", "Weak")
    await org.edit("New", name="Kiosk")

    await world.settle(feed)

    assert new["actions"]["appSignOn"]["verificationMethod"]["factorMode"] == "2FA"
    assert world.write_count == 1


async def test_a_rule_that_asks_for_more_keeps_its_value(world, org):
    await add_weak(org, "New")
    await org.add_rule("New", "Lax", allow(reauthenticateIn="PT24H"))
    half_a_day = {"actions": allow(reauthenticateIn="PT12H")}

    await world.apply(config(baselines=[TWO_FACTORS | {"set": half_a_day}]))

    assert org.method("New", "Weak") == {"type": "ASSURANCE", "factorMode": "2FA", "reauthenticateIn": "PT1H"}
    assert org.method("New", "Lax")["reauthenticateIn"] == "PT12H"


async def test_a_single_factor_chain_is_reported_since_no_field_can_correct_it(world, org):
    chain = [{"authenticationMethods": [{"key": "okta_password", "method": "password"}]}]
    await org.add_policy("New")
    await org.add_rule("New", "Chain", allow(type="AUTH_METHOD_CHAIN", chains=chain))

    await world.apply(config(baselines=[TWO_FACTORS]))

    [message] = (await org.problems()).values()
    assert "has a single factor" in message


async def test_a_session_baseline_covers_new_and_default_policies(world, org):
    short = {"actions": {"signon": {"session": {"maxSessionLifetimeMinutes": 480}}}}
    await world.apply(config(baselines=[{"name": "short", "kind": "session", "set": short}]))
    await org.add_policy("New", "session")
    await org.add_rule("New", "All", SESSION)

    await world.settle()

    for policy in (org.policy("New"), org.policy("Default Policy", "session")):
        [only] = policy.rules.values()
        assert only["actions"]["signon"]["session"]["maxSessionLifetimeMinutes"] == 480


async def test_with_nobody_protected_the_console_is_restored_but_not_narrowed(world, org):
    await org.add_rule(CONSOLE, "Weak", allow("1FA"))
    await world.apply(config(baselines=[TWO_FACTORS], protect=[]))
    [message] = (await org.problems()).values()
    assert "narrows the Admin Console" in message
    await org.approve()
    await org.edit(CONSOLE, "Weak", actions=allow("1FA"))

    await world.settle()

    assert (org.method(CONSOLE, "Weak")["factorMode"], await org.problems()) == ("2FA", {})
