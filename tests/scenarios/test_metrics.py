"""The numbers that the dashboard shows and the alarms watch."""

import pytest

from tests.support.access import Company
from tests.support.engine import pause, staffed
from tests.support.world import open_world


def last(world, *names):
    return [world.metrics[name][-1] for name in names]


async def test_keys_are_counted_by_status_also_while_a_sweep_is_under_way(world, company):
    await staffed(company, 5, 9, people_losing_access=1)
    company.hire("new", "engineering")
    await pause(world, "s0@example.com")
    for name in ("p0", "p1", "p2"):
        await company.leave(name, "engineering")
        await world.settle()
    await company.join("s0", "engineering")
    await world.tick(900)
    names = ("KeysHeld", "KeysPaused", "KeysWaiting", "KeysBlocked", "KeysRetrying", "KeysDrifted")
    await world.tick()
    assert last(world, *names) == [2, 1, 1, 0, 0, 0]
    [in_sync] = last(world, "KeysInSync")
    world.fail("okta", path=r"/groups\?", status=503)
    for _ in range(2):
        await world.tick(900)
    assert last(world, "KeysInSync") == [in_sync] >= [11]


async def test_the_ages_of_the_poll_and_the_sweep_grow_in_an_outage_and_fall_after_it(world, company):
    await staffed(company, 1)
    world.fail("okta", status=503)
    for _ in range(3):
        await world.tick(900)
    assert min(last(world, "PollAgeSeconds", "SweepAgeSeconds")) >= 2700
    world.heal()
    for _ in range(2):
        await world.tick()
    assert max(last(world, "PollAgeSeconds", "SweepAgeSeconds")) <= 65


@pytest.mark.parametrize("then", ["retry", "poll"])
async def test_the_time_to_repair_runs_from_the_event_and_an_outage_is_no_missed_hook(world, company, then):
    await staffed(company, 1)
    world.fail("rancher", status=503)
    await company.leave("p0", "engineering")
    await world.settle()
    world.heal()
    world.clock.advance(120)
    await (world.wait(0) if then == "retry" else world.settle("poll"))
    [seconds] = world.metrics["RepairSeconds"]
    assert 120 <= seconds < 135 and "OktaHookMissed" not in world.metrics


@pytest.mark.parametrize("silent", [False, True])
async def test_a_hook_that_has_gone_silent_shows(world, company, silent):
    await staffed(company, 1)
    company.hire("new", "engineering")
    world.drop_hooks(silent)
    await company.leave("p0", "engineering")
    await company.login("new")
    await world.settle()
    world.clock.advance(30)
    await world.settle("poll")
    await world.sweep()
    assert [name in world.metrics for name in ("OktaHookMissed", "RancherHookMissed")] == [silent] * 2
    assert sum(world.metrics["Writes"]) == world.write_count


async def test_the_use_of_oktas_rate_limit_is_a_percentage_of_the_fullest_bucket():
    async with open_world(sandbox={"rate_limits": True}) as world:
        await staffed(Company(world), 1)
        world.okta.rate_limits.per_minute["/logs"] = 4
        await world.tick(61)
        assert last(world, "OktaRateLimitUse") == [25]
