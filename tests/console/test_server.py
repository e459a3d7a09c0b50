"""The console over HTTP, on the real broker. Records come from the stages in memory."""

import asyncio
import time
import uuid
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import aiohttp
import pytest
from aiokafka import AIOKafkaProducer
from pydantic import ValidationError

from tests.support.pipeline import Pipeline
from tests.support.services import Issuer, new_key
from tests.support.world import World, refund
from tidegate.console import DEMO_PRINCIPALS, serve
from tidegate.errors import InputError
from tidegate.events.codec import Codec
from tidegate.settings import EXAMPLE_DESK, load_settings
from tidegate.settings.console import ConsoleSettings

SUPERVISOR = {"Tidegate-Demo-Principal": "sup-1"}
COMMANDS = "/v1/commands?wait=0"
CANCEL = {"command_id": "c", "type": "cancel", "request_id": "r"}


@pytest.fixture(scope="module")
def topics(bootstrap_servers, tmp_path_factory):
    prefix, folder = f"test-{uuid.uuid4().hex[:12]}.", tmp_path_factory.mktemp("console")
    with Pipeline(bootstrap_servers, prefix, folder) as pipeline:
        yield pipeline
    pipeline.delete_topics()


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as running:
        yield running


@asynccontextmanager
async def console(topics, principals=None, **settings):
    loaded = load_settings(topics.config, **settings)
    async with (
        serve(loaded, port=0, demo_principals=principals) as url,
        aiohttp.ClientSession(url, headers={"Origin": url}) as http,
    ):
        yield http


async def ask(http, path, headers, **options):
    method = "POST" if options else "GET"
    async with http.request(method, path, headers=headers, **options) as response:
        is_json = response.content_type.endswith("json")
        return response.status, await response.json() if is_json else {}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


async def test_it_refuses_to_start_without_a_verified_identity(issuer):
    with pytest.raises(InputError, match="needs a verified identity"):
        await serve(load_settings(EXAMPLE_DESK)).__aenter__()
    checking_tokens = load_settings(EXAMPLE_DESK, identity=issuer.settings())
    with pytest.raises(InputError, match="have no tokens"):
        await serve(checking_tokens, demo_principals=DEMO_PRINCIPALS).__aenter__()


def test_origins_are_spelt_as_browsers_spell_them():
    given = ["HTTPS://Desk.Example.com:443/", "http://[::1]:81"]
    assert ConsoleSettings(origins=given).origins == ["https://desk.example.com", "http://[::1]:81"]
    for bad in ("desk.example.com", "https://desk.example.com/console", "https://*.example.com"):
        with pytest.raises(ValidationError, match="a scheme and a host"):
            ConsoleSettings(origins=[bad])


async def test_other_sites_publish_nothing(topics):
    before = len(topics.settled("commands"))
    proxied = {"Host": "desk.example", "Origin": "https://desk.example"}
    async with console(topics, DEMO_PRINCIPALS, console={"origins": [proxied["Origin"]]}) as http:
        async with http.get("/") as page:
            assert page.url.host == "127.0.0.1"
            policy = page.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert (await ask(http, "/api/inbox", SUPERVISOR | {"Host": "other.example"}))[0] == 421
        assert (await ask(http, "/static/..%2Froutes.py", {}))[0] == 404

        for status, words, headers, body in [
            (403, "own page", {"Origin": "https://other.example"}, {"json": CANCEL}),
            (403, "own page", {"Origin": "null"}, {"json": CANCEL}),
            (403, "own page", {"Origin": "http://127.0.0.1:1"}, {"json": CANCEL}),
            (403, "own page", proxied | {"Origin": "http://desk.example"}, {"json": CANCEL}),
            (415, "application/json", {}, {"data": CANCEL}),
            (401, "principals", {"Tidegate-Demo-Principal": "root"}, {"json": CANCEL}),
            (413, "too long", {}, {"json": CANCEL | {"note": "x" * 300_000}}),
        ]:
            answer = await ask(http, COMMANDS, SUPERVISOR | headers, **body)
            assert answer[0] == status and words in answer[1]["detail"], (words, answer)
        assert (await ask(http, COMMANDS, SUPERVISOR | proxied, json=CANCEL))[0] == 202
    assert len(topics.settled("commands")) == before + 1


async def test_in_jwt_mode_a_command_carries_the_persons_own_token(topics, issuer):
    token = issuer.token("sup-1", ["supervisor"])
    async with console(topics, identity=issuer.settings()) as http:
        assert await ask(http, "/api/door", {}) == (200, {"sign_in": "form"})
        for headers in (
            SUPERVISOR,
            bearer(issuer.token("sup-1", exp=time.time() - 100)),
            bearer(issuer.token("sup-1", signer=("ES256", new_key()))),
        ):
            assert (await ask(http, "/api/inbox", headers))[0] == 401
            assert (await ask(http, COMMANDS, headers, json=CANCEL))[0] == 401
        assert (await ask(http, "/v1/requests", bearer(token), json={"text": "Hi"}))[0] == 404
        _, customer = await ask(http, "/api/session", bearer(issuer.token("c", pad="x" * 20_000)))
        assert customer["tools"] == []
        _, sent = await ask(http, COMMANDS, bearer(token), json=CANCEL | {"command_id": "j"})
    command = topics.first("commands", command_id=sent["command_id"])
    record = next(seen for seen in topics.records("commands") if seen.event is command)
    assert command.principal is None
    assert record.headers["authorization"] == f"Bearer {token}".encode()


async def test_in_trusted_mode_a_proxys_token_becomes_a_claim_and_goes_no_further(topics, issuer):
    token = issuer.token("sup-1", ["supervisor"], org="north")
    identity = issuer.settings(mode="trusted", claims={"tenant": "org"})
    async with console(topics, identity=identity, console={"token_header": "X-Token"}) as http:
        assert (await ask(http, "/api/session", bearer(token)))[0] == 401
        _, sent = await ask(http, COMMANDS, {"X-Token": token}, json=CANCEL | {"command_id": "t"})
    command = topics.first("commands", command_id=sent["command_id"])
    record = next(seen for seen in topics.records("commands") if seen.event is command)
    assert (command.principal.id, command.principal.tenant) == ("sup-1", "north")
    assert "authorization" not in record.headers


async def test_start_up_reads_every_approval_and_only_the_window_of_history(topics):
    producer = AIOKafkaProducer(bootstrap_servers=topics.settings.bootstrap_servers)
    async with producer:
        for request_id, hours_ago in (("old", 30), ("new", 1)):
            world = World()
            world.request(request_id, operation=refund(25_000))
            stamp = int((datetime.now(UTC).timestamp() - hours_ago * 3600) * 1000)
            for topic in ("approvals", "results", "audit"):
                name = topics.topics.name(topic)
                await producer.send(name, b"{broken", b"k", 0, stamp)
                for record in world.records[topic]:
                    value, _ = Codec().encode(record.event, topic)
                    await producer.send(name, value, record.key.encode(), 0, stamp)
    async with console(topics, DEMO_PRINCIPALS) as http, asyncio.timeout(60):
        assert (await ask(http, "/api/inbox", SUPERVISOR))[1]["total"] == 2
        while (await ask(http, "/api/pulse", SUPERVISOR))[1]["loading"]:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        path = "/api/request?principal=agent-4&id="
        pages = [(await ask(http, path + name, SUPERVISOR))[1] for name in ("new", "old")]
        assert [(page["status"], page["whole"]) for page in pages] == [
            ("pending_approval", True),
            ("pending_approval", False),
        ]
        assert (await ask(http, "/healthz", {}))[0] == 200
