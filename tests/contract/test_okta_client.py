"""The Okta client over real HTTP: requests, failures, paging, pacing, OAuth and the System Log."""

import asyncio
import json
import logging
import traceback

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jwt.algorithms import ECAlgorithm
from pydantic import SecretStr

from heeler.clock import ManualClock
from heeler.errors import Blocked, CursorExpired, Forbidden, NotFound, Refused, Retry, Stale
from heeler.okta import pacing
from heeler.okta.auth import DEFAULT_SCOPES, TOKEN_PATH
from heeler.okta.client import OktaClient, OktaCredentials, path, quote_value
from heeler.okta.system_log import read_events
from heeler.priority import background
from heeler_sandbox.okta import OktaSimulator
from heeler_sandbox.traffic import Fault, Traffic

CREATED = "group.lifecycle.create"


class Rig:
    def __init__(self):
        self.clock = ManualClock()
        self.traffic = Traffic()
        self.traffic.log = []
        self.org = OktaSimulator(self.traffic, self.clock.now)
        self.closers = [self.org.stop]

    def client(self, url=None, *, timeout=20, clock=None, **credentials):
        credentials = OktaCredentials(
            url or self.org.url, **credentials or {"token": SecretStr(self.org.api_token)}
        )
        client = OktaClient(credentials, clock or self.clock, timeout=timeout)
        self.closers.insert(0, client.close)
        return client

    def app_client(self, key, *, granted=DEFAULT_SCOPES, dpop=True, **credentials):
        public = key.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        client_id = self.org.service_app(public, granted, dpop=dpop)
        return self.client(**{"client_id": client_id, "private_key": pem(key)} | credentials)

    async def scripted(self, handler):
        """A server for replies that the simulator never gives. Returns its URL."""
        server = RawTestServer(handler)
        await server.start_server()
        self.closers.append(server.close)
        return str(server.make_url(""))

    def fault(self, **rule):
        self.traffic.faults.rules.append(Fault(service="okta", **rule))

    def limit(self, bucket, per_minute):
        self.org.rate_limits.enabled = True
        self.org.rate_limits.per_minute[bucket] = per_minute

    def sent(self, part=""):
        return sum(part in f"{method} {target}" for _, method, target in self.traffic.log)


def pem(key):
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return SecretStr(key.private_bytes(*form).decode())


async def successes(calls):
    results = await asyncio.gather(*calls, return_exceptions=True)
    failures = [result for result in results if isinstance(result, Exception)]
    assert all(isinstance(failure, Retry) and failure.after for failure in failures)
    return len(results) - len(failures)


@pytest.fixture
async def rig():
    rig = Rig()
    await rig.org.start()
    yield rig
    for close in rig.closers:
        await close()


@pytest.fixture
def okta(rig):
    return rig.client()


@pytest.fixture(scope="module")
def key():
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


class TestRequests:
    async def test_awkward_login_stays_one_segment(self, rig, okta):
        login = "o'hara+é?#%41@example.com"
        user_id = rig.org.add_user(login)
        assert (await okta.get(okta.path("users", login)))["id"] == user_id

    @pytest.mark.parametrize("login", [".", "..", "../groups", "a?limit=1"])
    async def test_name_cannot_reach_another_endpoint(self, okta, login):
        assert await okta.find(path("users", login)) is None

    def test_empty_name_does_not_become_a_list(self):
        with pytest.raises(Blocked, match="empty"):
            path("users", "")

    async def test_search_value_stays_a_value(self, rig, okta):
        name = 'a\\" or profile.name pr & "+b'
        group_id = rig.org.add_group(name)
        found = await okta.list("/groups", {"search": f"profile.name eq {quote_value(name)}"})
        assert [group["id"] for group in found] == [group_id]

    @pytest.mark.parametrize("body", [{"a": None, "b": "", "c": [], "d": {}}, {}, []])
    async def test_empty_values_are_sent(self, rig, body):
        async def echo(request):
            return web.json_response({"got": await request.json(), "query": request.query_string})

        okta = rig.client(await rig.scripted(echo))
        reply = await okta.write("POST", "/users", body, params={"activate": False, "unset": None})
        assert reply == {"got": body, "query": "activate=false"}

    async def test_write_without_a_body(self, rig, okta):
        group_id, user_id = rig.org.add_group("ops"), rig.org.add_user("ada@example.com")
        assert await okta.write("PUT", path("groups", group_id, "users", user_id)) is None
        assert group_id in rig.org.org.users[user_id].groups

    async def test_write_over_a_newer_version_is_stale(self, rig, okta):
        user = path("users", rig.org.add_user("ada@example.com"))
        _, etag = await okta.get_with_etag(user)
        await okta.write("POST", user, {"profile": {"city": "London"}}, if_match=etag)
        with pytest.raises(Stale):
            await okta.write("POST", user, {"profile": {"city": "Paris"}}, if_match=etag)
        assert (await okta.get(user))["profile"]["city"] == "London"

    async def test_org_id_is_read_once(self, rig, okta):
        assert await okta.org_id() == rig.org.org.id
        await rig.org.stop()
        assert await okta.org_id() == rig.org.org.id


