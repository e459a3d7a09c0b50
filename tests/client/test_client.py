import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from confluent_kafka import Producer
from opentelemetry.sdk.trace import TracerProvider

from tests.support.pipeline import SUPERVISOR, SUPPORT, operation, refund
from tests.support.running_desk import refunds
from tidegate._support.processes import free_port
from tidegate.client import AsyncClient, BrokerError, Client, WaitTimeoutError
from tidegate.client.link import Link
from tidegate.errors import InputError, TidegateError
from tidegate.events import Envelope


@pytest.fixture(scope="module")
def client(desk):
    with Client(desk.settings) as shared:
        yield shared


def decide(client, type, approval_id, principal=SUPERVISOR):
    return client.command({"type": type, "approval_id": approval_id, "principal": principal})


def held(client, request_id, order_id="1842"):
    return client.request(refund(request_id, 20_000, order_id), until_pending=True)


def test_a_retry_gets_the_original_result_and_runs_nothing(client, desk):
    envelope = refund("once", 700, "1843") | {"metadata": {"ticket": "7"}}
    first, seen = client.request(envelope), []
    again = client.request(Envelope.model_validate(envelope), on_result=seen.append)

    assert (first.status, first.metadata) == ("completed", {"ticket": "7"})
    assert again == first
    assert [result.status for result in seen] == ["duplicate"]
    assert refunds(desk, "1843") == [700]


def test_a_retry_of_an_open_request_waits_for_its_end_and_a_conflict_does_not(client, desk):
    pending, seen = held(client, "open"), []
    assert pending.status == "pending_approval"
    with ThreadPoolExecutor() as pool:
        first_heard = pool.submit(client.request, refund("open", 20_000), until_pending=True)
        assert first_heard.result().approval_id == pending.approval_id
        retry = pool.submit(client.request, refund("open", 20_000), on_result=seen.append)
        desk.until(lambda: seen)
        assert client.request(refund("open", 1)).status == "conflict"
        assert not decide(client, "approve", pending.approval_id, SUPPORT).accepted
        assert decide(client, "approve", pending.approval_id).accepted
        assert retry.result().status == "completed"
    assert [result.status for result in seen] == ["duplicate", "completed"]


async def test_waits_under_one_request_id_each_get_their_own_answer(desk):
    def get(order_id, **who):
        return operation("same", "get_order", SUPPORT | who, order_id=order_id)

    envelopes = [get("1842"), get("1843"), get("1844", id="agent-5"), get("1845", tenant="acme")]
    async with AsyncClient(desk.settings) as client:
        nobody = {"request_id": "same", "text": "Hello"}
        results = await asyncio.gather(*map(client.request, [*envelopes, nobody]))

    assert [r.status for r in results] == ["completed", "conflict", *["completed"] * 2, "refused"]
    orders = [result.calls[0].output["order_id"] for result in results if result.calls]
    assert orders == ["1842", "1844", "1845"]
    assert results[-1].reason.code == "no_principal"


async def test_many_waits_share_one_reader(desk, monkeypatch):
    opened, real = [], Link.consumer
    monkeypatch.setattr(Link, "consumer", lambda *a: opened.append(a) or real(*a))
    envelopes = [operation(f"many-{n}", "get_order", order_id="1842") for n in range(200)]
    async with AsyncClient(desk.settings) as client:
        results = await asyncio.gather(*map(client.request, envelopes))

    assert [(r.request_id, r.status) for r in results] == [
        (envelope["request_id"], "completed") for envelope in envelopes
    ]
    assert len(opened) == 1


def test_a_timeout_says_where_the_request_stands(client, desk):
    def timeout_with_news():
        with pytest.raises(WaitTimeoutError) as raised:
            client.request(refund("slow", 20_000), timeout=1)
        return raised.value.last and raised.value

    approval_id = held(client, "slow").approval_id
    error = desk.until(timeout_with_news)
    assert "Its status is pending_approval" in str(error)
    assert error.last.approval_id == approval_id


async def test_closing_the_client_ends_its_waits(desk):
    client, pending = AsyncClient(desk.settings), asyncio.Event()
    wait = client.request(refund("closed", 20_000), on_result=lambda _: pending.set())
    task = asyncio.create_task(wait)
    await pending.wait()
    await client.close()
    with pytest.raises(TidegateError, match="closed during the wait"):
        await task


