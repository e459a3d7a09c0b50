import asyncio
from datetime import timedelta
from functools import partial
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import pytest

from tests.support.world import AGENT, CUSTOMER, PLAIN_DESK, SUPERVISOR, cancel_shipment, refund
from tidegate.adapters import Reply
from tidegate.decisions import ScriptedProvider
from tidegate.errors import InputError
from tidegate.testing import AsyncPipeline, Pipeline, ScriptedChat

RESUME_DESK = Path(__file__).parents[2] / "examples" / "resume-desk"


def envelope(principal=AGENT, request_id="r", **content):
    return {"request_id": request_id, "principal": principal, **content}


def test_an_approval_runs_the_stand_in_once():
    calls = []
    with Pipeline(PLAIN_DESK, tools={"refund_order": calls.append}) as pipeline:
        assert pipeline.request(envelope(operation=refund(25_000))).status == "pending_approval"
        (card,) = pipeline.inbox()
        approve = {"type": "approve", "approval_id": card.approval_id, "principal": SUPERVISOR}
        assert pipeline.command(approve).accepted
        assert (pipeline.result("r").status, pipeline.inbox()) == ("completed", [])
    assert [call.arguments["amount_cents"] for call in calls] == [25_000]


async def test_time_passes_on_request():
    replies = [Reply("unsent"), {"id": 7}]
    tools = {"refund_order": lambda _: replies.pop(0), "cancel_shipment": lambda _: 1 / 0}
    async with AsyncPipeline(PLAIN_DESK, tools=tools) as pipeline:
        assert await pipeline.request(envelope(operation=refund(100))) is None
        await pipeline.request(envelope(request_id="ship", operation=cancel_shipment()))
        await pipeline.request(envelope(request_id="large", operation=refund(25_000)))
        await pipeline.advance(timedelta(days=2))
        assert pipeline.result("r").calls[0].output == {"id": 7}
        assert [pipeline.result(r).status for r in ("ship", "large")] == ["unknown", "expired"]


def test_a_write_to_an_unreachable_target_waits_for_a_day():
    attempts = []

    def unreachable(call):
        attempts.append(call.attempt)
        return Reply("unsent")

    with Pipeline(PLAIN_DESK, tools={"refund_order": unreachable}) as pipeline:
        pipeline.request(envelope(operation=refund(100)))
        pipeline.advance(timedelta(hours=23))
        assert pipeline.result("r") is None
        pipeline.advance(timedelta(days=365))
        assert pipeline.result("r").reason.code == "tool_unavailable"
    # `advance` makes every attempt, so their number is what it costs.
    assert 10 < len(attempts) < 3000


def test_a_stand_in_for_a_tool_that_the_desk_lacks_is_an_error():
    with pytest.raises(InputError, match="no tool named refund"):
        Pipeline(PLAIN_DESK, tools={"refund": print})


async def refund_later(call, refund_id=7):
    await asyncio.sleep(0)
    return {"id": refund_id}


async def forgets_to_await(call):
    return refund_later(call)


def yields(call):
    yield {"id": 7}


async def yields_later(call):
    yield {"id": 7}


class Shop:
    async def __call__(self, call):
        return await refund_later(call)


class Unclosable:
    async def send(self, call):
        return Reply("succeeded", await refund_later(call))


class ShopAdapter(Unclosable):
    async def aclose(self):
        pass


class YieldingAdapter(ShopAdapter):
    async def send(self, call):
        yield Reply("succeeded")


@pytest.mark.parametrize(
    "stand_in",
    [
        refund_later,
        forgets_to_await,
        partial(refund_later, refund_id=7),
        lambda call: asyncio.ensure_future(refund_later(call)),
        Shop(),
        ShopAdapter(),
        Mock(return_value={"id": 7}),
        AsyncMock(return_value={"id": 7}),
        AsyncMock(**{"send.return_value": Reply("succeeded", {"id": 7})}),
    ],
)
def test_every_kind_of_stand_in_runs(stand_in):
    with Pipeline(PLAIN_DESK, tools={"refund_order": stand_in}) as pipeline:
        (call,) = pipeline.request(envelope(operation=refund(100))).calls
    assert (call.outcome, call.output) == ("succeeded", {"id": 7})


