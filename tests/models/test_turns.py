"""Drafts of several turns through the whole pipeline, with the real router and gateway."""

import json
import re

import pytest

from tests.support.chat_services import (
    completion,
    rejection,
    results_in,
    service,
    tool_call,
    turns_in,
)
from tests.support.models import desk
from tidegate.adapters import Reply
from tidegate.decisions import ScriptedProvider
from tidegate.testing import AsyncPipeline, ScriptedChat

ORDER = {"order_id": "1842"}
AGENT = {"id": "agent-4", "roles": ["support"]}
SUPERVISOR = {"id": "sup-1", "roles": ["supervisor"]}


def pipeline_of(settings, **stand_ins):
    return AsyncPipeline(settings, decider=ScriptedProvider({"route": {"draft": 1.0}}), **stand_ins)


async def with_every_call_approved(pipeline, text):
    result = await pipeline.request({"request_id": "r-1", "principal": AGENT, "text": text})
    while result.status == "pending_approval":
        approve = {"type": "approve", "approval_id": result.approval_id, "principal": SUPERVISOR}
        assert (await pipeline.command(approve)).accepted
        result = pipeline.result("r-1")
    return result


@pytest.mark.parametrize(
    ("cents", "refund", "told", "released"),
    [
        (500, "failed", ["succeeded", "failed", "not run"], 2),
        (200_000, "succeeded", ["succeeded", "not run", "not run"], 1),
    ],
    ids=["fails", "is denied"],
)
async def test_no_email_and_no_reply_go_out_after_a_refund_that(cents, refund, told, released):
    turn = [
        {"tool": "cancel_shipment", "arguments": ORDER},
        {"tool": "refund_order", "arguments": ORDER | {"amount_cents": cents}},
        {"tool": "send_email", "arguments": ORDER | {"body": "You have been refunded."}},
    ]
    chat = ScriptedChat(turn, "I have refunded you.")
    tools = {"refund_order": lambda _: Reply(refund), "get_order": lambda _: {"total_cents": 4900}}
    async with pipeline_of(desk(), chat=chat, tools=tools) as pipeline:
        result = await with_every_call_approved(pipeline, "Cancel and refund order 1842")
        assert [each.tool for each in pipeline.effects()] == [c["tool"] for c in turn[:released]]
        assert pipeline.events("effects.send_email") == []
    assert (result.status, result.reply) == ("pending_review", None)
    results = results_in(chat.prompts[-1])
    assert [each["outcome"] for each in results] == told
    assert "An earlier call of this turn did not succeed" in results[-1]["reason"]


async def test_a_hosted_model_keeps_its_signature_and_its_placeholders_across_an_approval():
    signature = {"google": {"thought_signature": "sig"}}

    def gemini(body):
        email, parcel = re.findall(r"\[\w+\]", body["messages"][1]["content"])
        if not turns_in(body):
            note = json.dumps(ORDER | {"note": f"{email} asks about {parcel}"})
            return completion(None, *[tool_call("", "add_note", note, extra_content=signature)] * 9)
        if turns_in(body)[0]["tool_calls"][0].get("extra_content") != signature:
            return rejection("Function call is missing a thought_signature.")
        return completion(f"<thought>Done.</thought>We will write to {email} about {parcel}.")

    notes = []
    async with service(gemini) as (url, seen):
        settings = desk(draft={"base_url": url, "model": "gemini"})
        tools = {"add_note": lambda call: notes.append(call.arguments["note"])}
        async with pipeline_of(settings, tools=tools) as pipeline:
            text = "write to kim@example.org about parcel 5512345678901"
            result = await with_every_call_approved(pipeline, text)
    assert notes == ["kim@example.org asks about 5512345678901"]
    assert result.reply == "We will write to kim@example.org about 5512345678901."
    assert "9 times" in results_in(seen[-1]["messages"])[0]["repeated"]
    assert not re.search("kim@|5512345678901", json.dumps(seen))