def test_status_reads_one_principals_latest_result(client):
    pending = held(client, "asked")
    client.request(refund("asked", 1))
    assert client.status("asked", SUPPORT["id"]) == pending
    assert client.status("asked", "someone-else") is None
    with ThreadPoolExecutor() as pool:
        ended = pool.submit(client.status, "asked", SUPPORT["id"], wait=60)
        decide(client, "reject", pending.approval_id)
        assert ended.result().status == "rejected"


def test_the_inbox_holds_what_is_pending_and_forgets_on_a_tombstone(client, desk):
    kept, decided, forgotten = (held(client, f"inbox-{n}").approval_id for n in range(3))
    decide(client, "reject", decided)
    with client.approvals(until_end=True) as feed:
        partition = next(record.partition for record in feed if record.key == forgotten)
    desk.publish("approvals", None, key=forgotten, partition=partition)

    assert {a.approval_id for a in client.inbox()} & {kept, decided, forgotten} == {kept}


def test_a_feed_from_now_gives_only_what_follows(client):
    client.request(operation("before", "get_order", order_id="1842"))
    with client.results() as feed:
        client.submit(operation("after", "get_order", order_id="1842"))
        assert next(feed).event.request_id == "after"


def test_a_feed_skips_aborted_records_and_reads_on_past_a_bad_one(client, desk):
    topic = desk.topics.name("effects.send_email")
    servers = desk.settings.bootstrap_servers
    producer = Producer({"bootstrap.servers": servers, "transactional.id": topic})
    producer.init_transactions(60)
    for key, end in [("aborted", producer.abort_transaction), ("bad", producer.commit_transaction)]:
        producer.begin_transaction()
        producer.produce(topic, b"not an effect", key, 0)
        producer.flush(60)
        end(60)
    client.request(operation("mail", "send_email", order_id="1842", body="Hello"))

    with client.follow("effects.send_email", until_end=True) as feed:
        bad, good = sorted(feed, key=lambda record: record.event is not None)
    assert (bad.key, bad.event) == ("bad", None)
    assert "JSON" in bad.problem
    assert good.headers["dedup-key"].decode() == good.event.dedup_key


def test_the_current_span_becomes_the_requests_trace(client):
    with TracerProvider().get_tracer("test").start_as_current_span("checkout") as span:
        result = client.request(operation("traced", "get_order", order_id="1842"))
    assert result.trace_id == f"{span.get_span_context().trace_id:032x}"


def test_a_refusal_that_cannot_echo_the_metadata_ends_the_wait(client):
    result = client.request(refund("wordy", 1) | {"metadata": {"notes": "x" * 40_000}})
    assert (result.status, result.reason.code) == ("refused", "too_large")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"text": "x" * 2_000_000}, "at most 1,048,576"),
        ({"deadlin": "2030-01-01T00:00:00Z"}, "deadlin: Extra inputs"),
        ({"operation": {"tool": "t", "arguments": {"n": float("nan")}}}, "JSON cannot carry"),
        ({"operation": {"tool": "t", "arguments": {"n": 2**70}}}, "JSON cannot carry"),
        ({"text": "half a pair \ud83d"}, "Unicode|unicode"),
    ],
)
def test_what_intake_could_not_read_is_not_sent(client, fields, message):
    with pytest.raises(InputError, match=message):
        client.request({"request_id": "bad", "principal": SUPPORT} | fields)


def test_missing_topics_and_a_missing_broker_are_named(desk):
    for change, message in [
        ({"topic_prefix": "absent."}, "no topic absent.results.*topics apply"),
        ({"bootstrap_servers": f"127.0.0.1:{free_port()}"}, "did not answer.*tidegate broker"),
    ]:
        settings = desk.settings.model_copy(update=change)
        with Client(settings) as client, pytest.raises(BrokerError, match=message):
            client.request(refund("lost", 1))


def test_the_manuals_first_example_prints_what_it_says(desk, monkeypatch, capsys):
    manual = (Path(__file__).parents[2] / "docs/guides/09-client.md").read_text()
    code = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    monkeypatch.setenv("TIDEGATE_CONFIG", str(desk.config))
    exec(code)
    assert capsys.readouterr().out.split() == re.findall(r"# (\w+)", code)
