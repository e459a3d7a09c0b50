"""`tidegate serve` on the real broker with real workers. Tokens come from a stand-in issuer."""

import asyncio
import json
import shutil
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace

import httpx2
import pytest

from tests.support.door import agent, caller, serving
from tests.support.pipeline import PATIENCE, operation, refund
from tests.support.running_desk import refunds, running_desk
from tests.support.services import Issuer
from tidegate.cli.demo import curl_line
from tidegate.client import BrokerError
from tidegate.client.link import Link
from tidegate.console import DEMO_PRINCIPALS, serve
from tidegate.console.server import serve_api
from tidegate.errors import InputError
from tidegate.serve.backend import Backend
from tidegate.serve.follower import Follower
from tidegate.serve.mcp import STATUS_TOOL, USER_WORDS, WORDS_META
from tidegate.serve.mcp_http import PRINCIPAL_META
from tidegate.settings import EXAMPLE_DESK, load_settings

WAIT = {"wait": 60}
ROLES = {"ann": "support", "bob": "support", "sue": "supervisor", "cy": "customer", "bot": "agent"}
ANN = {"id": "ann", "roles": ["support"]}


@pytest.fixture(scope="module")
def site(bootstrap_servers, tmp_path_factory):
    """Two servers, `a` and `b`, side by side."""
    with Issuer() as issuer:
        delegates = [{"id": "bot", "tenant": "acme", "roles": ["support"]}]
        identity = issuer.settings(claims={"tenant": "org"}, delegates=delegates)
        folder, options = tmp_path_factory.mktemp("desk"), {"mcp_wait": "60s"}
        with (
            running_desk(bootstrap_servers, folder, identity=identity, serve=options) as desk,
            serving(desk) as a,
            serving(desk, "--no-console") as b,
        ):

            def token(name, org="acme", **claims):
                return issuer.token(name, [ROLES[name]], org=org, **claims)

            yield SimpleNamespace(desk=desk, a=a.url, b=b.url, token=token)
            assert "Traceback" not in a.output() + b.output()


@pytest.fixture
async def person(site):
    opened = []

    def person(name, url=None, speaks_for=None, **claims):
        opened.append(caller(url or site.a, site.token(name, **claims), speaks_for))
        return opened[-1]

    yield person
    for client in opened:
        await client.aclose()


async def send(http, envelope):
    response = await http.post("/v1/requests", json=envelope, params=WAIT)
    assert response.status_code == 200, response.text
    return response.json()


async def decide(http, type, **fields):
    response = await http.post("/v1/commands", json={"type": type} | fields, params=WAIT)
    assert response.status_code == 200, response.text
    return response.json()


def held(request_id, order_id):
    return refund(request_id, 12_000, order_id, principal=None)


def problem(response):
    assert response.headers["Content-Type"] == "application/problem+json"
    body = response.json()
    assert body["status"] == response.status_code and body["title"] and body["detail"]
    return response.status_code, body["code"]


@asynccontextmanager
async def stream(http, topic, after=None):
    """A function that gives the next event, as its id and its data."""
    headers = {"Last-Event-ID": after} if after else {}
    async with http.stream("GET", f"/v1/events/{topic}", headers=headers) as response:
        assert response.headers["Content-Type"].startswith("text/event-stream")
        lines = response.aiter_lines()

        async def following():
            fields = {}
            while (line := await anext(lines)) or "data" not in fields:
                name, _, value = line.partition(": ")
                fields[name] = value
            return fields["id"], json.loads(fields["data"])

        yield following


async def test_it_does_not_start_without_an_issuer():
    with pytest.raises(InputError, match=r"identity\.issuer"):
        await serve_api(load_settings(EXAMPLE_DESK)).__aenter__()


async def test_a_held_call_is_sent_approved_and_followed_on_different_servers(site, person):
    ann, sue, path = person("ann"), person("sue", site.b), "/v1/requests/ticket%2F7%20%C3%A9"
    envelope = held("ticket/7 é", "100001") | {"metadata": {"ticket": "7"}}
    pending = await send(ann, envelope)
    assert (pending["status"], pending["metadata"]) == ("pending_approval", {"ticket": "7"})
    approval_id = pending["approval_id"]
    item = (await sue.get(f"/v1/approvals/{approval_id}")).json()
    assert (item["principal_id"], item["roles"]) == ("ann", ["supervisor"])

    waiting = asyncio.create_task(person("ann", site.b).get(path, params=WAIT))
    assert not (await decide(ann, "approve", approval_id=approval_id))["accepted"]
    assert (await decide(sue, "approve", approval_id=approval_id, command_id="c"))["accepted"]
    assert (await waiting).json()["status"] == "completed"
    assert (await person("sue").get("/v1/commands/c", params=WAIT)).json()["accepted"]
    assert (await send(ann, envelope))["status"] == "completed"
    assert refunds(site.desk, "100001") == [12_000]

    other = await ann.post("/v1/requests", json=envelope | {"text": "More"}, params=WAIT)
    assert problem(other) == (409, "conflict")
    assert (await ann.get(path)).json()["status"] == "completed"
    strangers = (person("bob"), sue, person("ann", org="other"))
    for response in await asyncio.gather(*(stranger.get(path) for stranger in strangers)):
        assert problem(response) == (404, "not_found")
    assert problem(await ann.get("/v1/commands/c")) == (404, "not_found")


