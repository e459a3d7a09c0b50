import asyncio
import json
import sys
import threading
from datetime import UTC, datetime
from types import SimpleNamespace

import aiohttp
import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

import tests.support.mcp_server
import tests.support.shop
from tests.support.clocks import timed_out, too_late_to_send
from tests.support.jobs import TRACEPARENT, job, run_once, running, tool
from tidegate._support.processes import free_port
from tidegate.local.shop import create_app

NOTE = {"order_id": "1842", "note": "Called back."}
PROBE = {"kind": "mcp", "command": [sys.executable, "-P", tests.support.mcp_server.__file__]}


def notes(url, timeout="60s", **adapter):
    return tool({"kind": "mcp", "url": f"{url}/mcp", "tool": "add_note"} | adapter, timeout=timeout)


@pytest.fixture
def spoil(shop, monkeypatch):
    """`spoil[NOTE] = f` lets that note be added, then answers with `await f(request)`."""
    spoilers = {}

    @web.middleware
    async def middleware(request, handler):
        response = await handler(request)
        note = (await request.json()).get("params", {}).get("arguments", {}).get("note")
        return await spoilers[note](request) or response if note in spoilers else response

    def spoilt_app(store, middlewares):
        return create_app(store, middlewares=[*middlewares, middleware])

    monkeypatch.setattr(tests.support.shop, "create_app", spoilt_app)
    shop.stop()
    shop.start()
    return spoilers


async def test_a_note_over_http_carries_its_key_and_secret(shop, monkeypatch):
    monkeypatch.setenv("NOTES_TOKEN", "Bearer s3cret")
    report = await run_once(notes(shop.url, secret_headers={"Authorization": "NOTES_TOKEN"}), NOTE)
    assert (report.status, report.output) == ("succeeded", {"note_id": 1, "order_id": "1842"})
    assert [(row["idempotency_key"], row["received"]) for row in shop.ledger()] == [("key-1", 1)]
    assert {seen.headers["Authorization"] for seen in shop.requests} == {"Bearer s3cret"}


async def test_is_error_is_unknown_unless_the_tool_says_otherwise(shop):
    stray = NOTE | {"order_id": "9999"}
    assert (await run_once(notes(shop.url), stray)).status == "unknown"
    report = await run_once(notes(shop.url, is_error="failed"), stray)
    assert report.status == "failed"
    assert "no such order" in report.output


async def test_nothing_is_sent_to_a_server_that_is_down_or_lacks_the_tool(shop):
    assert (await run_once(notes(f"http://127.0.0.1:{free_port()}"), NOTE)).status == "unsent"
    report = await run_once(notes(shop.url, tool="add_notes"), NOTE)
    assert (report.status, report.error) == (
        "unsent",
        "the MCP server lists no tool named add_notes",
    )


async def test_a_restart_of_the_server_makes_no_unknown(shop):
    async with running(notes(shop.url)) as runner:
        statuses = [(await runner.run(job(NOTE, dedup_key="a"))).status]
        shop.stop()
        statuses.append((await runner.run(job(NOTE, dedup_key="b"))).status)
        shop.start()
        statuses.append((await runner.run(job(NOTE, dedup_key="b"))).status)
    assert statuses == ["succeeded", "unsent", "succeeded"]
    assert [row["received"] for row in shop.ledger()] == [1, 1]


async def drop(request):
    request.transport.abort()


async def redirect(request):
    raise web.HTTPTemporaryRedirect("/mcp")


async def garble(request):
    return web.json_response({"customer": "Ada Lovelace"})


@pytest.mark.parametrize("spoiler", [drop, redirect, garble])
async def test_a_spoilt_reply_is_unknown_sent_once_and_spoils_no_other(
    shop, spoil, spoiler, caplog
):
    spoil.update({"spoilt": spoiler, "slow": lambda request: asyncio.sleep(0.2)})
    async with running(notes(shop.url)) as runner:
        jobs = (job(NOTE | {"note": note}, dedup_key=note) for note in ("slow", "spoilt"))
        reports = await asyncio.gather(*map(runner.run, jobs))
    assert [report.status for report in reports] == ["succeeded", "unknown"]
    assert [row["received"] for row in shop.ledger()] == [1, 1]
    assert "Ada" not in caplog.text + reports[1].error


