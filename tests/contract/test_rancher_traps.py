"""The simulator is as awkward about people and bindings as Rancher is."""

from contextlib import AsyncExitStack

import pytest

from heeler.clock import ManualClock
from heeler.rancher.client import API
from heeler_sandbox.rancher import ApiError
from heeler_sandbox.sandbox import Sandbox
from tests.support.kube_target import CRTBS, send

ALICE, TEAM = "okta_user://alice@example.com", "okta_group://team"
MEMBER = [{"cluster": "prod", "project": None, "role": "cluster-member"}]


@pytest.fixture
async def start():
    async with AsyncExitStack() as stack:

        async def start(version="2.15"):
            return (await stack.enter_async_context(Sandbox(ManualClock(), rancher_version=version))).rancher

        yield start


@pytest.fixture
async def rancher(start):
    return await start()


async def bind(rancher, name="b", role="cluster-member", **subject):
    prod = rancher.cluster_id("prod")
    binding = {"metadata": {"name": name, "namespace": prod}, "clusterName": prod, "roleTemplateName": role}
    return await rancher.create(CRTBS, binding | (subject or {"userPrincipalName": ALICE}))


async def refusal(attempt):
    with pytest.raises(ApiError) as refused:
        await attempt
    return refused.value.code, refused.value.reason


@pytest.mark.parametrize(
    ("principal", "name", "label"),
    [
        (ALICE, "u-maspnb7ffm", "DTLN8OAVELPMASHQ5SNM2R39CDIK0PBOC5MN0R355PHMUR8"),
        ("okta_user://Alice@example.com", "u-xylhu2okec", "DTLN8OAVELPMASHQ5SNK2R39CDIK0PBOC5MN0R355PHMUR8"),
        (
            "okta_user://alexandra.montgomery@subsidiary.example.com",
            "u-6pr4hzg5er",
            "DTLN8OAVELPMASHQ5SNM2R35F1GMSP3IC4N6QRREEHJMURB5E9SK0SRLC9PMIP3",
        ),
    ],
)
async def test_a_first_login_makes_a_user_named_after_the_principal(rancher, principal, name, label):
    await rancher.login(principal)
    await rancher.flush()

    user, attribute = rancher.get("users", name), rancher.get("userattributes", name)
    assert user["metadata"]["labels"][label] == "hashed-principal-name"
    assert user["principalIds"] == [principal, f"local://{name}"]
    assert "enabled" not in user
    assert attribute["GroupPrincipals"] == {"okta": {"Items": None}}
    assert attribute["lastLogin"] == "2027-01-15T08:00:00Z"
    assert [binding["globalRoleName"] for binding in rancher.bindings(user=name)] == ["user"]


async def test_seeding_leaves_what_the_controllers_would(start):
    def shapes(rancher):
        user = rancher.user(ALICE)
        name = user["metadata"]["name"]
        docs = [user, rancher.get("userattributes", name), *rancher.bindings(user=name)]
        kept = ("labels", "annotations", "finalizers")
        return [doc | {"metadata": [doc["metadata"].get(field) for field in kept]} for doc in docs]

    seeded, played = await start(), await start()
    seeded.add_user(ALICE, groups=[TEAM])
    seeded.add_binding("cluster-member", cluster="prod", principal=ALICE)
    await played.login(ALICE, [TEAM])
    await bind(played)
    await played.flush()

    assert shapes(seeded) == shapes(played)


async def test_a_binding_makes_its_user_ahead_of_any_login_and_a_typo_leaves_a_stray(rancher):
    await bind(rancher, userPrincipalName="okta_user://Alice@example.com")
    await bind(rancher, "misplaced", groupPrincipalName=ALICE)
    await rancher.flush()

    assert rancher.get("users", "u-xylhu2okec")
    assert rancher.get("userattributes", "u-xylhu2okec") is None
    assert rancher.access(await rancher.login(ALICE)) == []
    assert rancher.access(await rancher.login("okta_user://Alice@example.com")) == MEMBER


@pytest.mark.parametrize("provider", ["okta", "genericoidc", "openldap", "activedirectory"])
async def test_the_access_mode_decides_who_may_log_in(rancher, provider):
    person, group = f"{provider}_user://p", f"{provider}_group://g"
    rancher.set_provider(provider, access_mode="restricted")
    assert await rancher.login(person, [group]) is None
    assert rancher.user(person) is None

    rancher.add_binding("admin", group=group)
    assert await rancher.login(person, [group]) is None
    await bind(rancher, groupPrincipalName=group)
    assert await rancher.login(person, [group])

    rancher.set_provider(provider, access_mode="required")
    assert await rancher.login(person, [group]) is None
    rancher.set_provider(provider, access_mode="required", allowed=[group])
    assert await rancher.login(person, [group])


