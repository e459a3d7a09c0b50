from datetime import timedelta
from pathlib import Path

import pytest

from tests.support.world import AGENT, CUSTOMER, SUPERVISOR, cancel_shipment, refund
from tidegate.adapters import Reply
from tidegate.decisions import ScriptedProvider
from tidegate.errors import InputError
from tidegate.settings import EXAMPLE_DESK
from tidegate.testing import AsyncPipeline, Pipeline, ScriptedChat

RESUME_DESK = Path(__file__).parents[2] / "examples" / "resume-desk"


def envelope(principal=AGENT, request_id="r", **content):
    return {"request_id": request_id, "principal": principal, **content}


def test_an_approval_runs_the_stand_in_once():
    calls = []
    with Pipeline(EXAMPLE_DESK, tools={"refund_order": calls.append}) as pipeline:
        assert pipeline.request(envelope(operation=refund(25_000))).status == "pending_approval"
        (card,) = pipeline.inbox()
        approve = {"type": "approve", "approval_id": card.approval_id, "principal": SUPERVISOR}
        assert pipeline.command(approve).accepted
        assert (pipeline.result("r").status, pipeline.inbox()) == ("completed", [])
    assert [call.arguments["amount_cents"] for call in calls] == [25_000]


async def test_time_passes_on_request():
    replies = [Reply("unsent"), {"id": 7}]
    tools = {"refund_order": lambda _: replies.pop(0), "cancel_shipment": lambda _: 1 / 0}
    async with AsyncPipeline(EXAMPLE_DESK, tools=tools) as pipeline:
        assert await pipeline.request(envelope(operation=refund(100))) is None
        await pipeline.request(envelope(request_id="ship", operation=cancel_shipment()))
        await pipeline.request(envelope(request_id="large", operation=refund(25_000)))
        await pipeline.advance(timedelta(days=2))
        assert pipeline.result("r").calls[0].output == {"id": 7}
        assert [pipeline.result(r).status for r in ("ship", "large")] == ["unknown", "expired"]


def test_a_stand_in_for_a_tool_that_the_desk_lacks_is_an_error():
    with pytest.raises(InputError, match="no tool named refund"):
        Pipeline(EXAMPLE_DESK, tools={"refund": print})


@pytest.mark.model
def test_scripted_models_drive_a_draft_through_the_gateway():
    decider = ScriptedProvider({"route": {"draft": 1.0}, "injection": 0.0})
    chat = ScriptedChat([refund(100)], "I cannot refund that.")
    with Pipeline(EXAMPLE_DESK, decider=decider, chat=chat) as pipeline:
        result = pipeline.request(envelope(CUSTOMER, text="Refund order 1842"))
        assert (result.reply, result.calls[0].verdict) == ("I cannot refund that.", "DENY")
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
    page = (Path(__file__).parents[2] / "docs" / "testing.md").read_text()
    names = {}
    exec(page.split("```python")[1].split("```")[0], names)
    assert names["pipeline"].result("r-1").status == "completed"


def test_an_output_that_the_runner_drops_is_reported():
    with Pipeline(EXAMPLE_DESK, tools={"refund_order": lambda _: "x" * 70_000}) as pipeline:
        (call,) = pipeline.request(envelope(operation=refund(100))).calls
    assert (call.outcome, call.output, call.reason.code) == ("succeeded", None, "output_dropped")
