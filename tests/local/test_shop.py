import signal
import sys

import aiohttp
import mcp
import pytest

from tidegate._support.processes import Child, free_port

KEY = "dev.tidegate/idempotency-key"
REFUND = {"order_id": "1842", "amount_cents": 2500}


async def call(url, path, body=None, key=None):
    headers = {"Idempotency-Key": key} if key else {}
    method = "GET" if body is None else "POST"
    async with aiohttp.request(method, url + path, json=body, headers=headers) as response:
        return response.status, await response.json()


async def test_orders_are_seeded_or_derived_from_their_id(shop):
    order = {"order_id": "1842", "status": "shipped", "item": "espresso machine"}
    for cents, key in ((7, "k"), (2, "a" * 64)):
        await call(shop.url, "/refunds", {"order_id": "1842", "amount_cents": cents}, key)
    amounts = {"total_cents": 60_000, "refunded_cents": 9, "refunded_elsewhere_cents": 7}
    assert await call(shop.url, "/orders/1842") == (200, order | amounts)
    for order_id in ("100000", "999999999"):
        assert (await call(shop.url, f"/orders/{order_id}"))[1]["order_id"] == order_id
    for order_id in ("99999", "0100000", "1000000000", "١٠٠٠٠٠", "x"):
        assert (await call(shop.url, f"/orders/{order_id}"))[0] == 404


async def test_a_refund_happens_once_for_a_key_and_can_be_asked_about(shop):
    assert (await call(shop.url, "/refunds/k"))[0] == 404
    first = await call(shop.url, "/refunds", REFUND, "k")
    assert first[0] == 200
    assert await call(shop.url, "/refunds", REFUND, "k") == first
    assert await call(shop.url, "/refunds/k") == first
    assert (await call(shop.url, "/refunds", REFUND | {"amount_cents": 1}, "k"))[0] == 422
    _, [row] = await call(shop.url, "/ledger")
    assert (row["idempotency_key"], row["amount_cents"], row["received"]) == ("k", 2500, 3)


async def test_refunds_without_a_key_are_each_paid(shop):
    for _ in range(2):
        await call(shop.url, "/refunds", REFUND)
    assert [row["received"] for row in shop.ledger("refund")] == [1, 1]


async def test_a_bad_refund_leaves_no_row(shop):
    assert (await call(shop.url, "/refunds", REFUND | {"order_id": "9999"}))[0] == 404
    for amount in (-1, "2500", 1.5, 2**63, None):
        status, reply = await call(shop.url, "/refunds", REFUND | {"amount_cents": amount})
        assert (status, reply["error"].split(":")[0]) == (400, "amount_cents")
    async with aiohttp.request("POST", f"{shop.url}/refunds", data="{}") as response:
        assert response.status == 415
    assert shop.ledger() == []


async def test_the_carrier_acts_on_every_call(shop):
    for _ in range(2):
        await call(shop.url, "/shipments/cancel", {"order_id": "1842"}, "k")
    rows = shop.ledger("cancel_shipment")
    assert [(row["idempotency_key"], row["received"]) for row in rows] == [("k", 2), ("k", 2)]


async def test_a_note_is_added_once_for_a_key_over_http_and_stdio(shop):
    command = ["-m", "tidegate", "shop", "--mcp-stdio", "--dir", str(shop.directory)]
    note = {"order_id": "1842", "note": "Called back."}
    stdio = mcp.StdioServerParameters(command=sys.executable, args=command)
    for target in (f"{shop.url}/mcp", stdio):
        async with mcp.Client(target) as client:
            result = await client.call_tool("add_note", note, meta={KEY: "k"})
            assert result.structured_content == {"note_id": 1, "order_id": "1842"}
            assert (await client.call_tool("add_note", note | {"order_id": "1"})).is_error
    assert [(row["note"], row["received"]) for row in shop.ledger()] == [("Called back.", 2)]


async def test_a_dropped_reply_follows_a_commit(shop):
    shop.fail("/refunds", drop_reply=True)
    with pytest.raises(aiohttp.ClientConnectionError):
        await call(shop.url, "/refunds", REFUND, "k")
    assert len(shop.ledger()) == 1


async def test_the_command_serves_until_it_is_stopped(tmp_path):
    port = free_port()
    command = [sys.executable, "-m", "tidegate", "shop", "--port", str(port), "--dir", tmp_path]
    with Child("shop", command, log=tmp_path / "log") as child:
        child.wait_until(lambda: "ready" in child.output().splitlines(), 60)
        assert await call(f"http://127.0.0.1:{port}", "/health") == (200, {"status": "ok"})
        child.send_signal(signal.SIGINT)
        assert child.wait(30) == 0
