"""A default Okta simulator has Okta's traps for event hooks, the System Log, OAuth and rate limits."""

import asyncio
import uuid
from pathlib import Path

import aiohttp
import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm

from heeler_sandbox.okta import hook_delivery
from heeler_sandbox.okta.documents import timestamp
from heeler_sandbox.okta.oauth import ASSERTION_TYPE, TOKEN_PATH
from heeler_sandbox.traffic import Faults

CREATED = "group.lifecycle.create"
OPS = {"profile": {"name": "ops"}}


def hook(uri, *event_types):
    config = {"uri": uri, "authScheme": {"type": "HEADER", "key": "Authorization", "value": "s3cret"}}
    channel = {"type": "HTTP", "version": "1.0.0", "config": config}
    return {"name": "hook", "events": {"type": "EVENT_TYPE", "items": event_types}, "channel": channel}


async def subscribe(rig, api, status=204, delay=0):
    """Registers a verified hook for new groups. Returns the list that its deliveries go to."""
    deliveries = []

    async def endpoint(request):
        if request.method == "GET":
            return web.json_response({"verification": request.headers["X-Okta-Verification-Challenge"]})
        deliveries.append((request.headers["Authorization"], (await request.json())["data"]["events"]))
        await asyncio.sleep(delay)
        return web.Response(status=status)

    created = await api("POST", "/eventHooks", hook(await rig.scripted(endpoint), CREATED))
    await api("POST", f"/eventHooks/{created['id']}/lifecycle/verify")
    return deliveries


async def logged(api, event_type):
    return await api("GET", f'/logs?filter=eventType eq "{event_type}"')


@pytest.mark.parametrize(
    "event_type",
    [
        "user.account.update_user_type",
        "policy.lifecycle.create",
        "policy.lifecycle.delete",
        "policy.mapping.create",
        "directory.user_profile.update",
        "zone.update",
        "event_hook.deleted",
    ],
)
async def test_some_changes_cannot_be_pushed(api, event_type):
    body = hook("https://hooks.example.com", CREATED, event_type)
    assert (await api.send("POST", "/eventHooks", body)).error == (400, "E0000001")


async def test_the_products_own_write_is_pushed_and_logged_under_one_uuid(rig, api):
    deliveries = await subscribe(rig, api)
    await api("POST", "/groups", OPS)
    await rig.org.flush_hooks()
    assert deliveries == [("s3cret", await logged(api, CREATED))]


@pytest.mark.parametrize(("status", "delay", "attempts"), [(500, 0, 2), (204, 1, 2), (429, 0, 1)])
async def test_failed_delivery_is_retried_at_most_once(rig, api, monkeypatch, status, delay, attempts):
    deliveries = await subscribe(rig, api, status, delay)
    assert hook_delivery.TIMEOUT.total == 3
    monkeypatch.setattr(hook_delivery, "TIMEOUT", aiohttp.ClientTimeout(total=0.4))
    await api("POST", "/groups", OPS)
    await rig.org.flush_hooks()
    assert (len(deliveries), len(await logged(api, "event_hook.delivery"))) == (attempts, 1)


async def test_editing_a_hooks_channel_silences_it_and_its_secret_is_never_shown(rig, api):
    deliveries = await subscribe(rig, api)
    [stored] = await api("GET", "/eventHooks")
    assert "s3cret" not in str(stored)
    await api(
        "PUT", f"/eventHooks/{stored['id']}", hook(stored["channel"]["config"]["uri"] + "/new", CREATED)
    )
    await api("POST", "/groups", OPS)
    await rig.org.flush_hooks()
    assert deliveries == []


async def test_polling_the_log_never_runs_out_of_next_links(api):
    empty = await api.send("GET", "/logs?sortOrder=ASCENDING")
    await api("POST", "/groups", OPS)
    later = await api.send("GET", empty.next)
    assert (empty.body, [event["eventType"] for event in later.body]) == ([], [CREATED])
    assert (await api.send("GET", later.next)).next