def test_an_async_stand_in_that_raises_leaves_the_outcome_unknown():
    tools = {"cancel_shipment": AsyncMock(side_effect=OSError)}
    with Pipeline(PLAIN_DESK, tools=tools) as pipeline:
        pipeline.request(envelope(operation=cancel_shipment()))
        pipeline.advance(timedelta(minutes=1))
        assert pipeline.result("r").status == "unknown"


@pytest.mark.parametrize(
    ("stand_in", "problem"),
    [
        (yields, "is a generator"),
        (partial(yields_later), "is a generator"),
        (yields(None), "is a generator"),
        (YieldingAdapter(), "has a method send that is a generator"),
        ({"id": 7}, "cannot be called"),
        (None, "cannot be called"),
        (lambda order_id, amount_cents: None, "must take one argument"),
        (ShopAdapter, "is a class"),
        (Unclosable(), "is an adapter with no method aclose"),
    ],
)
def test_a_stand_in_that_would_never_run_is_refused(stand_in, problem):
    with pytest.raises(InputError, match=f"stand-in for refund_order {problem}"):
        Pipeline(PLAIN_DESK, tools={"refund_order": stand_in})


def test_a_stand_in_that_returns_a_generator_is_refused_at_its_call():
    with (
        Pipeline(PLAIN_DESK, tools={"refund_order": lambda call: yields(call)}) as pipeline,
        pytest.raises(InputError, match="stand-in for refund_order is a generator"),
    ):
        pipeline.request(envelope(operation=refund(100)))


def test_an_event_tool_takes_no_stand_in_and_its_calls_can_be_read():
    with pytest.raises(InputError, match=r'events\("effects.send_email"\)'):
        Pipeline(PLAIN_DESK, tools={"send_email": print})
    email = {"tool": "send_email", "arguments": {"order_id": "1842", "body": "Hello."}}
    with Pipeline(PLAIN_DESK) as pipeline:
        pipeline.request(envelope(operation=email))
        (effect,) = pipeline.events("effects.send_email")
    assert effect.arguments == email["arguments"]


@pytest.mark.model
def test_scripted_models_drive_a_draft_through_the_gateway():
    decider = ScriptedProvider({"route": {"draft": 1.0}, "injection": 0.0})
    chat = ScriptedChat([refund(100)], "I cannot refund that.")
    with Pipeline(PLAIN_DESK, decider=decider, chat=chat) as pipeline:
        result = pipeline.request(envelope(CUSTOMER, text="Refund order 1842"))
        (review,) = pipeline.inbox()
        assert (review.draft, result.calls[0].verdict) == ("I cannot refund that.", "DENY")
        assert (result.usage.chat_calls, pipeline.effects()) == (2, [])


@pytest.mark.model
def test_the_resume_desk_needs_only_settings():
    chat, candidate = ScriptedChat("Rewritten."), {"id": "cand-1", "roles": ["candidate"]}
    fits = "Four years of building Kafka pipelines and a SQL warehouse in Python."
    with Pipeline(RESUME_DESK, chat=chat) as pipeline:
        result = pipeline.request(envelope(candidate, text=fits))
        assert (result.route, result.reply) == ("draft", "Rewritten.")
        other = pipeline.request(envelope(candidate, "other", text="Florist for eleven years."))
        assert other.status == "pending_review"
    (prompt,) = chat.prompts
    assert "The data engineer builds" in str(prompt) and fits in str(prompt)


def test_the_manuals_example_runs(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs/guides/06-testing.md").read_text()
    names = {}
    exec(page.split("```python")[1].split("```")[0], names)
    assert names["pipeline"].result("r-1").status == "completed"


def test_an_output_that_the_runner_drops_is_reported():
    with Pipeline(PLAIN_DESK, tools={"refund_order": lambda _: "x" * 70_000}) as pipeline:
        (call,) = pipeline.request(envelope(operation=refund(100))).calls
    assert (call.outcome, call.output, call.reason.code) == ("succeeded", None, "output_dropped")


@pytest.mark.parametrize("topic", ["result", "effects.refnud", "effects.refund_order"])
def test_a_topic_that_the_desk_lacks_is_refused(topic):
    with Pipeline(PLAIN_DESK) as pipeline, pytest.raises(InputError, match="no topic"):
        pipeline.events(topic)