async def test_stored_is_not_yet_granted_and_deleted_is_not_yet_gone(rancher):
    token, prod = await rancher.login(ALICE), rancher.cluster_id("prod")
    await rancher.flush()

    async def step(action, before, after):
        rancher.controllers.pause()
        await action
        await rancher.flush()
        assert rancher.access(token) == before
        rancher.controllers.resume()
        await rancher.flush()
        assert rancher.access(token) == after

    await step(bind(rancher, userName="u-maspnb7ffm"), [], MEMBER)
    settled = rancher.get(CRTBS, "b", prod)
    assert (settled["userPrincipalName"], settled["status"]["summary"]) == (
        "local://u-maspnb7ffm",
        "Completed",
    )
    await step(rancher.delete(CRTBS, "b", prod), MEMBER, [])


async def test_ranchers_webhook_refuses_a_bad_binding(rancher):
    locked = rancher.add_role_template("Old", "cluster", locked=True)
    await bind(rancher)
    rancher.controllers.pause()
    await rancher.create("roletemplates", {"metadata": {"name": "too-new"}, "context": "cluster"})

    for attempt in (
        *(bind(rancher, "c", role) for role in ("no-such-role", "project-owner", locked, "too-new")),
        bind(rancher, "c", userName=""),
        bind(rancher, "c", userName="u-1", groupPrincipalName=TEAM),
        rancher.patch(CRTBS, "b", {"roleTemplateName": "cluster-owner"}, rancher.cluster_id("prod")),
    ):
        assert await refusal(attempt) == (400, "BadRequest")


async def test_duplicates_are_kept_then_refused_then_also_removed(start):
    old, newer, newest = await start("2.13"), await start("2.14"), await start("2.15")
    for rancher in (old, newer, newest):
        await bind(rancher, "first")
        await rancher.flush()

    await bind(old, "second")
    assert await refusal(bind(newer, "second", userName="u-maspnb7ffm")) == (409, "Conflict")
    for rancher in (old, newest):  # as if it had slipped past the webhook
        rancher.add_binding("cluster-member", cluster="prod", principal=ALICE, name="third")
        await rancher.patch(CRTBS, "third", {"metadata": {"labels": {"a": "b"}}}, rancher.cluster_id("prod"))
        await rancher.flush()

    def names(rancher):
        return sorted(
            b["metadata"]["name"] for b in rancher.bindings(user="u-maspnb7ffm") if "clusterName" in b
        )

    assert (names(old), names(newest)) == (["first", "second", "third"], ["first"])


@pytest.mark.parametrize(
    ("version", "backed"),
    [("2.9.8", False), ("2.9.9", True), ("2.11.0", False), ("2.11.1", True), ("2.12", True)],
)
async def test_a_projects_namespace_cannot_be_computed(start, version, backed):
    rancher = await start(version)
    for cluster, expected in (("prod", backed), ("staging", False)):
        project = rancher.project_id(cluster, "payments")
        binding = rancher.add_binding("read-only", cluster=cluster, project="payments", group=TEAM)
        namespace = project.replace(":", "-") if expected else project.partition(":")[2]
        assert binding["metadata"]["namespace"] == namespace
        assert "status" not in binding


async def test_inherited_roles_skip_local_reach_new_clusters_and_come_back(rancher):
    def inherited():
        return {
            b["clusterName"]: b["metadata"]
            for b in rancher.bindings(user=rancher.product_user)
            if "clusterName" in b
        }

    prod = rancher.cluster_id("prod")
    before = inherited()[prod]
    await rancher.create("clusters", {"metadata": {"name": "c-new"}, "spec": {"displayName": "new"}})
    await rancher.delete(CRTBS, before["name"], prod)
    await rancher.flush()

    assert set(inherited()) == {prod, rancher.cluster_id("staging"), "c-new"}
    assert inherited()[prod]["uid"] != before["uid"]


async def test_the_product_may_bind_only_the_global_roles_that_its_own_names(rancher):
    rules = [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]
    rancher.put_global_role({"metadata": {"name": "peek"}, "rules": rules})
    envelope = {
        "apiVersion": "management.cattle.io/v3",
        "kind": "GlobalRoleBinding",
        "groupPrincipalName": TEAM,
    }

    for role, status in (("admin", 201), ("peek", 403)):
        body = envelope | {"metadata": {"name": role}, "globalRoleName": role}
        answer = await send(rancher.url, "POST", f"{API}/globalrolebindings", body, token=rancher.token)
        assert answer.status == status


async def test_a_dead_token_is_a_403_on_one_api_and_a_401_on_the_other(rancher):
    gated, open_, v3 = [
        await send(rancher.url, "GET", path, token="token-x:dead")
        for path in (f"{API}/clusters", f"{API}/{CRTBS}", "/v3/users")
    ]

    assert (gated.status, gated.body) == (403, "")
    assert open_.outcome == (403, "Forbidden")
    assert (v3.status, v3.body["status"]) == (401, "401")


async def test_enabling_a_user_again_revives_legacy_tokens_only(rancher):
    name = rancher.add_user(ALICE)
    legacy, ext = rancher.add_token(name, kind="kubeconfig"), rancher.add_token(name, ext=True)

    await rancher.patch("users", name, {"enabled": False})
    assert (rancher.access(legacy), rancher.access(ext), await rancher.login(ALICE)) == (None, None, None)
    await rancher.flush()
    await rancher.patch("users", name, {"enabled": True})

    assert (rancher.access(legacy), rancher.access(ext)) == ([], None)


