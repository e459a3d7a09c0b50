"""The OpenAI-compatible client, against a loopback server that misbehaves as hosted ones do."""

import asyncio
from decimal import Decimal

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.models import desk, draft_question
from tidegate.models import build_draft_worker

USAGE = {"prompt_tokens": 1000, "completion_tokens": 10}


def completion(**message):
    choice = {"message": message, "finish_reason": "stop"}
    return web.json_response({"model": "/models/m.gguf", "choices": [choice], "usage": USAGE})


async def drafts(handle, count=1, **draft):
    question = draft_question("A secret")
    app = web.Application()
    app.router.add_post("/v1/chat/completions", handle)
    async with TestServer(app) as server:
        settings = desk(draft={"base_url": str(server.make_url("/v1")), "model": "m", **draft})
        async with build_draft_worker(settings) as worker:
            return await asyncio.gather(*(worker.answer(question) for _ in range(count)))


async def test_a_call_is_retried_read_and_priced_and_no_other_servers_key_is_sent(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private\nAuthorization: Bearer private")
    seen = []

    async def handle(request):
        seen.append((str(request.headers), await request.json()))
        if len(seen) < 3:
            return web.Response(status=(429, 503)[len(seen) - 1])
        function = {"name": "get_order", "arguments": '{"order_id": "1842"}'}
        return completion(content="One moment.", tool_calls=[{"function": function}])

    prices = [{"provider": "ours", "model": "m", "input": 1, "output": 10}]
    [got] = await drafts(handle, name="ours", prices=prices, extra_body={"seed": 1})
    assert (got.reply, got.proposals[0].arguments) == (None, {"order_id": "1842"})
    assert (got.usage.chat_calls, got.usage.cost_usd) == (3, Decimal("0.0011"))
    headers, body = seen[0]
    assert "private" not in headers
    assert set(body) == {"model", "messages", "tools", "max_tokens", "seed"}


@pytest.mark.parametrize(
    ("status", "body", "code", "count"),
    [
        (401, "secret", "model_unavailable", 1),
        (500, "secret", "model_unavailable", 3),
        (429, "insufficient_quota secret", "model_unavailable", 1),
        (400, "context_length_exceeded secret", "model_overlong", 1),
        (200, "<html>secret", "model_unparseable", 1),
        (200, '{"choices": [{"message": {"tool_calls": "secret"}}]}', "call_unparseable", 1),
        (200, '{"choices": [{"message": {"refusal": "secret"}}]}', "model_refused", 1),
    ],
)
async def test_an_error_is_typed_and_its_body_is_not_repeated(status, body, code, count, caplog):
    async def handle(request):
        return web.Response(status=status, text=body)

    [got] = await drafts(handle)
    assert (got.failure.code, got.usage.chat_calls, got.usage.cost_usd) == (code, count, None)
    assert "secret" not in got.model_dump_json() + caplog.text


async def test_one_worker_has_hundreds_of_calls_open_at_once():
    together = asyncio.Barrier(220)

    async def handle(request):
        await together.wait()
        return completion(content="Half an emoji: \ud83d")

    answers = await drafts(handle, 220, concurrency=220)
    assert {answer.reply for answer in answers} == {"Half an emoji: ?"}
