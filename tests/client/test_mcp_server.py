import asyncio
import re
import sys
import threading
from contextlib import asynccontextmanager

import aiohttp
import mcp

from tests.support.pipeline import SUPERVISOR
from tests.support.running_desk import refunds
from tidegate._support.processes import Child
from tidegate.client import AsyncClient
from tidegate.events import Principal, keys
from tidegate.kafka.acls import rights
from tidegate.kafka.catalogue import Topics
from tidegate.kafka.cluster import Cluster
from tidegate.serve.backend import Backend
from tidegate.serve.mcp import KEY_META, REPEAT_OF, STATUS_TOOL
from tidegate.serve.mcp_local import local_server

AGENT = Principal(id="outside-agent", roles=["support"])


def command_line(desk, *more):
    who = ["--as", AGENT.id, "--role", "support"]
    return ["-m", "tidegate", "mcp", "--config", str(desk.config), *who, "--timeout", "25", *more]


@asynccontextmanager
async def connected(desk, patience=25, who=AGENT, **options):
    """A new server each time, with no memory of the last."""
    async with (
        local_server(desk.settings, who, patience=patience, **options) as server,
        mcp.Client(server) as agent,
    ):
        yield agent


async def call(agent, tool, meta=None, **arguments):
    result = await agent.call_tool(tool, arguments, meta=meta)
    return result.structured_content | {"is_error": result.is_error}


async def command(desk, **fields):
    async with AsyncClient(desk.settings) as client:
        assert (await client.command(fields | {"principal": SUPERVISOR})).accepted


async def approve(desk, agent, pending):
    await command(desk, type="approve", approval_id=pending["approval_id"])
    return await call(agent, STATUS_TOOL, call_id=pending["call_id"], wait=True)


async def test_a_write_runs_once_across_retries_and_restarts_and_again_only_on_purpose(desk):
    refund = {"order_id": "1842", "amount_cents": 300}
    server = mcp.StdioServerParameters(command=sys.executable, args=command_line(desk))
    async with mcp.Client(server) as agent:
        first, retry = await asyncio.gather(*(call(agent, "refund_order", **refund) for _ in "12"))
    assert (first["status"], first["is_error"]) == ("pending_approval", False)
    assert "A model proposed" in first["reason"]["message"]
    assert retry["approval_id"] == first["approval_id"]

    async with connected(desk) as agent:
        once_more = refund | {REPEAT_OF: first["call_id"]}
        too_soon = await call(agent, "refund_order", **once_more)
        assert too_soon["approval_id"] == first["approval_id"]
        assert (await approve(desk, agent, first))["status"] == "completed"

        late = await call(agent, "refund_order", amount_cents=300.0, order_id="1842")
        assert (late["status"], late["repeated"]) == ("completed", True)
        assert refunds(desk, "1842") == [300]

        second = await call(agent, "refund_order", **once_more)
        assert (await approve(desk, agent, second))["status"] == "completed"
        assert (await call(agent, "refund_order", **once_more))["repeated"]
    assert refunds(desk, "1842") == [300, 300]


async def test_a_calls_id_confirms_no_guess_without_the_deployments_salt(desk):
    note = {"order_id": "1842", "note": "a short secret"}
    async with connected(desk) as agent:
        call_id = (await call(agent, "add_note", **note))["call_id"]
    async with connected(desk, who=Principal(id="guesser")) as agent:
        assert (await call(agent, "add_note", **note))["call_id"] != call_id
    salt = Cluster(desk.settings).applied.id_salt
    assert call_id == f"mcp-{keys.digest(salt, None, AGENT.id, 'add_note', note, None)[:32]}-1"
    topics = Topics(desk.settings)
    assert topics.name("layout") not in {right.name for right in rights(topics, "auditor")}


async def test_a_deployment_with_no_salt_keeps_the_ids_that_a_retry_must_find(desk, monkeypatch):
    monkeypatch.setattr(Backend, "id_salt", lambda _: asyncio.sleep(0))
    note = {"order_id": "1842", "note": "from before the upgrade"}
    async with connected(desk) as agent:
        call_id = (await call(agent, "add_note", **note))["call_id"]
    assert call_id == f"mcp-{keys.digest('mcp/1', 'add_note', note, None)[:32]}-1"


async def test_a_hosts_key_tells_identical_writes_apart(desk):
    note = {"order_id": "1843", "note": "Called."}
    async with connected(desk) as agent:
        answers = [await call(agent, "add_note", {KEY_META: key}, **note) for key in "aab"]
    first, retry, other = (answer["approval_id"] for answer in answers)
    assert first == retry != other