class TestFailures:
    async def test_missing_object(self, okta):
        with pytest.raises(NotFound) as caught:
            await okta.get("/users/nobody")
        assert caught.value.code == "E0000007"

    @pytest.mark.parametrize(
        ("status", "text", "error"),
        [(404, "<h1>nginx</h1>", Refused), (302, "", Refused), (200, "<html>", Retry), (200, "", Retry)],
    )
    async def test_answer_that_is_not_oktas_is_never_an_absence(self, rig, status, text, error):
        async def answer(request):
            assert request.path == "/api/v1/users/ada"
            return web.Response(status=status, text=text, headers={"Location": "/elsewhere"})

        with pytest.raises(error):
            await rig.client(await rig.scripted(answer)).find("/users/ada")

    @pytest.mark.parametrize(
        "fault", [{"status": 500}, {"status": 503}, {"status": 423}, {"lose_reply": True}]
    )
    async def test_read_is_retried_briefly(self, rig, okta, fault):
        rig.fault(times=2, **fault)
        assert await okta.list("/groups")
        rig.fault(**fault)
        start = rig.clock.now()
        with pytest.raises(Retry):
            await okta.list("/groups")
        assert rig.clock.now() - start <= 2

    async def test_delete_whose_reply_is_lost_is_not_repeated(self, rig, okta):
        user = path("users", rig.org.add_user("ada@example.com"))
        await okta.get(user)  # so that the write goes over a reused connection
        rig.fault(method="DELETE", lose_reply=True, times=1)
        with pytest.raises(Retry, match="reply was lost"):
            await okta.write("DELETE", user)
        assert (await okta.get(user))["status"] == "DEPROVISIONED"

    @pytest.mark.parametrize("fault", [{"status": 409}, {"status": 500}])
    async def test_failed_write_is_sent_once(self, rig, fault):
        rig.fault(**fault)
        with pytest.raises(Retry):
            await rig.client().write("POST", "/groups", {"profile": {"name": "ops"}})
        assert rig.sent() == 1

    async def test_silence_is_a_retry(self, rig):
        rig.fault(delay=1)
        with pytest.raises(Retry, match="no reply in"):
            await rig.client(timeout=0.05).write("POST", "/groups", {"profile": {"name": "ops"}})

    async def test_refusal_has_its_causes_in_any_language(self, rig, okta):
        rig.org.quirks.error_language = "it"
        rig.org.add_group("ops")
        with pytest.raises(Refused, match="already exists") as caught:
            await okta.write("POST", "/groups", {"profile": {"name": "ops"}})
        assert (caught.value.status, caught.value.code) == (400, "E0000001")

    async def test_missing_right_names_the_scope(self, rig, okta):
        rig.org.deny("okta.userTypes.read", "okta.groups.manage")
        with pytest.raises(Forbidden, match=r"okta\.userTypes\.read"):
            await okta.list("/meta/types/user")
        with pytest.raises(Forbidden, match=r"okta\.groups\.manage"):
            await okta.write("POST", "/groups", {"profile": {"name": "ops"}})

    async def test_credential_reaches_no_log_or_error(self, rig, caplog):
        caplog.set_level(logging.DEBUG)
        token = "wrong-" + "token"
        okta = rig.client(token=SecretStr(token))
        with pytest.raises(Blocked, match="replace it") as rejected:
            await okta.get("/groups")
        await rig.org.stop()
        with pytest.raises(Retry) as unreachable:
            await okta.get("/groups")
        errors = [
            line for caught in (rejected, unreachable) for line in traceback.format_exception(caught.value)
        ]
        assert token not in "".join([caplog.text, repr(vars(okta)), *errors])


class TestPaging:
    async def test_list_is_whole_or_fails(self, rig, okta):
        names = {"Everyone", *(f"g{n}" for n in range(9))}
        for name in names - {"Everyone"}:
            rig.org.add_group(name)
        rig.traffic.faults.page_size = 2
        assert {group["profile"]["name"] for group in await okta.list("/groups")} >= names
        rig.fault(status=500, skip=2)
        with pytest.raises(Retry):
            await okta.list("/groups")

    async def test_link_to_another_host_is_followed_on_our_own(self, rig):
        strays = []

        async def other_host(request):
            strays.append(request.path)
            return web.json_response([])

        other = await rig.scripted(other_host)

        async def org(request):
            if request.query.get("after") == "a+b":
                return web.json_response([{"id": 2}])
            link = f'<{other}/api/v1/users>; rel="self", <{other}/api/v1/users?after=a%2Bb>; rel="next"'
            return web.json_response([{"id": 1}], headers={"Link": link})

        okta = rig.client(await rig.scripted(org))
        assert await okta.list("/users") == [{"id": 1}, {"id": 2}]
        with pytest.raises(CursorExpired):
            await okta.page("/users", None, f"{other}/api/v1/users?after=1")
        assert strays == []

    async def test_refused_cursor_has_expired(self, rig, okta):
        rig.org.add_group("ops")
        _, cursor = await okta.page("/groups", {"limit": 1})
        rig.fault(status=400)
        with pytest.raises(CursorExpired):
            await okta.page("/groups", None, cursor)


