import asyncio
import threading
from datetime import UTC, datetime

import aiohttp
import pytest
from aiohttp import web

from tests.support.clocks import timed_out, too_late_to_send
from tests.support.jobs import TRACEPARENT, job, rest, run_once, running
from tidegate._support.processes import free_port
from tidegate.errors import InputError

REFUND = {"order_id": "1842", "amount_cents": 2500}


def refunds(shop, **options):
    ask = {"url": shop.url + "/refunds/{dedup_key}"}
    return rest(f"{shop.url}/refunds", promise="honours_keys", ask=ask, **options)


async def test_a_refund_carries_its_key_deadline_trace_and_secret(shop, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "Bearer s3cret\n")
    declared = refunds(shop, secret_headers={"Authorization": "SHOP_TOKEN"}, headers={"X-A": "b"})
    report = await run_once(declared, REFUND, deadline=datetime(2040, 1, 2, tzinfo=UTC))
    assert (report.status, report.output["amount_cents"], report.error) == ("succeeded", 2500, None)
    assert [row["idempotency_key"] for row in shop.ledger()] == ["key-1"]
    names = ("Authorization", "X-A", "traceparent", "Tidegate-Deadline")
    sent = [shop.requests[0].headers[name] for name in names]
    assert sent == ["Bearer s3cret", "b", TRACEPARENT, "2040-01-02T00:00:00+00:00"]


@pytest.mark.parametrize(
    ("http", "status"),
    [(422, "failed"), (429, "unsent"), (402, "failed"), (409, "unknown"), (503, "unknown")],
)
async def test_a_status_means_what_the_tool_declares(target, http, status):
    target.answer = lambda request: web.Response(status=http)
    report = await run_once(rest(target.url))
    assert (report.status, report.error) == (status, f"HTTP {http}")
    declared = rest(target.url, statuses={"succeeded": [http], "failed": [], "retry": []})
    assert (await run_once(declared)).status == "succeeded"


async def test_a_lost_reply_is_unknown_and_asking_settles_it(shop):
    async with running(refunds(shop)) as runner:
        assert (await runner.run(job(REFUND, action="ask"))).status == "not_found"
        shop.fail("/refunds", drop_reply=True)
        assert (await runner.run(job(REFUND))).status == "unknown"
        shop.fail("/refunds/*", status=401)
        assert (await runner.run(job(REFUND, action="ask"))).status == "unknown"
        report = await runner.run(job(REFUND, action="ask"))
    assert (report.status, report.output["amount_cents"]) == ("succeeded", 2500)
    assert [row["received"] for row in shop.ledger()] == [1]


@pytest.mark.parametrize("promise", ["none", "honours_keys"])
@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "POST"])
async def test_the_http_client_never_resends(target, method, promise):
    async with running(rest(target.url, method=method, promise=promise)) as runner:
        await runner.run(job())
        target.answer = lambda request: request.transport.abort() or web.Response()
        assert (await runner.run(job())).status == "unknown"
    assert len(target.seen) == 2


@pytest.mark.parametrize(("promise", "connections"), [("none", 2), ("honours_keys", 1)])
async def test_only_a_call_that_can_be_sent_again_reuses_a_connection(target, promise, connections):
    target.answer = lambda request: web.Response(headers={"Set-Cookie": "user=a"})
    url = target.url.replace("127.0.0.1", "localhost")  # No client keeps cookies for an address.
    async with running(rest(url, promise=promise)) as runner:
        await runner.run(job())
        await runner.run(job())
    assert len({seen.peer for seen in target.seen}) == connections
    assert not target.seen[1].request.cookies


async def test_a_redirect_is_not_followed(target):
    target.answer = lambda request: web.Response(status=307, headers={"Location": "/elsewhere"})
    assert (await run_once(rest(target.url))).status == "unknown"
    assert len(target.seen) == 1


async def test_a_refused_connection_is_unsent_and_the_error_quotes_nothing():
    declared = rest(f"http://127.0.0.1:{free_port()}/{{name}}", "name")
    report = await run_once(declared, {"name": "Ada"})
    assert (report.status, report.error) == ("unsent", "ClientConnectorError")


