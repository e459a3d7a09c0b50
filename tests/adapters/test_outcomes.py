"""What a reply means, from the target's bytes to the request's result."""

import logging
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from aiohttp import web

from tests.support.jobs import rest, run_once
from tests.support.targets import live, write_desk
from tidegate.models.conversation import result_of

SIGN_IN = "<!DOCTYPE html><html><body>Sign in</body></html>"
DOUBTFUL = [
    {"ok": False},
    {"success": False},
    {"errors": [{"message": "No."}], "data": None},
    {"error": "No."},
    SIGN_IN,
    '{"ok": false, "ratio": NaN}',
    '{"error": "Cut at half an emoji: \\ud83d"}',
    '{"id": 7, "ok": fal',
]
REFUND_STATES = {
    "succeeded": 'reply.status == 200 && reply.body.status == "succeeded"',
    "pending": 'reply.status == 200 && reply.body.status == "pending"',
    "failed": 'reply.status == 200 && reply.body.status == "failed"',
}


def answering(body, status=200, **headers):
    if isinstance(body, str):
        return lambda _: web.Response(text=body, status=status, content_type="text/html")
    return lambda _: web.json_response(body, status=status, headers=headers)


def paying(tmp_path, target, promise="none", **adapter):
    adapter = {"kind": "rest", "url": target.url + "/refunds"} | adapter
    return live(
        write_desk(tmp_path, pay={"promise": promise, "adapter": adapter, "concurrency": 1})
    )


def sends(target):
    return sum(seen.request.method == "POST" for seen in target.seen)


@pytest.mark.parametrize("body", DOUBTFUL)
async def test_a_200_that_reports_an_error_is_no_success_and_no_fact(target, body):
    target.answer = answering(body)
    ask = {"url": target.url + "/{dedup_key}"}
    write = rest(target.url, promise="can_be_asked", ask=ask)
    assert (await run_once(write)).status == "unknown"
    assert (await run_once(write, action="ask")).status == "unknown"
    fact = await run_once(rest(target.url, promise="read_only"), read_for="other-key")
    assert (fact.status, fact.explanation) == ("failed", None)


@pytest.mark.parametrize(
    "body",
    [{"ok": True, "errors": []}, {"error": None}, "OK", [{"ok": False}], '{"id": 1}\n{"id": 2}'],
)
async def test_a_200_that_reports_none_is_a_success(target, body):
    target.answer = answering(body)
    assert (await run_once(rest(target.url))).status == "succeeded"


@pytest.mark.parametrize(
    ("body", "status"),
    [(DOUBTFUL[2], "failed"), ({"job": 7, "error": "Full."}, "succeeded"), (SIGN_IN, "succeeded")],
)
async def test_a_plain_read_fails_only_if_it_holds_nothing_but_an_error(target, body, status):
    target.answer = answering(body)
    assert (await run_once(rest(target.url, promise="read_only"))).status == status


@pytest.mark.parametrize(
    ("http", "body", "status"),
    [
        (200, {"ok": True, "error": "a warning"}, "succeeded"),
        (200, {"ok": False}, "failed"),
        (200, {"error": "busy"}, "unsent"),
        (200, {"ok": False, "error": "busy"}, "unknown"),
        (200, {}, "unknown"),
        (200, SIGN_IN, "unknown"),
        (409, {"ok": True}, "succeeded"),
        (422, {}, "failed"),
    ],
)
async def test_outcome_comes_before_statuses(target, http, body, status):
    target.answer = answering(body, http)
    outcome = {
        "succeeded": "reply.body.ok",
        "failed": "!reply.body.ok",
        "retry": 'reply.body.error == "busy"',
    }
    assert (await run_once(rest(target.url, outcome=outcome))).status == status


@pytest.mark.parametrize(("http", "body"), [(200, {"data": []}), (404, {}), (410, SIGN_IN)])
async def test_a_read_can_say_that_there_is_no_such_thing(target, http, body):
    target.answer = answering(body, http)
    outcome = {"not_found": "reply.body.data == []"}
    assert (
        await run_once(rest(target.url, promise="read_only", outcome=outcome))
    ).status == "not_found"


