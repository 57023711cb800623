"""Another writer that keeps undoing a repair slows Heeler down, and never wins."""

import shlex

from tests.support.engine import holders, pause, staffed, unbind


async def fight(company, rounds, apart=20):
    for _ in range(rounds):
        await company.world.wait(apart)
        await unbind(company, "p0")
        await company.world.settle()


async def test_the_third_repair_in_ten_minutes_names_the_other_writer_and_the_pause_command(world, company):
    await staffed(company, 1)
    await fight(company, 2)
    assert (holders(company), world.alerts) == ({"p0"}, [])
    await fight(company, 1)
    [(title, text)] = world.alerts
    assert title == "Another writer keeps changing p0@example.com"
    assert f"last by {world.rancher.admin_user}" in text

    command = shlex.split(text.rpartition("Next: ")[2])
    assert command[:2] == ["heeler", "pause"]
    await pause(world, command[2])
    await fight(company, 1)
    await world.wait(600)
    assert (await company.status("p0")).status == "paused"


async def test_repairs_slow_down_on_that_object_alone_and_never_stop(world, company):
    await staffed(company, 2)
    await fight(company, 3)
    for _ in range(4):
        await fight(company, 1)
        await world.sweep()
        assert (holders(company), (await company.status("p0")).status) == ({"p1"}, "retrying")
        await world.wait(300)
        assert holders(company) == {"p0", "p1"}
    await fight(company, 1)
    await company.join("p0", "sre")
    await unbind(company, "p1")
    await world.settle()
    assert (holders(company), holders(company, "cluster-owner"), len(world.alerts)) == ({"p1"}, {"p0"}, 1)


async def test_repairs_that_are_far_apart_are_no_fight_and_a_fight_is_forgotten(world, company):
    await staffed(company, 1)
    await fight(company, 4, apart=301)
    assert (holders(company), world.alerts) == ({"p0"}, [])
    await fight(company, 2)
    await world.wait(301)
    await fight(company, 1, apart=601)
    await fight(company, 1)
    assert (holders(company), len(world.alerts)) == ({"p0"}, 1)


async def test_someone_who_really_comes_and_goes_is_no_fight(world, company):
    await staffed(company, 1)
    for change in (company.leave, company.join) * 4:
        world.clock.advance(10)
        await change("p0", "engineering")
        await world.settle()
    assert (holders(company), world.alerts) == ({"p0"}, [])


async def test_a_leaver_who_is_enabled_again_and_again_is_disabled_at_once_each_time(world, company):
    await staffed(company, 1)
    await company.lifecycle("p0", "deactivate")
    await world.settle()
    for _ in range(5):
        world.clock.advance(10)
        await world.rancher.patch("users", company.user_name("p0"), {"enabled": True})
        await world.settle()
        assert not company.is_enabled("p0")
    assert [title for title, _ in world.alerts] == ["Another writer keeps changing p0@example.com"]