class TestPacing:
    async def test_share_is_kept_and_renewed(self, rig, okta):
        rig.limit("/groups", 40)
        assert await successes(okta.get("/groups") for _ in range(50)) == 20 == rig.sent()
        assert (okta.peak_use(), okta.peak_use()) == (50, 0)
        assert await okta.get("/users")  # another bucket
        rig.clock.advance(30)
        with pytest.raises(Retry) as caught:
            await okta.get("/groups")
        assert caught.value.after == 30
        rig.clock.advance(28.5)  # what is left is waited out in process
        assert await successes(okta.get("/groups") for _ in range(50)) == 20

    async def test_background_work_leaves_room_for_live_events(self, rig, okta):
        rig.limit("/groups", 40)
        with background():
            assert await successes(okta.get("/groups") for _ in range(50)) == 14
        assert await successes(okta.get("/groups") for _ in range(50)) == 6

    @pytest.mark.parametrize(("count", "limit"), [(2, 300), (4, 200), (10, 300), (4, 50)])
    async def test_workers_share_one_budget(self, rig, count, limit):
        rig.limit("/groups", limit)
        workers = [rig.client() for _ in range(count)]
        made = await successes(worker.get("/groups") for worker in workers for _ in range(100))
        # Each can have one request under way when another takes the last of the share.
        assert limit / 2 <= made <= limit / 2 + count

    async def test_endpoints_of_one_bucket_share_its_budget(self, rig, okta):
        rig.limit("other", 40)
        user_groups = path("users", rig.org.add_user("ada@example.com"), "groups")
        assert await successes(okta.get(url) for url in [user_groups, "/eventHooks"] * 30) == 20

    async def test_cold_client_respects_a_small_bucket(self, rig, okta):
        rig.limit("/apps", 10)
        assert await successes(okta.get("/apps") for _ in range(30)) == 5

    async def test_wrong_local_clock_does_not_defeat_pacing(self, rig):
        async def full(request):
            headers = {"Limit": "10", "Remaining": "5", "Reset": "1800000040"}
            headers = {f"X-Rate-Limit-{name}": value for name, value in headers.items()}
            return web.json_response([], headers=headers | {"Date": "Fri, 15 Jan 2027 08:00:00 GMT"})

        okta = rig.client(await rig.scripted(full), clock=ManualClock(1_800_003_600))
        await okta.get("/groups")
        with pytest.raises(Retry) as caught:
            await okta.get("/groups")
        assert caught.value.after == 40

    async def test_429_is_handed_back_without_sleeping(self, rig, okta):
        rig.limit("/groups", 1)
        await rig.client().get("/groups")
        start = rig.clock.now()
        with pytest.raises(Retry) as caught:
            await okta.get("/groups")
        assert (caught.value.after, rig.clock.now(), rig.sent()) == (60, start, 2)

    async def test_concurrency_429_does_not_close_the_bucket(self, rig, okta):
        rig.limit("/groups", 40)
        rig.fault(status=429, times=1)
        with pytest.raises(Retry) as caught:
            await okta.get("/groups")
        assert caught.value.after == 1
        assert await okta.get("/groups")

    @pytest.mark.parametrize(("warm", "at_once"), [(False, 5), (True, pacing.MAX_BACKGROUND_IN_FLIGHT)])
    async def test_live_read_passes_queued_background_reads(self, rig, warm, at_once):
        held, full, release = [], asyncio.Event(), asyncio.Event()

        async def hold(request):
            if request.query:
                held.append(request)
                if len(held) == at_once:
                    full.set()
                await release.wait()
            return web.json_response([])

        okta = rig.client(await rig.scripted(hold))
        if warm:
            await okta.get("/groups")
        with background():
            sweep = asyncio.gather(*(okta.get("/groups", {"hold": n}) for n in range(60)))
        await full.wait()
        assert await okta.get("/groups") == []
        assert at_once <= len(held) <= pacing.MAX_BACKGROUND_IN_FLIGHT
        release.set()
        assert len(await sweep) == 60