async def test_a_handshake_that_never_ends_is_unsent():
    held = []
    async with await asyncio.start_server(lambda _, w: held.append(w), "127.0.0.1", 0) as server:
        url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        report = await timed_out(run_once(rest(url)), once=lambda: held)
        for writer in held:
            writer.close()
    assert (report.status, report.error) == ("unsent", "no connection in 60 s")


async def test_a_late_reply_is_unknown(shop):
    shop.fail("/refunds", until=(release := threading.Event()))
    report = await timed_out(run_once(refunds(shop), REFUND), once=shop.ledger)
    release.set()
    assert (report.status, report.error) == ("unknown", "no reply in 60 s")


async def test_send_by_is_checked_again_after_connecting(target, monkeypatch):
    connect, connected = aiohttp.TCPConnector.connect, []

    async def slow_connect(*arguments, **options):
        connected.append(await connect(*arguments, **options))
        return connected[0]

    monkeypatch.setattr(aiohttp.TCPConnector, "connect", slow_connect)
    too_late_to_send(monkeypatch, once=lambda: connected)
    report = await run_once(rest(target.url))
    assert (report.status, report.error) == ("unsent", "it was too late to send")
    assert (len(connected), target.seen) == (1, [])


async def test_a_stuck_tool_holds_up_no_other_on_the_same_host(shop):
    fault = shop.fail("/shipments/cancel", times=None, until=threading.Event())
    async with running(refunds(shop), stuck=rest(f"{shop.url}/shipments/cancel")) as runner:
        calls = (runner.run(job({"order_id": "1842"}, tool="stuck")) for _ in range(110))
        stuck = asyncio.gather(*calls)
        assert (await runner.run(job(REFUND))).status == "succeeded"
        assert not stuck.done()
        fault.until.set()
        assert {report.status for report in await stuck} == {"succeeded"}


async def test_values_stay_in_their_place_in_the_url(target):
    url = target.url + "/t/{tenant}/u/{principal_id}/o/{order}?v=1"
    arguments = {"order": "a/b?c#d%2e é", "q": "x&v=2+", "tags": [1, "b"], "all": True}
    await run_once(rest(url, "order", method="GET"), arguments, tenant="{order}")
    assert target.seen[0].request.raw_path == (
        "/t/%7Border%7D/u/agent-4/o/a%2Fb%3Fc%23d%252e%20%C3%A9"
        "?v=1&q=x%26v%3D2%2B&tags=1&tags=b&all=true"
    )


async def test_arguments_that_the_url_does_not_use_are_the_body(target):
    await run_once(rest(target.url + "/orders/{order_id}/refunds", "order_id"), REFUND)
    [seen] = target.seen
    assert (seen.request.path, seen.body) == ("/orders/1842/refunds", b'{"amount_cents":2500}')


@pytest.mark.parametrize("value", ["..", ".", "", None, "../admin", "a/../b", "..\\a", "..;x"])
async def test_a_value_that_would_change_the_path_fails_unsent(target, value):
    report = await run_once(rest(target.url + "/orders/{id}/notes", "id"), {"id": value})
    assert (report.status, target.seen) == ("failed", [])


@pytest.mark.parametrize(
    ("body", "output"),
    [
        (b"", None),
        (b"plain \xff", "plain \ufffd"),
        (b'\xef\xbb\xbf{"a": 1}', {"a": 1}),
        (b'{"a": NaN}', '{"a": NaN}'),
        (b"x" * 5_000_000, None),
    ],
    ids=["empty", "text", "bom", "nan", "huge"],
)
async def test_no_body_turns_a_success_into_anything_else(target, body, output):
    target.answer = lambda request: web.Response(body=body)
    report = await run_once(rest(target.url))
    assert (report.status, report.output) == ("succeeded", output)
    assert ("too large" in (report.error or "")) == (len(body) > 1000)


@pytest.mark.parametrize("value", ["", "two\nlines"])
def test_a_missing_or_broken_secret_is_named_at_the_start(monkeypatch, value):
    monkeypatch.setenv("SHOP_TOKEN", value)
    with pytest.raises(InputError, match=r"tools\.it\.adapter: .* SHOP_TOKEN"):
        running(rest("http://127.0.0.1", secret_headers={"Authorization": "SHOP_TOKEN"}))