async def test_a_late_reply_is_unknown_and_the_next_call_works(shop, spoil):
    release = threading.Event()
    spoil["late"] = lambda request: asyncio.to_thread(release.wait)
    async with running(notes(shop.url)) as runner:
        late = runner.run(job(NOTE | {"note": "late"}, dedup_key="late"))
        try:
            report = await timed_out(late, once=shop.ledger)
        finally:
            release.set()
        assert (report.status, report.error) == ("unknown", "no reply in 60 s")
        assert (await runner.run(job(NOTE))).status == "succeeded"


async def test_send_by_is_checked_again_after_connecting(shop, monkeypatch):
    too_late_to_send(monkeypatch, once=lambda: shop.requests)
    async with running(notes(shop.url)) as runner:
        report = await runner.run(job(NOTE))
    assert (report.status, report.error) == ("unsent", "it was too late to send")
    assert shop.requests
    assert shop.ledger() == []


async def test_a_stdio_server_gets_the_call_and_only_its_own_secrets(monkeypatch):
    monkeypatch.setenv("ITS_TOKEN", "its own")
    monkeypatch.setenv("OTHER_TOKEN", "another tool's")
    adapter = PROBE | {"tool": "probe", "key_argument": "key", "secret_env": ["ITS_TOKEN"]}
    async with running(tool(adapter), output_bytes=65_536) as runner:
        sent = job(tenant="acme", deadline=datetime(2040, 1, 2, tzinfo=UTC))
        first, second = await asyncio.gather(runner.run(sent), runner.run(sent))
    seen = first.output
    assert seen["key"] == seen["meta"]["dev.tidegate/idempotency-key"] == "key-1"
    assert seen["meta"]["dev.tidegate/deadline"] == "2040-01-02T00:00:00+00:00"
    assert seen["meta"]["dev.tidegate/tenant"] == "acme"
    assert seen["meta"]["traceparent"][:35] == TRACEPARENT[:35]
    assert (seen["env"]["ITS_TOKEN"], seen["env"].get("OTHER_TOKEN")) == ("its own", None)
    assert second.output["pid"] == seen["pid"]
    assert not psutil.pid_exists(seen["pid"])


async def test_a_stdio_server_that_dies_is_unknown_only_in_mid_call():
    async with running(tool(PROBE | {"tool": "probe"}), output_bytes=65_536) as runner:
        pid = (await runner.run(job())).output["pid"]
        psutil.Process(pid).kill()
        assert (await runner.run(job())).output["pid"] != pid
        assert (await runner.run(job({"then": "crash"}))).status == "unknown"


@pytest.mark.parametrize("command", [["/no/such/server"], ["true"], ["sh", "-c", "cat >/dev/null"]])
async def test_a_stdio_server_that_never_starts_is_unsent(command):
    report = await run_once(tool({"kind": "mcp", "command": command}, timeout="300ms"))
    assert report.status == "unsent"


@pytest.fixture
async def front(shop):
    """A proxy that serves the shop's MCP at /mcp/. `front.refuse(message)` may answer first."""
    front = SimpleNamespace(refuse=lambda message: None, tokens=[])

    async def handle(request):
        if request.path == "/mcp":
            return web.Response(status=307, headers={"Location": "/mcp/"})
        body = await request.read()
        front.tokens.append(request.headers.get("Authorization"))
        if (refusal := front.refuse(json.loads(body or "{}"))) is not None:
            return refusal
        headers = {name: value for name, value in request.headers.items() if name != "Host"}
        async with aiohttp.request(
            request.method, shop.url + "/mcp", data=body, headers=headers
        ) as got:
            return web.Response(
                status=got.status, body=await got.read(), content_type=got.content_type
            )

    async with RawTestServer(handle) as server:
        front.url = f"http://127.0.0.1:{server.port}"
        yield front