class TestServiceApp:
    @pytest.mark.parametrize(("dpop", "token_calls"), [(False, 1), (True, 3)])
    async def test_concurrent_calls_share_one_token(self, rig, key, dpop, token_calls):
        okta = rig.app_client(key, dpop=dpop)
        user = path("users", "a+b@example.com")
        rig.org.add_user("a+b@example.com")
        assert all(await asyncio.gather(*(okta.get(user, {"expand": ""}) for _ in range(10))))
        assert rig.sent(TOKEN_PATH) == token_calls

    async def test_token_is_renewed_before_it_expires_and_after_the_nonce_does(self, rig, key):
        okta = rig.app_client(key)
        for wait in (0, 3500, 5 * 86_400):
            rig.clock.advance(wait)
            assert await okta.get("/groups")
        assert (len(rig.org.oauth.tokens), rig.sent("/groups")) == (3, 3)

    async def test_rejected_token_is_renewed_once(self, rig, key):
        okta = rig.app_client(key, dpop=False)
        await okta.get("/groups")
        rig.org.oauth.tokens.clear()
        await asyncio.gather(*(okta.write("POST", "/groups", {"profile": {"name": name}}) for name in "abc"))
        assert len(rig.org.oauth.tokens) == 1
        rig.fault(path="/groups", status=401)
        with pytest.raises(Blocked):
            await okta.get("/groups")
        assert len(rig.org.oauth.tokens) == 2

    async def test_app_with_few_scopes_needs_no_list_of_them(self, rig, key):
        okta = rig.app_client(key, granted=["okta.groups.read", "okta.users.read"])
        assert await okta.get("/groups")
        with pytest.raises(Forbidden, match=r"okta\.groups\.manage"):
            await okta.write("POST", "/groups", {"profile": {"name": "ops"}})

    async def test_scope_that_was_not_granted_names_the_cure(self, rig, key):
        okta = rig.app_client(key, granted=["okta.users.read"], scopes=("okta.users.manage",))
        with pytest.raises(Blocked, match="OKTA_API_SCOPES"):
            await okta.get("/users")

    async def test_ec_key_as_a_jwk(self, rig):
        key = ec.generate_private_key(ec.SECP256R1())
        jwk = json.dumps(ECAlgorithm.to_jwk(key, as_dict=True) | {"kid": "k1"})
        assert await rig.app_client(key, private_key=SecretStr(jwk)).get("/groups")

    async def test_wrong_key_is_blocked(self, rig, key):
        okta = rig.app_client(key, private_key=pem(ec.generate_private_key(ec.SECP256R1())))
        with pytest.raises(Blocked, match="invalid_client"):
            await okta.get("/groups")

    @pytest.mark.parametrize("text", ["-----BEGIN s3cret", '{"d": "s3cret"}', '{"s3cret'])
    async def test_mangled_key_is_not_quoted(self, rig, key, text):
        with pytest.raises(Blocked, match="OKTA_API_PRIVATE_KEY") as caught:
            await rig.app_client(key, private_key=SecretStr(text)).get("/groups")
        assert "s3cret" not in "".join(traceback.format_exception(caught.value))

    async def test_outage_of_the_token_endpoint_passes(self, rig, key):
        okta = rig.app_client(key, dpop=False)
        rig.fault(path=TOKEN_PATH, status=503, times=3)
        with pytest.raises(Retry):
            await okta.get("/groups")
        assert await okta.get("/groups")


class TestSystemLog:
    @staticmethod
    async def create(okta, name):
        await okta.write("POST", "/groups", {"profile": {"name": name}})

    @staticmethod
    def names(events):
        return [event["target"][0]["displayName"] for event in events]

    async def test_each_event_is_read_once(self, rig, okta):
        types = [CREATED, *(f"application.policy.sign_on.made_up.{n}" for n in range(80))]
        await self.create(okta, "before")
        rig.clock.advance(10)
        since, cursor, pages = rig.clock.now(), None, []
        for names in (["a", "b"], [], ["c"]):
            for name in names:
                await self.create(okta, name)
            events, cursor = await read_events(okta, types, cursor, since)
            pages.append(self.names(events))
        assert pages == [["a", "b"], [], ["c"]]

    async def test_unusable_cursor_falls_back_to_since(self, rig, okta):
        await self.create(okta, "a")
        _, cursor = await read_events(okta, [CREATED], None, 0)
        _, other_types = await read_events(okta, ["user.lifecycle.create"], None, 0)
        for unusable in (other_types, cursor.replace("after=", "after=x"), "garbage"):
            events, _ = await read_events(okta, [CREATED], unusable, 0)
            assert self.names(events) == ["a"]

    async def test_outage_does_not_discard_the_cursor(self, rig, okta):
        _, cursor = await read_events(okta, [CREATED], None, 0)
        rig.fault(path="after=", status=500)
        with pytest.raises(Retry):
            await read_events(okta, [CREATED], cursor, 0)