async def test_every_read_reaches_the_shop(desk):
    before = len(desk.shop.requests)
    async with connected(desk) as agent:
        for _ in range(2):
            answer = await call(agent, "get_order", order_id="1844")
            assert (answer["output"]["item"], answer["repeated"]) == ("rain jacket", False)
    assert len(desk.shop.requests) == before + 2


async def test_denials_rejections_and_mistakes_are_clear_errors(desk):
    refund = {"order_id": "1845", "amount_cents": 50}
    async with connected(desk, only=["refund_order"]) as agent:
        denied = await call(agent, "refund_order", order_id="1845", amount_cents=120_000)
        pending = await call(agent, "refund_order", **refund)
        await command(desk, type="reject", approval_id=pending["approval_id"])
        guessed = pending["call_id"].removesuffix("1") + "7"
        answers = [
            denied,
            await call(agent, "refund_order", order_id="1845", amount_cents="50"),
            await call(agent, STATUS_TOOL, call_id=pending["call_id"]),
            await call(agent, "get_order", order_id="1845"),
            await call(agent, "refund_order", **refund, **{REPEAT_OF: denied["call_id"]}),
            await call(agent, "refund_order", **refund, **{REPEAT_OF: guessed}),
        ]
    assert [a["status"] for a in answers] == ["denied", "denied", "rejected", *["invalid"] * 3]
    assert all(answer["is_error"] for answer in answers)
    assert "never allowed" in denied["reason"]["message"]
    assert refunds(desk, "1845") == []


async def test_a_slow_call_is_in_progress_and_can_be_followed(desk):
    desk.shop.fail("/orders/1843", until=(release := threading.Event()))
    async with connected(desk, patience=0.1) as agent:
        slow = await call(agent, "get_order", order_id="1843")
    release.set()
    assert slow["status"] == "in_progress"
    async with connected(desk) as agent:
        ended = await call(agent, STATUS_TOOL, call_id=slow["call_id"], wait=True)
    assert ended["output"]["item"] == "desk lamp"


async def test_http_serves_the_tools_on_loopback_and_not_to_web_pages(desk, tmp_path):
    arguments = [sys.executable, *command_line(desk, "--port", "0")]
    server = Child("mcp", arguments, log=tmp_path / "mcp.log")
    try:
        desk.until_ready(server)
        (url,) = re.findall(r"http://127\.0\.0\.1:\d+/mcp", server.output())
        async with mcp.Client(url) as agent:
            tools = {tool.name: tool for tool in (await agent.list_tools()).tools}
            assert (await call(agent, "get_order", order_id="1842"))["status"] == "completed"
        async with aiohttp.ClientSession() as page:
            ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
            reply = await page.post(url, json=ping, headers={"Origin": "https://shop.example"})
            assert reply.status == 403
    finally:
        server.stop(30)
    assert set(tools) == {*desk.settings.tools, STATUS_TOOL}
    assert tools["get_order"].annotations.read_only_hint
    assert REPEAT_OF in tools["refund_order"].input_schema["properties"]


async def test_an_agent_learns_of_a_lowered_amount_and_of_a_reply_until_it_is_erased(desk):
    person = Principal(id="leaving-agent", roles=["support"])
    async with (
        local_server(desk.settings, person, patience=25) as server,
        mcp.Client(server) as agent,
    ):
        lowered, rejected = [
            await call(agent, "refund_order", order_id="7001234", amount_cents=amount)
            for amount in (250, 260)
        ]
        less = {"amount_cents": 200}
        await command(desk, type="approve", approval_id=lowered["approval_id"], arguments=less)
        said = {"reply": "It is refunded already.", "note": "A fraudster?"}
        await command(desk, type="reject", approval_id=rejected["approval_id"], **said)
        lowered, rejected = [
            await call(agent, STATUS_TOOL, call_id=each["call_id"], wait=True)
            for each in (lowered, rejected)
        ]
    assert refunds(desk, "7001234") == [200]
    assert (lowered["status"], lowered["amended_from"]) == ("completed", {"amount_cents": 250})
    assert lowered["arguments"] == {"order_id": "7001234"} | less
    assert "An approver changed" in lowered["message"]
    assert (rejected["status"], rejected["reply"]) == ("rejected", said["reply"])
    assert "fraudster" not in str(rejected)

    await command(desk, type="erase", requester_id=person.id)
    async with (
        local_server(desk.settings, person, patience=25) as server,
        mcp.Client(server) as agent,
    ):
        erased = await call(agent, STATUS_TOOL, call_id=lowered["call_id"], wait=True)
    assert (erased["status"], erased["output"], erased["arguments"]) == ("completed", None, None)
