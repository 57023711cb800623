"""An upgrade must not rewrite a tenant's policies.

Each folder of tests/fixtures/policies holds a config, and what one release sent to Okta for it. Such a folder
is never edited. To add one, copy a `heeler.yaml` into a new folder and run these tests.
"""

import json
import re
from pathlib import Path

import pytest

from heeler.okta.client import OktaClient
from tests.support.policies import Org

RELEASES = sorted((Path(__file__).parents[1] / "fixtures" / "policies").iterdir())


@pytest.fixture
async def org(world):
    org = Org(world)
    await org.add_zone("Office")
    world.okta.add_user_type("customer")
    return org


def ids_by_name(org):
    store, ids = org.store, {}
    for policy in store.policies.values():
        name = f"{policy.type} {policy.doc['name']}"
        ids |= {name: policy.id} | {f"{name}/{rule['name']}": rule["id"] for rule in policy.rules.values()}
    ids |= {f"group {group.doc['profile']['name']}": group.id for group in store.groups.values()}
    ids |= {f"user {user.doc['profile']['login']}": user.id for user in store.users.values()}
    ids |= {f"app {app.doc['label']}": app.id for app in store.apps.values()}
    ids |= {f"type {type.doc['name']}": type.doc["id"] for type in store.user_types.values()}
    return ids | {f"zone {zone['name']}": zone["id"] for zone in store.zones.values()}


async def record(org, monkeypatch, folder):
    writes, write = [], OktaClient.write

    async def noting(self, method, path, body=None, *, params=None):
        query = f"?activate={str(params['activate']).lower()}" if params else ""
        writes.append([method, path + query, body])
        return await write(self, method, path, body, params=params)

    monkeypatch.setattr(OktaClient, "write", noting)
    await org.world.apply((folder / "heeler.yaml").read_text())
    text = "".join(json.dumps(write, sort_keys=True) + "\n" for write in writes)
    for name, id in ids_by_name(org).items():
        text = text.replace(id, f"<{name}>")
    (folder / "writes.jsonl").write_text(text)


@pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)
async def test_what_a_release_wrote_is_left_alone(world, org, monkeypatch, folder):
    if not (folder / "writes.jsonl").exists():
        await record(org, monkeypatch, folder)
        pytest.fail(f"recorded this release's writes in {folder}: commit them")
    for line in (folder / "writes.jsonl").read_text().splitlines():
        await org.call(*json.loads(re.sub(r"<(.+?)>", lambda name: ids_by_name(org)[name[1]], line)))

    plan = await world.plan((folder / "heeler.yaml").read_text())

    assert (plan["keys"], list(plan["statuses"])) == ([], ["in_sync"])