async def test_every_server_knows_of_a_request_that_has_no_result_yet(site, person):
    site.desk.shop.fail("/orders/1843", until=(release := threading.Event()))
    envelope = operation("slow", "get_order", None, order_id="1843")
    sent = await person("ann").post("/v1/requests", json=envelope, params={"wait": 0})
    assert (sent.status_code, sent.json()["status"]) == (202, "accepted")
    elsewhere = person("ann", site.b)
    while (seen := await elsewhere.get("/v1/requests/slow")).status_code == 404:
        pass
    release.set()
    assert (seen.status_code, seen.json()["status"]) == (202, "accepted")
    assert (await elsewhere.get("/v1/requests/slow", params=WAIT)).json()["status"] == "completed"


async def test_approvals_come_in_pages_and_only_as_the_caller_may_see_them(site, person):
    ann, sue, cy = (person(name, org="paged") for name in ("ann", "sue", "cy"))
    review = await send(cy, {"request_id": "r", "text": "I want my money back."})
    calls = [(await send(ann, held(f"r{n}", f"10001{n}")))["approval_id"] for n in range(3)]
    await sue.get(f"/v1/approvals/{calls[-1]}")

    first = (await sue.get("/v1/approvals", params={"limit": 2})).json()
    await decide(sue, "reject", approval_id=first["next"])
    rest = (await sue.get("/v1/approvals", params={"limit": 2, "after": first["next"]})).json()
    listed = [item["approval_id"] for item in first["items"] + rest["items"]]
    assert (listed, rest["next"]) == ([*calls, review["approval_id"]], None)

    own = (await cy.get("/v1/approvals")).json()["items"]
    assert [item["approval_id"] for item in own] == [review["approval_id"]]
    assert problem(await cy.get(f"/v1/approvals/{calls[0]}")) == (404, "not_found")
    assert (await person("sue", org="empty").get("/v1/approvals")).json()["items"] == []


async def test_a_stream_resumes_on_another_server_and_holds_nothing_meant_for_staff(site, person):
    cy, sue = person("cy", org="streamed"), person("sue", org="streamed")
    async with stream(cy, "results") as result, stream(cy, "approvals") as approval:
        await result(), await approval()
        await send(person("ann", org="streamed"), held("hers", "100020"))
        approval_id = (await send(cy, {"request_id": "his", "text": "Refund me."}))["approval_id"]
        (result_at, pending), (approval_at, opened) = await result(), await approval()
    assert (pending["status"], opened["approval_id"]) == ("pending_review", approval_id)

    await decide(sue, "review", approval_id=approval_id, reply="No.", note="A fraudster?")
    cy = person("cy", site.b, org="streamed")
    async with stream(cy, "results", result_at) as result:
        await result()
        assert (await result())[1]["reply"] == "No."
    for viewer, note in ((cy, None), (sue, "A fraudster?")):
        async with stream(viewer, "approvals", approval_at) as approval:
            await approval()
            while (item := (await approval())[1])["approval_id"] != approval_id:
                assert viewer is sue
        assert (item["state"] != "pending", item["note"]) == (True, note)


async def test_only_a_listed_delegate_speaks_for_a_person(site, person):
    envelope = operation("for-ann", "get_order", ANN, order_id="1842")
    bot = person("bot")
    bot.headers["traceparent"] = f"00-{'a' * 32}-{'b' * 16}-01"
    result = await send(bot, envelope)
    assert (result["principal_id"], result["trace_id"]) == ("ann", "a" * 32)
    path = "/v1/requests/for-ann"
    assert (await person("bot", speaks_for=ANN).get(path)).json()["status"] == "completed"
    boss = {"id": "sue", "roles": ["supervisor"]}
    for response in (
        await person("bob").post("/v1/requests", json=envelope),
        await person("bob", speaks_for=ANN).get(path),
        await person("bot", speaks_for=boss).get("/v1/approvals"),
        await person("bot", speaks_for=ANN | {"id": "bob"}).post("/v1/requests", json=envelope),
    ):
        assert problem(response) == (403, "delegation_refused")


