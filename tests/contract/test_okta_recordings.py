"""The Okta simulator against traffic recorded from real orgs."""

from statistics import mean

import pytest

from tests.support.okta_replay import replay
from tests.support.okta_replay_compare import Ids, differences
from tests.support.recordings import recording_files


@pytest.fixture
def scenarios():
    return recording_files()


async def replay_all(scenarios, *, seeded):
    return [outcome for path in scenarios for outcome in await replay(path, seeded=seeded)]


def shares(outcomes):
    """Of the exchanges with the same status, and of those with the same status and body."""
    return mean(o.same_status for o in outcomes), mean(not o.difference for o in outcomes)


def summary(title, outcomes):
    statuses, whole = shares(outcomes)
    matching = sum(not outcome.difference for outcome in outcomes)
    return f"\n{title}: {matching} of {len(outcomes)} exchanges match ({whole:.1%}); statuses {statuses:.1%}"


async def test_seeded_with_the_recorded_org_the_simulator_answers_as_okta_did(scenarios, capsys):
    """okta_replay_seed says what is copied from the recording."""
    outcomes = await replay_all(scenarios, seeded=True)

    with capsys.disabled():
        print(summary("Okta replay, seeded", outcomes), *(o for o in outcomes if o.difference), sep="\n")
    assert shares(outcomes)[1] >= 0.95


async def test_a_fresh_simulator_gives_oktas_statuses(scenarios, capsys):
    """Nothing is seeded, so bodies differ wherever they show the recorded org's own objects or features."""
    outcomes = await replay_all(scenarios, seeded=False)

    with capsys.disabled():
        print(summary("Okta replay, not seeded", outcomes))
        print(
            f"{sum(o.only_extra_fields for o in outcomes)} more differ only by fields that the simulator adds"
        )
    assert shares(outcomes)[0] >= 0.9


ONE, TWO, OURS = "00g1aaaaaaaaaaaaA1d7", "00g2aaaaaaaaaaaaA1d7", "00g3aaaaaaaaaaaaA1d7"


@pytest.mark.parametrize(
    ("recorded", "ours", "same"),
    [
        ({"id": ONE, "href": f"/groups/{ONE}"}, {"id": OURS, "href": f"/groups/{OURS}"}, True),
        ({"activated": "2025-01-01T00:00:00.000Z"}, {"activated": "2027-01-01T00:00:00.000Z"}, True),
        ({"activated": "2025-01-01T00:00:00.000Z"}, {"activated": None}, False),
        ([ONE, TWO], [OURS, OURS], False),
        ({"a": None}, {}, False),
        ({}, {"a": []}, False),
        (["a", "b"], ["b", "a"], False),
        ({"priority": 1}, {"priority": True}, False),
    ],
)
def test_the_comparison_excuses_only_ids_and_times(recorded, ours, same):
    assert (not list(differences(recorded, ours, Ids()))) == same