async def test_polling_the_log_by_time_window_loses_events(rig, api):
    start = rig.clock.now()
    await api("POST", "/groups", OPS)
    seen = []
    for wait in (0.5, 60):
        since = rig.clock.now()
        rig.clock.advance(wait)
        seen += await api("GET", f"/logs?since={timestamp(since)}&until={timestamp(rig.clock.now())}")
    assert seen == []
    assert len(await api("GET", f"/logs?since={timestamp(start)}&until={timestamp(rig.clock.now())}")) == 1


async def test_service_app_needs_a_proof_a_nonce_a_new_assertion_and_a_bare_htu(rig):
    key, url, now = ec.generate_private_key(ec.SECP256R1()), rig.org.url + TOKEN_PATH, int(rig.clock.now())
    public = ECAlgorithm.to_jwk(key.public_key(), as_dict=True)
    client_id = rig.org.service_app(public, ["okta.users.read"])

    async def ask(jti, proof):
        claims = {"iss": client_id, "sub": client_id, "aud": url, "exp": now + 60, "jti": jti}
        form = {"grant_type": "client_credentials", "scope": "okta.users.read"}
        form |= {
            "client_assertion_type": ASSERTION_TYPE,
            "client_assertion": jwt.encode(claims, key, "ES256"),
        }
        headers = {}
        if proof is not None:
            proof = {"htm": "POST", "htu": url, "iat": now, "jti": uuid.uuid4().hex} | proof
            headers["DPoP"] = jwt.encode(proof, key, "ES256", {"typ": "dpop+jwt", "jwk": public})
        async with aiohttp.request("POST", url, data=form, headers=headers) as reply:
            body = await reply.json()
            return body.get("error") or body["token_type"], reply.headers.get("dpop-nonce")

    assert await ask("1", None) == ("invalid_dpop_proof", None)
    error, nonce = await ask("2", {})
    assert error == "use_dpop_nonce"
    assert await ask("2", {"nonce": nonce}) == ("invalid_client", None)
    assert await ask("3", {"nonce": nonce, "htu": url + "?a=b"}) == ("invalid_dpop_proof", None)
    assert await ask("4", {"nonce": nonce}) == ("DPoP", None)


async def test_rate_limit_is_half_a_bucket_and_resets_at_an_epoch(rig, api):
    rig.org.rate_limits.enabled = True
    *admitted, refused = [await api.send("GET", "/logs") for _ in range(26)]
    assert ({reply.status for reply in admitted}, refused.error) == ({200}, (429, "E0000047"))
    assert int(refused.headers["X-Rate-Limit-Reset"]) == rig.clock.now() + 60


async def test_translated_error_keeps_its_code(rig, api):
    english = await api.send("GET", "/users/nobody")
    rig.org.quirks.error_language = "it"
    italian = await api.send("GET", "/users/nobody")
    assert italian.error == english.error
    assert italian.body["errorSummary"] != english.body["errorSummary"]


async def test_overlapping_group_rule_creates_get_423(rig, api, monkeypatch):
    monkeypatch.setattr(
        "heeler_sandbox.okta.group_rules.WRITE_SECONDS", 0.2
    )  # so that they overlap under load
    actions = {"assignUserToGroups": {"groupIds": [rig.org.add_group("ops")]}}
    rule = {"conditions": {"expression": {"value": "true"}}, "actions": actions}
    replies = await asyncio.gather(
        *(api.send("POST", "/groups/rules", rule | {"name": name}) for name in "ab")
    )
    assert sorted(reply.status for reply in replies) == [200, 423]


async def test_the_documented_faults_do_what_the_page_says(rig, api):
    page = (Path(__file__).parents[2] / "docs" / "sandbox.md").read_text()
    rig.traffic.faults = Faults.model_validate_json(page.split("```json")[1].split("```")[0])
    first, _ = await api("GET", "/policies?type=ACCESS_POLICY")
    edits = [await api.send("PUT", f"/policies/{first['id']}", first) for _ in range(4)]
    assert [edit.status for edit in edits] == [503, 503, 503, 200]