async def test_mcp_judges_each_user_apart_and_shows_the_approver_their_words(site, person):
    call = {"order_id": "100030", "amount_cents": 100}
    as_bob = {PRINCIPAL_META: ANN | {"id": "bob"}}
    async with agent(site.a, site.token("ann")) as ann, agent(site.b, site.token("bot")) as bot:
        hers = await ann("refund_order", **call, **{USER_WORDS: "It came broken."})
        assert (await bot(STATUS_TOOL, as_bob, call_id=hers["call_id"]))["status"] == "no_result"
        his = await bot("refund_order", as_bob | {WORDS_META: "Too late."}, **call)
        retry = await ann("refund_order", **call, **{USER_WORDS: "It is broken."})
        refused = await ann("refund_order", as_bob, **call)
    assert (his["repeated"], his["final"]) == (False, False)
    assert (retry["repeated"], retry["approval_id"]) == (True, hers["approval_id"])
    assert refused["reason"]["code"] == "delegation_refused"
    sue = person("sue")
    items = [(await sue.get(f"/v1/approvals/{a['approval_id']}")).json() for a in (hers, his)]
    assert [(i["principal_id"], i["text"], i["origin"], i["arguments"]) for i in items] == [
        ("ann", "It came broken.", "model", call),
        ("bob", "Too late.", "model", call),
    ]


async def test_an_mcp_client_is_told_where_to_get_a_token(site, person):
    async with httpx2.AsyncClient() as nobody:
        refused = await nobody.post(f"{site.a}/mcp", json={})
        where = f"{site.a}/.well-known/oauth-protected-resource/mcp"
        assert refused.headers["WWW-Authenticate"] == f'Bearer resource_metadata="{where}"'
        metadata = (await nobody.get(where)).json()
        for path in ("/healthz", "/readyz", "/openapi.json"):
            assert (await nobody.get(site.a + path, headers={"Host": "balancer"})).is_success
    assert metadata["resource"] == f"{site.a}/mcp"
    assert metadata["authorization_servers"] == [Issuer.NAME]
    assert problem(await person("ann", aud="other").post("/mcp", json={})) == (401, "invalid_token")
    from_a_page = await person("ann").post("/mcp", json={}, headers={"Origin": "https://a.example"})
    assert problem(from_a_page) == (403, "cross_origin")


async def test_bad_calls_get_a_problem_and_publish_nothing(site, person):
    ann, before = person("ann"), len(site.desk.settled("requests"))
    call = '{"request_id": "bad", "operation": {"tool": "t", "arguments": {"a": %s}}}'
    for status, words, body in [
        (400, "twice", call % '1, "a": 9'),
        (400, "NaN", call % "NaN"),
        (400, "64 bits", call % 2**64),
        (400, "not Unicode", call % r'"\ud83d"'),
        (400, "deeply", call % ("[" * 100_000)),
        (400, "runaway nesting", call % ("[" * 400 + "]" * 400)),
        (400, "line 2", "{\n,}"),
        (400, "UTF-8", "{}".encode("utf-16")),
        (400, "request_id: Field required", "{}"),
        (400, "dedline: Extra", '{"request_id": "bad", "dedline": null}'),
        (400, "with its zone", '{"request_id": "bad", "deadline": 30}'),
        (413, "262,144 bytes", call % f'"{"x" * 300_000}"'),
    ]:
        headers = {"Content-Type": "application/json"}
        response = await ann.post("/v1/requests", content=body, headers=headers)
        assert problem(response)[0] == status and words in response.json()["detail"], words
    assert problem(await ann.post("/v1/requests", data={"a": "b"})) == (415, "not_json")
    for wait in (-1, 301, "nan", "soon"):
        assert problem(await ann.get("/v1/requests/a", params={"wait": wait})) == (400, "invalid")
    assert problem(await person("ann", exp=1).get("/v1/approvals")) == (401, "token_expired")
    assert problem(await ann.delete("/v1/approvals")) == (405, "method_not_allowed")
    assert problem(await ann.get("/v2")) == (404, "not_found")
    assert len(site.desk.settled("requests")) == before