async def test_a_redirect_that_adds_a_slash_is_followed_and_a_secret_rotates(shop, front, tmp_path):
    (token := tmp_path / "token").write_text("first")
    async with running(
        notes(front.url, secret_headers={"Authorization": {"file": str(token)}})
    ) as runner:
        assert (await runner.run(job(NOTE, dedup_key="a"))).status == "succeeded"
        token.write_text("second")
        assert (await runner.run(job(NOTE, dedup_key="b"))).status == "succeeded"
    assert [row["received"] for row in shop.ledger()] == [1, 1]
    assert (front.tokens[0], front.tokens[-1]) == ("first", "second")


@pytest.mark.parametrize("only_calls", [True, False], ids=["the call", "every request"])
@pytest.mark.parametrize(("http", "status"), [(401, "failed"), (403, "failed"), (429, "unsent")])
async def test_an_http_refusal_means_what_it_does_for_rest(shop, front, http, status, only_calls):
    def refuse(message):
        if message.get("method") == "tools/call" or not only_calls:
            return web.json_response(
                {"error": "Not now."}, status=http, headers={"Retry-After": "9"}
            )
        return None

    front.refuse = refuse
    report = await run_once(notes(front.url), NOTE)
    assert (report.status, report.error, report.explanation) == (status, f"HTTP {http}", "Not now.")
    assert (report.retry_after.total_seconds(), shop.ledger()) == (9, [])


async def test_a_reads_error_fails_at_once_with_its_explanation_unless_it_is_not_found(shop):
    adapter = {"kind": "mcp", "url": f"{shop.url}/mcp", "tool": "add_note"}
    stray = NOTE | {"order_id": "9999"}
    report = await run_once(tool(adapter, promise="read_only"), stray)
    assert (report.status, report.error) == ("failed", "the MCP tool set is_error")
    assert "no such order" in report.explanation
    adapter["outcome"] = {"not_found": 'reply.is_error && reply.body.contains("no such order")'}
    assert (await run_once(tool(adapter, promise="read_only"), stray)).status == "not_found"


async def test_tools_of_one_command_share_a_process_and_their_text_is_read():
    probe, say = tool(PROBE | {"tool": "probe"}), tool(PROBE | {"tool": "say"})
    others = {"twin": probe, "document": tool(PROBE), "say": say}
    others["wrap"] = tool(PROBE)
    others["read"] = tool(PROBE | {"tool": "say"}, promise="read_only")
    async with running(probe, **others, output_bytes=65_536) as runner:
        first, second = await asyncio.gather(runner.run(job()), runner.run(job(tool="twin")))
        assert first.output["pid"] == second.output["pid"]
        assert (await runner.run(job(tool="document"))).output == "Returns are free."
        refusal = {"text": '{"ok": false}'}
        assert (await runner.run(job(refusal, tool="say"))).status == "unknown"
        assert (await runner.run(job(refusal, tool="wrap"))).status == "unknown"
        assert (await runner.run(job({"text": "Done."}, tool="wrap"))).status == "succeeded"
        assert (await runner.run(job(refusal, tool="read", read_for="k"))).status == "failed"
        fact = await runner.run(job({"text": '{"total": 5}'}, tool="read", read_for="k"))
        assert fact.output == {"total": 5}


async def test_an_oauth2_token_is_sent_and_renewed_when_refused(shop, front, target, monkeypatch):
    monkeypatch.setenv("CLIENT_SECRET", "s3cret")
    target.answer = lambda _: web.json_response({"access_token": f"token-{len(target.seen)}"})
    client = {"token_url": target.url, "client_id": "desk", "client_secret": "CLIENT_SECRET"}
    async with running(notes(front.url, auth={"oauth2": client})) as runner:
        statuses = [(await runner.run(job(NOTE, dedup_key="a"))).status]
        front.refuse = lambda _: (
            web.Response(status=401) if front.tokens[-1] == "Bearer token-1" else None
        )
        statuses += [(await runner.run(job(NOTE, dedup_key="b"))).status for _ in range(2)]
    assert statuses == ["succeeded", "unsent", "succeeded"]
    assert (front.tokens[0], front.tokens[-1]) == ("Bearer token-1", "Bearer token-2")
    assert [row["received"] for row in shop.ledger()] == [1, 1]