@pytest.mark.parametrize("ends", [True, False], ids=["slow target", "mistyped ask"])
async def test_not_found_never_sends_again_and_goes_to_a_person(tmp_path, target, ends):
    target.answer = lambda request: web.Response(status=504 if request.method == "POST" else 404)
    ask = {"url": target.url + "/refunds/{dedup_key}"}
    async with paying(tmp_path, target, "can_be_asked", ask=ask) as world:
        await world.call("pay")
        await world.work(minutes=5)
        assert (world.result().status, world.approval().state) == ("unknown", "pending")
        assert (
            world.approval().last_error == "HTTP 504; asked since, the target did not find the call"
        )
        if ends:
            target.answer = answering({"id": 7})
        await world.work(minutes=20)
    assert (world.result().status, sends(target)) == ("completed" if ends else "unknown", 1)


async def test_a_search_that_finds_nothing_is_no_success(tmp_path, target):
    found = []
    target.answer = lambda r: answering({"data": found}, 500 if r.method == "POST" else 200)(r)
    outcome = {
        "succeeded": "reply.body.data.exists(each, each.key == key)",
        "not_found": "reply.body.data == []",
    }
    ask = {"url": target.url, "query": '{"key": key}', "outcome": outcome}
    async with paying(tmp_path, target, "can_be_asked", ask=ask) as world:
        await world.call("pay")
        await world.work(minutes=5)
        assert world.result().status == "unknown"
        found.append({"key": target.seen[-1].request.query["key"]})
        await world.work(minutes=2)
    assert (world.result().status, sends(target)) == ("completed", 1)


@pytest.mark.parametrize(("end", "status"), [("succeeded", "completed"), ("failed", "failed")])
async def test_pending_is_asked_about_by_the_targets_id_until_it_ends(
    tmp_path, target, end, status
):
    target.answer = answering({"id": "re/1", "status": "pending"})
    ask = {"url": target.url + "/refunds/{first.id}", "outcome": REFUND_STATES}
    async with paying(tmp_path, target, "honours_keys", outcome=REFUND_STATES, ask=ask) as world:
        await world.call("pay")
        await world.call("pay", request_id="next")
        assert sends(target) == 2, "a pending call holds up no other"
        await world.work(minutes=10)
        assert (world.result(), world.approval()) == (None, None)
        target.answer = answering({"status": end})
        await world.work(minutes=2)
    assert ([result.status for result in world.results()], sends(target)) == ([status], 2)
    assert target.seen[-1].request.raw_path == "/refunds/re%2F1"


async def test_202_is_pending_and_a_person_is_told_after_a_day(tmp_path, target):
    target.answer = answering({}, 202, **{"Retry-After": "3600"})
    ask = {"url": target.url + "/refunds/{dedup_key}"}
    async with paying(tmp_path, target, "can_be_asked", ask=ask) as world:
        await world.call("pay")
        await world.work(hours=23.5)
        assert (world.result(), len(target.seen)) == (None, 24)
        await world.work(hours=1)
        assert world.approval().last_error == "HTTP 202, and the target is not done"
        target.answer = answering({"id": 7})
        await world.work(hours=1)
    assert (world.result().calls[0].output, sends(target)) == ({"id": 7}, 1)


@pytest.mark.parametrize(("state", "status"), [("pending", "pending"), ("failed", "unknown")])
async def test_an_ask_with_no_outcome_borrows_all_of_the_tools_but_failed(target, state, status):
    target.answer = answering({"status": state})
    ask = {"url": target.url + "/{dedup_key}"}
    declared = rest(target.url, promise="can_be_asked", outcome=REFUND_STATES, ask=ask)
    assert (await run_once(declared, action="ask")).status == status


