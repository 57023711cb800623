"""Entries as newcomers write them: names that do not exist yet, and no rules."""

import json

import pytest

from heeler.engine.plan import Status
from tests.support.policies import ENROLL, Org, allow, config, mfa, rule, sign_on

PASSWORDS = {"name": "Long", "kind": "password", "settings": {"password": {"complexity": {"minLength": 14}}}}


@pytest.fixture
def org(world):
    return Org(world)


def without_rules(entry):
    return {key: value for key, value in entry.items() if key != "rules"}


@pytest.mark.parametrize("feed", ["hooks", "poll"])
async def test_an_entry_heals_as_soon_as_its_group_is_created(world, org, feed):
    world.only(feed)
    await world.apply(config(mfa(groups=["new"]), sign_on("Web", rule("New", allow(), "new"))))
    assert (await org.status("Web")).status == "blocked"

    await org.call("POST", "/groups", {"profile": {"name": "new"}})
    await world.settle(feed)

    assert (org.order("mfa_enroll"), org.rules("Web"), await org.problems()) == (["Strong MFA"], ["New"], {})


async def test_a_group_that_the_config_creates_is_only_waited_for(world, org):
    declared = json.loads(config(mfa(groups=["Vendors"])))
    declared["okta"]["user_rules"] = [{"name": "v", "when": {"groups": "contractors"}, "groups": "vendors"}]

    plan = await world.plan(json.dumps(declared))
    await world.apply(json.dumps(declared))

    assert [key["status"] for key in plan["keys"] if key["key"] == "policy/mfa_enroll"] == [Status.WAITING]
    assert (org.order("mfa_enroll"), await org.problems(), world.alerts) == (["Strong MFA"], {}, [])


@pytest.mark.parametrize("entry", [without_rules(mfa()), PASSWORDS])
async def test_settings_apply_even_if_the_entry_gives_no_rules(world, org, entry):
    await world.apply(config(entry))
    [name] = org.rules(entry["name"])
    [default] = org.policy("Default Policy", entry["kind"]).rules.values()
    assert org.rule(entry["name"], name)["actions"] == default["actions"]
    ids = org.ids()

    await org.switch("deactivate", entry["name"], name)
    await world.settle()

    assert (org.rules(entry["name"]), org.ids(), await org.problems()) == ([name], ids, {})


async def test_a_policy_that_has_rules_of_its_own_is_given_none(world, org):
    await org.add_policy("Strong MFA", "mfa_enroll")
    await org.add_rule("Strong MFA", "Theirs", ENROLL)

    await world.apply(config(without_rules(mfa())))

    assert org.rules("Strong MFA") == ["Theirs"]


async def test_a_session_policy_that_never_applies_is_not_in_sync(world, org):
    await world.apply(config({"name": "Idle", "kind": "session"}))

    status = await org.status("session")
    assert status.status == "drifted"
    assert "no active rule" in status.message


async def test_a_renamed_rule_is_recognised_with_no_record_of_it(world, org):
    await org.add_policy("Web")
    id = await org.add_rule("Web", "Old name", allow())

    await world.apply(config(sign_on("Web", rule("All", allow()))))

    assert (org.rule("Web", "All")["id"], len(org.policy("Web").rules)) == (id, 2)