async def test_open_calls_are_limited_and_a_server_that_stops_lets_go_of_them(
    site, person, monkeypatch
):
    waits, answer = [], Backend.answer
    monkeypatch.setattr(Backend, "answer", lambda *given: waits.append(1) or answer(*given))
    settings = load_settings(site.desk.config, serve={"max_open": 2, "max_open_per_caller": 1})
    async with serve_api(settings, port=0, console=False) as url:
        ann, bob, sue = (person(name, url) for name in ("ann", "bob", "sue"))
        async with stream(ann, "results"):
            assert problem(await ann.get("/v1/approvals")) == (429, "too_many_calls")
            async with stream(bob, "approvals"):
                assert problem(await sue.get("/v1/approvals")) == (503, "busy")
        while not (await ann.get("/v1/approvals")).is_success:
            pass
        # No command has this id, so only the server's end can end the wait.
        waiting = asyncio.create_task(sue.get("/v1/commands/none", params={"wait": 300}))
        while not waiting.done() and not waits:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    assert problem(await waiting) == (404, "not_found")


async def test_a_server_that_is_loading_answers_for_new_requests_and_says_so_of_old_ones(
    site, person, monkeypatch
):
    get = {"tool": "get_order", "principal": None, "order_id": "1842"}
    await send(person("ann"), operation("old", **get))
    may_load, load = asyncio.Event(), Follower._load

    async def held_back(follower):
        await may_load.wait()
        await load(follower)

    monkeypatch.setattr(Follower, "_load", held_back)
    monkeypatch.setattr("tidegate.console.server._LOADING_SECONDS", 0)
    monkeypatch.setattr("tidegate.serve.backend._LOADING_SECONDS", 0)
    async with serve_api(site.desk.settings, port=0, console=False) as url:
        ann = person("ann", url)
        await send(ann, operation("new", **get))
        assert (await ann.get("/v1/requests/new")).json()["status"] == "completed"
        assert problem(await ann.get("/v1/requests/old")) == (503, "loading")
        assert [(await ann.get(p)).status_code for p in ("/healthz", "/readyz")] == [200, 503]
        may_load.set()
        assert (await ann.get("/v1/requests/old", params=WAIT)).json()["status"] == "completed"

        publish = Link.publish

        async def unconfirmed(*arguments):
            await publish(*arguments)
            raise BrokerError("Kafka at 10.1.2.3 did not answer.")

        envelope = refund("unsure", 100, "100050", principal=None)
        with monkeypatch.context() as patch:
            patch.setattr(Link, "publish", unconfirmed)
            unsure = await ann.post("/v1/requests", json=envelope)
        assert problem(unsure) == (503, "not_confirmed")
        assert "same request_id again is safe" in unsure.text and "10.1.2.3" not in unsure.text
        assert (await send(ann, envelope))["status"] == "completed"
    assert refunds(site.desk, "100050") == [100]


async def test_the_console_takes_requests_only_in_the_demo(site, person):
    async with serve(site.desk.settings, port=0) as url:
        ann = person("ann", url)
        assert (await ann.get("/v1/approvals")).is_success
        for path in ("/v1/requests", "/mcp"):
            assert (await ann.post(path, json={"request_id": "r"})).status_code == 404
    trusted = load_settings(site.desk.config, identity={"mode": "trusted"})
    async with (
        serve(trusted, port=0, demo_principals=DEMO_PRINCIPALS) as url,
        caller(url, "cust-17", Host="a.example") as page,
    ):
        assert problem(await page.get("/v1/approvals")) == (421, "unknown_host")
        curl = await asyncio.create_subprocess_shell(curl_line(url), stdout=asyncio.subprocess.PIPE)
        answer = json.loads((await curl.communicate())[0])
    assert answer["request_id"] == "curl-1"
    envelope = site.desk.first("requests", request_id="curl-1")
    assert (envelope.principal.id, envelope.text) == ("cust-17", "Where is order 1842?")


async def test_a_higher_policy_version_changes_who_sees_what_with_no_restart(
    site, person, tmp_path
):
    await send(person("ann"), held("reloaded", "100077"))
    config = shutil.copytree(site.desk.config.parent, tmp_path / "desk") / "tidegate.yaml"
    async with serve_api(load_settings(config), port=0, console=False) as url:

        async def is_seen():
            listed = await person("cy", url).get("/v1/approvals?kind=&limit=100&after=")
            return "reloaded" in [item["request_id"] for item in listed.json()["items"]]

        assert not await is_seen()
        rule = '@id("all-see") permit (principal, action == Action::"command:view", resource);'
        (config.parent / "policy" / "more.cedar").write_text(rule)
        config.write_text(config.read_text().replace("version: 1", "version: 2"))
        async with asyncio.timeout(PATIENCE):
            while not await is_seen():  # noqa: ASYNC110
                await asyncio.sleep(0.2)