@pytest.mark.parametrize("http", [422, 200])
async def test_an_explanation_reaches_the_result_model_and_inbox_and_no_log_or_audit(
    tmp_path, target, caplog, monkeypatch, http
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("TOKEN", "Bearer s3cret")
    target.answer = answering({"error": "Ada's card\x1b\n refused s3cret. " + "x" * 5000}, http)
    async with paying(tmp_path, target, secret_headers={"Authorization": "TOKEN"}) as world:
        await world.call("pay")
        await world.work(minutes=2)
    told = [result_of(world.result().calls[0])["reason"]]
    told += [world.result().reason.message if http == 422 else world.approval().last_error]
    for message in told:
        assert f"HTTP {http}" in message
        assert "Ada's card refused [secret]. xxx" in message
        assert len(message) < 600
    assert world.entries("outcome")
    assert "Ada" not in caplog.text + repr(list(world.events("audit")))


async def test_a_servers_stack_trace_is_no_explanation(target):
    target.answer = lambda _: web.Response(status=500, text="Traceback: /srv/shop.py")
    assert (await run_once(rest(target.url))).explanation is None


@pytest.mark.parametrize(
    ("promise", "http"), [("none", 429), ("read_only", 429), ("honours_keys", 503)]
)
async def test_retry_after_is_honoured_each_time(tmp_path, target, promise, http):
    target.answer = answering({}, http, **{"Retry-After": "300"})
    async with paying(tmp_path, target, promise) as world:
        await world.call("pay")
        for sent in range(1, 7):
            await world.work(seconds=299)
            assert sends(target) == sent
            await world.work(seconds=1)
        target.answer = answering({})
        await world.work(seconds=300)
    assert world.result().status == "completed"


async def test_a_wait_longer_than_the_call_may_wait_fails_it_at_once(tmp_path, target):
    target.answer = answering({}, 429, **{"Retry-After": "9" * 400})
    async with paying(tmp_path, target) as world:
        assert (await world.call("pay")).reason.code == "tool_unavailable"


async def test_retry_after_may_be_a_date_or_nonsense(target):
    date = format_datetime(datetime.now(UTC) + timedelta(hours=2), usegmt=True)
    target.answer = answering({}, 429, **{"Retry-After": date})
    assert timedelta(hours=1) < (await run_once(rest(target.url))).retry_after <= timedelta(hours=2)
    target.answer = answering({}, 429, **{"Retry-After": "soon"})
    report = await run_once(rest(target.url))
    assert (report.status, report.retry_after) == ("unsent", None)


async def test_a_desk_can_give_402_another_meaning_alone(target):
    target.answer = answering({}, 402)
    assert (await run_once(rest(target.url, statuses={"retry": [402]}))).status == "unsent"


async def test_a_refund_shaped_like_squares_settles_through_a_nested_id(tmp_path, target):
    target.answer = answering({"refund": {"id": "R2B", "status": "PENDING"}})
    outcome = {
        "succeeded": 'reply.body.refund.status == "COMPLETED"',
        "pending": 'reply.body.refund.status == "PENDING"',
    }
    ask = {"url": target.url + "/refunds/{first.refund.id}"}
    adapter = {"body": '{"idempotency_key": key}', "key_length": 45, "outcome": outcome, "ask": ask}
    async with paying(tmp_path, target, "honours_keys", **adapter) as world:
        await world.call("pay")
        target.answer = answering({"refund": {"id": "R2B", "status": "COMPLETED"}})
        await world.work(minutes=1)
    [call], (sent, asked) = world.result().calls, target.seen
    assert (call.outcome, asked.request.path) == ("succeeded", "/refunds/R2B")
    assert sent.body.decode() == f'{{"idempotency_key":"{call.dedup_key[:45]}"}}'


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"status": "FAILED"}, "unknown"),
        ({"state": "in_progress"}, "unknown"),
        ([], "unknown"),
        ({"data": []}, "unknown"),
        ({"status": "cancelled"}, "succeeded"),
        ({"data": [7]}, "succeeded"),
    ],
)
async def test_an_answer_that_is_empty_or_says_not_done_is_no_success(target, body, status):
    target.answer = answering(body)
    write = rest(target.url, promise="can_be_asked", ask={"url": target.url + "/{dedup_key}"})
    assert (await run_once(write, action="ask")).status == status


def test_asking_after_a_pending_call_needs_an_outcome():
    with pytest.raises(ValueError, match="needs an outcome"):
        rest("https://a.example", ask={"url": "https://a.example/jobs/{first.id}"})


async def test_a_secret_that_is_quoted_without_its_prefix_is_hidden(target, monkeypatch):
    monkeypatch.setenv("SESSION", "s3cret-value")
    target.answer = answering({"error": "No session s3cret-value"}, 403)
    cookie = {"Cookie": {"env": "SESSION", "prefix": "session="}}
    report = await run_once(rest(target.url, secret_headers=cookie))
    assert report.explanation == "No session [secret]"