async def test_deleting_a_user_takes_all_they_had_and_a_login_makes_them_afresh(rancher):
    name = rancher.add_user(ALICE)
    token = rancher.add_token(name)
    rancher.add_binding("cluster-member", cluster="prod", user=name)

    await rancher.delete("users", name)
    await rancher.flush()

    assert (rancher.get("users", name), rancher.bindings(user=name), rancher.tokens_of(name)) == (
        None,
        [],
        [],
    )
    assert rancher.access(await rancher.login(ALICE)) == []
    assert rancher.access(token) is None


async def test_a_refresh_under_way_writes_a_dropped_group_back(rancher):
    rancher.add_binding("cluster-member", cluster="prod", group=TEAM)
    token = await rancher.login(ALICE, [TEAM])
    finish = rancher.begin_refresh("u-maspnb7ffm")

    await rancher.patch("userattributes", "u-maspnb7ffm", {"GroupPrincipals": {"okta": {"Items": []}}})
    assert rancher.access(token) == []
    await finish()
    assert rancher.access(token) == MEMBER


async def test_a_refresh_asks_ldap_but_not_okta(rancher):
    for provider, expected in (("okta", MEMBER), ("openldap", [])):
        person, group = f"{provider}_user://p", f"{provider}_group://g"
        rancher.set_provider(provider)
        rancher.add_binding("cluster-member", cluster="prod", group=group)
        token = await rancher.login(person, [group])
        rancher.directory[person] = []

        await rancher.refresh(rancher.user(person)["metadata"]["name"])
        assert rancher.access(token) == expected


async def test_losing_the_last_binding_in_restricted_mode_can_cost_every_token(rancher):
    rancher.set_provider(access_mode="restricted")
    await bind(rancher)
    tokens = [await rancher.login(ALICE), rancher.add_token("u-maspnb7ffm")]
    await rancher.delete(CRTBS, "b", rancher.cluster_id("prod"))
    await rancher.flush()

    await rancher.refresh("u-maspnb7ffm")
    await bind(rancher)

    assert [rancher.access(token) for token in tokens] == [None, None]


async def test_scim_and_a_default_setting_look_like_a_login_and_are_not(rancher):
    rancher.set_setting("user-last-login-default", "2026-01-01T00:00:00Z")
    name = await rancher.scim_push(ALICE, [TEAM])
    await rancher.flush()

    assert "lastLogin" not in rancher.get("userattributes", name)
    assert rancher.get("users", name)["metadata"]["labels"]["cattle.io/last-login"] == "1767225600"
    await rancher.scim_push(ALICE, active=False)
    assert await rancher.login(ALICE) is None


async def test_the_admin_who_set_up_sso_has_neither_the_hashed_name_nor_the_label(rancher):
    name = rancher.add_local_user("root", global_roles=["admin"], principals=[ALICE])

    assert rancher.access(await rancher.login(ALICE)) == [{"cluster": None, "project": None, "role": "admin"}]
    assert name.startswith("user-")
    assert rancher.get("users", "u-maspnb7ffm") is None


async def test_v3_gives_a_local_token_a_500_for_an_external_principal(rancher):
    name, prod = rancher.add_user(ALICE), rancher.cluster_id("prod")
    rancher.add_binding("admin", user=name)
    body = {"name": "b", "clusterId": prod, "roleTemplateId": "cluster-member", "userPrincipalId": ALICE}

    local, external = [
        await send(rancher.url, "POST", f"/v3/{CRTBS}", body, token=token)
        for token in (rancher.admin_token, rancher.add_token(name))
    ]

    assert (local.status, local.body["message"]) == (
        500,
        'users.management.cattle.io "alice@example.com" not found',
    )
    assert (external.status, external.body["id"]) == (201, f"{prod}:b")


async def test_v3_serves_terraforms_calls_and_hides_system_bindings(rancher):
    async def v3(method, path, body=None):
        return await send(rancher.url, method, path.removeprefix(rancher.url), body, token=rancher.token)

    schemas = (await v3("GET", (await v3("GET", "/v3")).headers["X-API-Schemas"])).body["data"]
    [prtbs] = [
        schema["links"]["collection"] for schema in schemas if schema["id"] == "projectRoleTemplateBinding"
    ]
    project = rancher.project_id("prod", "payments")
    body = {"name": "b", "projectId": project, "roleTemplateId": "read-only", "groupPrincipalId": TEAM}
    link = (await v3("POST", prtbs, body)).body["links"]["self"]

    assert (await v3("GET", link)).body.items() >= body.items()
    assert (await v3("DELETE", link)).status == 200
    await rancher.flush()
    assert (await v3("GET", link)).status == 404
    shown = {item["name"] for item in (await v3("GET", f"/v3/{CRTBS}")).body["data"]}
    hidden = {binding["metadata"]["name"] for binding in rancher.objects(CRTBS)} - shown
    assert [name.rpartition("-")[2] for name in hidden] == ["admin", "admin"]
